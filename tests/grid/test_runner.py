"""`subpool grid`, on small graphs of a user's own."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dgl
import pandas as pd
import psutil
import pytest

import subpool_dgl as sp
from subpool_dgl import sampling
from subpool_dgl.cli import main
from subpool_dgl.data.synthetic import BlockModel
from tests.miniatures import write_miniatures
from tests.tables import Tables

ROOT = Path(__file__).parents[2]
QUICK = {"epochs": 8, "lr": 0.01, "finetune_epochs": 8, "finetune_lr": 0.01}
SETTINGS = "[settings]\nsource = 'a.bin'\ntarget = 'b.bin'\nseeds = 2\n" + "".join(
    f"{name} = {value}\n" for name, value in QUICK.items()
)
COLUMNS = "columns = [{ target_train = 0.1 }, { target_train = 0.4 }]\n"
OWN_CODE = """
import os, time
from dataclasses import dataclass
from pathlib import Path

import dgl, torch
import subpool_dgl as sp

HERE = Path(__file__).parent


@dataclass(eq=False)
class Counted(sp.baselines.Baseline):
    def make_loss(self, run):
        with (HERE / "calls").open("a") as file:
            print(self.seed, os.getpid(), torch.get_num_threads(), file=file)
        if self.seed == 1 and (HERE / "die").exists():
            (HERE / "die").unlink()
            os.kill(os.getpid(), 9)
        while self.seed == 1 and (HERE / "wait").exists():
            time.sleep(0.05)


class Broken(sp.baselines.Baseline):
    def make_loss(self, run):
        return 1 / 0


class Net(torch.nn.Module):
    def __init__(self, in_features):
        super().__init__()
        self.layer = dgl.nn.SAGEConv(in_features, 8, "mean")

    def forward(self, g, x):
        return self.layer(g, x)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        dgl.save_graphs(f"{name}.bin", BlockModel(150, feature_count=8).generate_graph(seed).graph)
    Path("own.py").write_text(OWN_CODE)
    return tmp_path


@pytest.fixture
def grid(folder, capsys):
    """Runs a grid with these rows, and returns its CSV, or else its error."""

    def run(rows, *flags, code=0, head=COLUMNS, output="results"):
        Path("g.toml").write_text(f"{head}rows = {rows}\n{SETTINGS}", encoding="utf-8")
        with pytest.raises(SystemExit) as ended:
            main(["grid", "g.toml", "--output", output, *flags])
        errors = capsys.readouterr().err
        assert ended.value.code == code, errors
        table = Path(output, "g.csv")
        return (
            pd.read_csv(table, keep_default_na=False, na_values=[""]) if table.exists() else errors
        )

    return run


def calls():
    return [tuple(map(int, line.split())) for line in Path("calls").read_text().splitlines()]


def read_records(output="results"):
    return {file.name: file.read_bytes() for file in Path(output, "runs").glob("*.json")}


def test_cells_are_what_compare_gives_and_have_records(grid):
    methods = ["scratch", "sp++", "gtrans", "multitask"]
    table = grid(methods, head=f"rank = true\n{COLUMNS}").set_index(["column", "row"])
    ranks = []
    for share in (0.1, 0.4):
        expected = sp.compare(
            sp.load("a.bin"), sp.load("b.bin"), methods, seeds=2, target_train=share, **QUICK
        )
        for figure in ("mean", "std"):
            assert table.loc[share, figure].to_dict() == pytest.approx(expected[figure].to_dict())
        ranks.append(expected["mean"].round(9).rank(ascending=False))
    assert table.loc[0.1, "rank"].to_dict() == (sum(ranks) / 2).to_dict()
    stored = list(map(json.loads, read_records().values()))
    assert len(stored) == 16 and {record["seed"] for record in stored} == {0, 1}
    gtrans = next(record for record in stored if record["config"]["method"] == "gtrans")
    assert {"epochs": 8, "hidden": 64}.items() <= gtrans["config"].items()
    assert gtrans["config"]["method_options"]["rounds"] == 1
    assert gtrans["versions"]["dgl"] == dgl.__version__


def test_sampling_and_pretraining_happen_once(grid, monkeypatch):
    sampled, sample = [], sampling.RandomWalk._sample_pattern
    monkeypatch.setattr(
        sampling.RandomWalk, "_sample_pattern", lambda *a: sampled.append(0) or sample(*a)
    )
    own = "{ method = 'sp++', backbone = 'own.py:Net', finetune = 'full' }"
    grid(f"['own.py:Counted', 'sp++', {own}]")
    assert [seed for seed, *_ in calls()] == [0, 1]
    assert len(sampled) == 2 * 2


