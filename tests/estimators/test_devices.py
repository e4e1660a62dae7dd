"""Models and commands on the simulated second device."""

import shutil
import threading
from functools import partial
from pathlib import Path

import pytest
import torch

import subpool_dgl as sp
from subpool_dgl import devices
from subpool_dgl.cli import main
from subpool_dgl.diagnostics.report import Report
from subpool_dgl.training import block_encoder
from tests.graphs import pair


def count_added_events(counter, fit):
    """Return how many more events 65 epochs cause than one epoch does."""
    totals = []
    for epochs in (1, 65):
        counter.clear()
        fit(epochs=epochs)
        totals.append(counter.total())
    return totals[1] - totals[0]


@pytest.mark.parametrize("validates", [False, True])
def test_the_host_reads_results_once_in_32_epochs(validates, simulated):
    source, _ = pair()
    model = sp.SubgraphClassifier(device=simulated.NAME)
    fit = partial(model.fit, source, validation=source if validates else None)
    # Each read copies the losses, and the validation outputs if there are any.
    assert count_added_events(simulated.waits, fit) == 2 * (1 + validates)
    assert count_added_events(simulated.uploads, fit) == 0


def test_a_thread_samples_the_batches_that_the_cpu_trains_on(simulated, monkeypatch):
    threads, sample_blocks = set(), sp.SubgraphSampler.sample_blocks

    def record_thread(*arguments):
        threads.add(threading.current_thread())
        return sample_blocks(*arguments)

    source, losses = pair()[0], []
    monkeypatch.setattr(sp.SubgraphSampler, "sample_blocks", record_thread)
    for device in ("cpu", simulated.NAME):
        threads.clear()
        model = sp.SubgraphClassifier(batch_size=50, class_weight="balanced", device=device)
        losses.append(model.fit([source, source], epochs=2).history_["fit"].losses)
        assert (threading.main_thread() in threads) == (device == "cpu")
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_eerm_uploads_its_features_once(simulated):
    sp.baselines.EERM(device=simulated.NAME).fit(pair()[0], epochs=3)
    assert sum(count for line, count in simulated.uploads.items() if "constants" in line) == 1


def test_node_discrepancy_takes_mixed_devices(simulated):
    a, b = torch.rand(2, 30, 4)
    assert sp.diagnostics.node_discrepancy(
        a.to(simulated.NAME), b
    ) == sp.diagnostics.node_discrepancy(a, b)


@pytest.mark.parametrize(("name", "index"), [("cuda", 3), ("cuda:1", 1)])
def test_under_torchrun_a_rank_claims_its_gpu(name, index, monkeypatch):
    claimed = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", claimed.append)
    devices.claim_gpu(name)
    assert claimed == [index]


@pytest.mark.parametrize("flags", ["--method auto", "--method sp++ --batch-size 200"])
def test_the_commands_run_there(flags, simulated, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    quick = f"{flags} --epochs 2 --finetune-epochs 2 --target-train 0.5 --hidden 8"
    for command in (
        f"transfer --source january --target february {quick} --save m --report r.html",
        "predict m february --output p.csv",
        "embed m february --output e.csv",
    ):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), "--device", simulated.NAME])
    assert {len(Path(name).read_text().splitlines()) for name in ("p.csv", "e.csv")} == {501}


def test_a_report_in_batches_puts_no_whole_graph_on_the_device(simulated, tmp_path, monkeypatch):
    source, target = pair()
    model = sp.SubgraphClassifier(batch_size=50, device=simulated.NAME).fit(source, epochs=1)
    monkeypatch.setattr(block_encoder, "CHUNK_ROWS", 50)
    rows, forward = [], sp.SubgraphPool.forward

    def watched(self, matrix, x):
        rows.append(0 if x.is_cpu else matrix.shape[0])
        return forward(self, matrix, x)

    monkeypatch.setattr(sp.SubgraphPool, "forward", watched)
    Report("sp++", model, [source], target, None, None, model.ensemble.schema.metric).write(
        tmp_path / "r.html"
    )
    assert 0 < max(rows) <= 50