def test_only_what_changed_runs_again(grid):
    first, before = grid(["own.py:Counted", "erm"]), read_records()
    assert (
        grid(["erm", "own.py:Counted"]).iloc[[2, 3, 0, 1]]["mean"].tolist()
        == first["mean"].tolist()
    )
    assert (len(calls()), read_records()) == (2, before)
    next(Path("results/runs").iterdir()).write_text('{"config": ')
    assert grid(["own.py:Counted", "erm"]).equals(first)
    Path("own.py").write_text(OWN_CODE + "# edited")
    grid(["own.py:Counted", "erm"])
    assert len(read_records()) == 12
    dgl.save_graphs("b.bin", BlockModel(150, feature_count=8, signal=3).generate_graph(5).graph)
    assert (grid(["erm"])["mean"].to_numpy() > first["mean"][2:]).all()


def test_failures_and_missing_data_stop_nothing_else(grid, monkeypatch, tmp_path):
    monkeypatch.setenv("SUBPOOL_DATA", str(tmp_path))
    missing = "{ target = 'nowhere' }, { target = 'elliptic-3' }"
    rows = f"['own.py:Broken', {missing}, {{ method = 'mixup', backbone = 'gat' }}, 'erm']"
    table = grid(rows, "--offline", code=1)
    causes = ["ZeroDivisionError", "no such file", "not on this machine", "backbone gat"]
    assert all(cause in error for cause, error in zip(causes, table["error"][:8:2], strict=True))
    assert table["seeds"].tolist() == [0] * 8 + [2] * 2
    assert Path("results/g.md").read_text().count("| not run") == 8


def test_text_stays_text_and_the_paper_stands_beside_ours(grid):
    label = r"'=1+1 | <b> $x_1 \input{y} 5%'"
    row = f"[{{ method = 'erm', label = {label}, paper = ['70.1 ± 2', 80], seeds = 1 }}, 'sp']"
    table = grid(row, head=f"plot = 'bars'\n{COLUMNS}")
    assert table["row"][0].startswith("'=1+1") and table["paper"][0] == "70.1 ± 2"
    markdown, latex = (Path(f"results/g.{ending}").read_text("utf-8") for ending in ("md", "tex"))
    assert (
        rf"| =1+1 \| \<b\> \$x\_1 \\input{{y}} 5% | {table['mean'][0]:.2f}† (70.1 ± 2) |"
        in markdown
    )
    assert r"\$x\_1 \textbackslash{}input\{y\} 5\% &" in latex and "† Seeds: 1." in markdown
    assert Path("results/g.png").read_bytes().startswith(b"\x89PNG")


def test_the_target_chooses_the_epoch_only_where_the_grid_says_so(grid):
    split = "finetune = 'none', target_train = 0, target_val = 0.3"
    head = f"columns = [{{ {split}, epochs = 40, lr = 0.1 }}]\n"
    chosen = ", ".join(f"{{ method = 'erm', validation = '{n}' }}" for n in ("target", "./b.bin"))
    table = grid(f"['erm', {chosen}]", "--set", "seeds=1", head=head)
    source, target = sp.load("a.bin"), sp.split(sp.load("b.bin"), 0, 0.3)
    models = [
        sp.SubgraphClassifier(sampler=None).fit(source, epochs=40, lr=0.1, validation=validation)
        for validation in (None, target, target)
    ]
    assert table["mean"].tolist() == pytest.approx([100 * model.score(target) for model in models])
    assert table["mean"][0] != table["mean"][1]


def test_several_targets_are_averaged_and_folders_take_table_options(grid):
    source, *months = [Tables(seed).write(Path(f"month{seed}")) for seed in range(3)]
    targets = ", ".join(f"{{ target = {target!r} }}" for target in (*months, months))
    row = f"[{{ method = 'erm', source = {source!r}, ignore_columns = 'a', target_train = 0.5 }}]"
    means = grid(row, head=f"columns = [{targets}]\n")["mean"]
    graphs = (sp.load(month, ignore_columns="a") for month in (source, months[1]))
    expected = sp.compare(*graphs, ["erm"], seeds=2, target_train=0.5, **QUICK)["mean"].item()
    assert means.tolist()[1:] == pytest.approx([expected, means[:2].mean()])


@pytest.mark.parametrize(
    ("rows", "head", "message"),
    [
        ("['magic']", COLUMNS, "row 'magic', column '0.1': method must be one of"),
        ("[{ epoch = 3 }]", COLUMNS, "no setting called 'epoch'"),
        ("[{ epochs = '3' }]", COLUMNS, "epochs must be a whole number"),
        ("[{ directed = 'no' }]", COLUMNS, "directed must be"),
        ("[{ seeds = 1_000_000 }]", COLUMNS, "seeds must be"),
        ("[{ paper = [1] }]", COLUMNS, "an entry per column"),
        ("[{ value = 'points' }]", COLUMNS, "go together"),
        ("[{ target = 3 }]", COLUMNS, "target must be a graph's name"),
        ("[3]", COLUMNS, "rows is missing, empty or of the wrong type"),
        ("['erm']", "", "columns is missing"),
        ("['erm']", f"seeds = 3\n{COLUMNS}", "a setting goes under [settings]"),
        ("['erm'", COLUMNS, "line 3"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(grid, rows, head, message):
    errors = grid(rows, head=head, code=1)
    assert errors.startswith("error: g.toml: ") and message in errors and errors.count("\n") == 1
    assert not Path("results").exists()


def test_a_file_from_windows_reads_the_same(grid):
    assert grid(["erm"], head="\ufeff" + COLUMNS.replace("\n", "\r\n")).equals(grid(["erm"]))


def test_a_terminal_without_unicode_stops_nothing(grid, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert list(grid('[{ label = "é", method = "erm" }]')["row"].unique()) == ["é"]
    terminal.flush()
    assert b"Wrote the results" in terminal.buffer.getvalue()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_killed_grid_resumes_with_nothing_lost_or_done_twice(grid, jobs):
    rows = ["own.py:Counted", "sp++"]
    serial = grid(rows, output="serial")
    Path("calls").unlink()
    Path("wait").touch()
    process = psutil.Popen(
        [sys.executable, "-m", "subpool_dgl", "grid", "g.toml", "--jobs", jobs],
        stderr=subprocess.DEVNULL,
    )
    wait_for(
        lambda: (
            Path("calls").exists()
            and len(calls()) == 2
            and len(read_records()) >= {"1": 4, "2": 6}[jobs]
        )
    )
    workers, before = process.children(), read_records()
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_for(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    Path("wait").unlink()
    assert grid(rows).equals(serial)
    assert before.items() <= read_records().items()
    assert sorted(seed for seed, *_ in calls()) == [0, 1, 1]


def test_a_killed_local_worker_takes_only_its_own_unit(grid, set_threads):
    rows = "['own.py:Counted', 'auto', { method = 'sp', batch_size = 40 }]"
    serial = grid(rows, "--set", "epochs=2", output="serial")
    Path("calls").unlink()
    Path("die").touch()
    set_threads(2)
    table = grid(rows, "--set", "epochs=2", "--jobs", "2", code=1)
    assert table["seeds"].tolist() == [1, 1, 2, 2, 2, 2] and "killed" in table["error"][0]
    assert {threads for *_, threads in calls()} == {1}
    assert grid(rows, "--set", "epochs=2").equals(serial)


def test_a_cluster_gives_the_serial_results_though_a_worker_is_killed(grid):
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    rows = ["own.py:Counted", "sp++", "dann"]
    serial = grid(rows, "--set", "seeds=4", output="serial")
    Path("calls").unlink()
    Path("die").touch()
    # Each worker claims every core, as `dask worker` does when it is not told otherwise.
    workers = {"n_workers": 2, "threads_per_worker": CPU_COUNT, "memory_limit": 0}
    with LocalCluster(**workers, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        assert grid(rows, "--set", "seeds=4", "--scheduler", cluster.scheduler_address).equals(
            serial
        )
    assert not Path("die").exists() and os.getpid() not in {pid for _, pid, _ in calls()}
    assert [seed for seed, *_ in calls()].count(1) == 2
    assert max(threads for *_, threads in calls()) <= max(1, CPU_COUNT // 2)


@pytest.fixture(scope="module")
def miniatures(tmp_path_factory):
    write_miniatures(folder := tmp_path_factory.mktemp("miniatures"))
    return folder


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("experiments/*.toml")), ids=lambda file: file.stem
)
def test_each_experiment_runs_at_a_tiny_size(file, miniatures, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBPOOL_DATA", str(miniatures))
    tiny = ["seeds=1", "epochs=2", "finetune_epochs=2", "hidden=8"]
    # A share of 0.1% is no label at all here.
    tiny += ["target_train=0.2"] * ("target_train = 0.001" in file.read_text("utf-8"))
    with pytest.raises(SystemExit) as ended:
        main(
            ["grid", str(file), "--offline", f"--output={tmp_path}", *(f"--set={s}" for s in tiny)]
        )
    assert ended.value.code == 0
    assert pd.read_csv(tmp_path / f"{file.stem}.csv")["mean"].notna().all()
    assert (tmp_path / f"{file.stem}.png").exists() == file.stem.startswith("figure")


def test_a_change_of_a_default_option_runs_again(grid, monkeypatch):
    grid(["srgnn"])
    monkeypatch.setitem(sp.baselines.SRGNN.__init__.__kwdefaults__, "weight", 0.5)
    grid(["srgnn"])
    assert len(read_records()) == 8


def test_a_folder_that_is_source_and_validation_validates_on_labels_that_do_not_train(grid):
    january, february = (str(ROOT / "examples" / month) for month in ("january", "february"))
    graphs = f"source = {january!r}, validation = {january!r}, target = {february!r}"
    head = f"columns = [{{ {graphs}, epochs = 90, lr = 0.03, finetune = 'none', seeds = 1 }}]\n"
    source, target = sp.load(january), sp.split(sp.load(february), 0, 0)
    leaked = sp.load(january)
    leaked.graph.add_edges(0, 0)  # so that it passes for another graph
    honest, flattered = (
        100
        * sp.SubgraphClassifier(sampler=None)
        .fit(source, epochs=90, lr=0.03, validation=graph)
        .score(target)
        for graph in (source, leaked)
    )
    assert grid(["erm"], head=head)["mean"].item() == pytest.approx(honest) != flattered
