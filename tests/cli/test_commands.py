import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import dgl
import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

import subpool_dgl as sp
from subpool_dgl.cli import display
from tests.graphs import edited, pair, run_python

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = "--method sp++ --epochs 30 --lr 0.01 --finetune-epochs 20"
TRANSFER = f"transfer --source january --target february {QUICK}"


def read(path):
    return pyarrow.csv.read_csv(path).to_pandas()


def edit_nodes(month, change):
    path = Path(month, "nodes.csv")
    change(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


def test_transfer_save_predict_and_embed(subpool):
    printed = subpool(
        f"{TRANSFER} --edge-feature amount --ignore-column country --save m --output first.csv"
    )
    assert "'country': ignored" in printed and "average_precision" in printed and "±" not in printed
    first, nodes = read("first.csv"), pd.read_csv("february/nodes.csv")
    assert list(first) == [
        "id",
        "prediction",
        "probability_fraud",
        "probability_ok",
        "label",
        "held_out",
    ]
    assert first["id"].tolist() == sorted(nodes["account"])
    assert (
        first["label"].fillna("").tolist()
        == nodes.sort_values("account")["label"].fillna("").tolist()
    )

    edit_nodes(
        "february", lambda n: n.drop(columns=["label", "country"]).assign(extra="inf", split="x")
    )
    subpool("predict m february --output second.parquet")
    second, is_new = pd.read_parquet("second.parquet"), nodes["label"].isna()
    assert second[is_new].to_dict("list") == first[is_new].iloc[:, :4].to_dict("list")
    subpool("predict m february --output ranked.csv --rank-by fraud")
    assert (
        read("ranked.csv")["probability_fraud"].tolist()
        == sorted(second["probability_fraud"])[::-1]
    )

    subpool("embed m february --output embeddings.csv")
    expected = sp.load_model("m").embed(
        sp.load("february", edge_features="amount", ignore_columns=["extra", "split"])
    )
    assert np.array_equal(read("embeddings.csv").drop(columns="id").to_numpy("float32"), expected)


def test_json_has_the_scores_and_the_configuration(subpool):
    subpool(f"{TRANSFER} --seeds 2 --seed 5 --walks 7 --json result.json")
    result = json.loads(Path("result.json").read_text())
    assert (result["metric"], len(result["runs"])) == ("average_precision", 2)
    assert (result["mean"], result["std"]) == pytest.approx(
        (np.mean(result["runs"]), np.std(result["runs"], ddof=1))
    )
    assert {"walks": 7, "seeds": [5, 6], "finetune": "last_layer", "hidden": 64}.items() <= result[
        "config"
    ].items()


def test_an_unlabelled_target_gets_predictions_and_no_score(subpool):
    edit_nodes("february", lambda nodes: nodes.drop(columns="label"))
    assert "No score" in subpool(f"{TRANSFER} --output out.csv --json result.json")
    result = json.loads(Path("result.json").read_text())
    assert (len(read("out.csv")), result["mean"], result["config"]["finetune"]) == (
        500,
        None,
        "none",
    )
    assert "no labels to fine-tune on" in subpool(f"{TRANSFER} --finetune full", code=1)


@pytest.mark.filterwarnings("ignore:.*one class only")
@pytest.mark.parametrize("method", ["sp++", "auto"])
@pytest.mark.parametrize(
    "kept", [["ok"], ["fraud", "ok"], ["fraud", "ok", "ok", "ok"], ["ok"] * 6, ["new", "ok", "ok"]]
)
def test_a_handful_of_labels_is_enough(subpool, kept, method):
    edit_nodes("february", lambda nodes: nodes.assign(label=kept + [""] * (len(nodes) - len(kept))))
    subpool(f"{TRANSFER} --method {method} --output out.csv")
    assert read("out.csv").filter(like="probability").sum(axis=1).to_numpy() == pytest.approx(1)


def test_from_model_goes_on_as_one_job_would(subpool):
    subpool(f"{TRANSFER} --edge-feature amount --output at_once.csv")
    subpool(f"{TRANSFER} --edge-feature amount --finetune none --save m")
    subpool(
        "transfer --from-model m --target february --finetune-epochs 20 --save m --output later.csv"
    )
    later, at_once = (read(name).query("label == ''") for name in ("later.csv", "at_once.csv"))
    assert len(later) > 300 and later.equals(at_once)
    assert "fixes hidden" in subpool("transfer --from-model m --target february --hidden 3", code=1)


def test_auto_is_the_default_and_goes_on_from_its_file(subpool):
    printed = subpool(
        "transfer --source january --target february --epochs 5 --save m --json result.json"
    )
    result = json.loads(Path("result.json").read_text())
    assert result["method"] == "auto" and sum(
        c["weight"] for c in result["candidates"]
    ) == pytest.approx(1)
    assert printed.splitlines()[-1].startswith("Verdict: ") and "95% interval" in printed
    subpool("transfer --from-model m --target january --output out.csv --report report.html")
    assert len(read("out.csv")) == 600 and "a saved model" in Path("report.html").read_text()


def test_files_from_dgl_go_through_transfer_and_predict(subpool):
    for data in pair():
        dgl.save_graphs(data.name, [data.graph])
    subpool(f"transfer --source source --target target {QUICK} --save m")
    subpool("predict m target --output out.csv")
    written = read("out.csv")
    assert written["id"].tolist() == list(range(300))
    assert (written["prediction"] == written["label"]).mean() > 0.85


def test_a_split_column_is_respected(subpool):
    edit_nodes("february", lambda n: n.assign(split=np.resize(["train", "val", "test"], len(n))))
    test = pd.read_csv("february/nodes.csv").query("split == 'test'")
    assert f"{test['label'].count()} held-out labels" in subpool(f"{TRANSFER} --source january")


def test_formulas_stay_text(subpool):
    for month in ("january", "february"):
        edit_nodes(month, lambda nodes: nodes.replace({"label": {"ok": "=1+1"}}))
    subpool(f"{TRANSFER} --output out.csv")
    assert set(read("out.csv")["prediction"]) - {"fraud"} == {"'=1+1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--save missing/m", "cannot write missing/m"),
        ("--output january", "not a regular file"),
        ("--output february/nodes.csv", "also an input"),
        ("--json same --save same", "also another output"),
        ("--save m --seeds 2", "take one seed"),
        ("--output out.csv --rank-by frod", "not one of the classes"),
        ("--source nowhere", "no such file, folder or dataset"),
        ("--method best", "method must be one of"),
        ("--finetune some", "finetune must be one of"),
        ("--walks 999999999", "walks must be"),
        ("--k -1", "k must be"),
        ("--ignore-column typo", "no column 'typo'"),
        ("--unlabelled fraud", "training needs two classes"),
        ("--unlabelled fraud --unlabelled ok", "has no labels"),
        ("--from-model m", "either --source or --from-model"),
    ],
)
def test_mistakes_get_one_line_before_any_training(subpool, arguments, message, monkeypatch):
    monkeypatch.setattr("subpool_dgl.training.loop.AdamW", None)
    printed = subpool(f"{TRANSFER} {arguments}", code=1)
    assert message in printed and printed.count("\n") == 1


def test_unrelated_classes_are_refused_until_kept(subpool):
    edit_nodes("february", lambda nodes: nodes.replace({"label": {"ok": "good", "fraud": "bad"}}))
    assert "nothing in common" in subpool(TRANSFER, code=1)
    subpool(f"{TRANSFER} --keep-class good --keep-class bad --output out.csv")
    assert "probability_bad" in read("out.csv")


def test_a_missing_feature_or_a_foreign_model_is_named(subpool):
    subpool(f"{TRANSFER} --save m")
    edit_nodes("february", lambda nodes: nodes.drop(columns="balance"))
    assert "february: lacks the feature 'balance'" in subpool(
        "predict m february --output out.csv", code=1
    )
    assert "not a model file" in subpool(
        "predict january/nodes.csv february --output out.csv", code=1
    )
    assert not Path("out.csv").exists()


def test_the_demo_shows_pooling_ahead(subpool):
    rows = [line.split() for line in subpool("demo").splitlines() if "±" in line]
    scores = {row[0]: float(row[1]) for row in rows}
    assert list(scores) == ["scratch", "erm", "sp", "sp++", "auto"]
    assert min(scores["sp"], scores["sp++"], scores["auto"]) > max(scores["scratch"], scores["erm"])


def test_a_terminal_gets_a_progress_bar(subpool):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "subpool_dgl", *TRANSFER.split()]
    with subprocess.Popen(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux reports a terminal's end
            while chunk := os.read(reader, 4096):
                shown += chunk
    assert b"seed 0" in shown and b"%" in shown


def test_help_and_import_load_no_torch():
    printed = run_python("""
        import sys, subpool_dgl.cli
        for arguments in (["--help"], ["transfer", "--help"]):
            try:
                subpool_dgl.cli.main(arguments)
            except SystemExit:
                pass
        print({"torch", "dgl", "numpy"} & set(sys.modules))
    """)
    assert "--from-model" in printed and printed.endswith("set()\n")


def test_help_is_in_groups_with_an_analysts_flags_first(subpool):
    printed = subpool("transfer --help")
    places = [printed.index(text) for text in ("--source", "--report", "Tables:", "Walks:", "--lr")]
    assert places == sorted(places) and "Default: 64." in printed


def test_an_unused_flag_is_named_and_not_recorded(subpool):
    subpool("transfer --source january --target february --epochs 2 --lr 5 --dropout 0.9 --json r")
    assert subpool.errors == "".join(
        f"warning: --{n} is unused by auto\n" for n in ("dropout", "lr")
    )
    config = json.loads(Path("r").read_text())["config"]
    assert config["epochs"] == 2 and not {"lr", "dropout"} & config.keys()


def test_a_feature_file_is_an_input(subpool):
    source = pair()[0]
    dgl.save_graphs("a.bin", edited(source, feat=None))
    np.save("a.feat.npy", source.graph.ndata["feat"])
    assert "also an input" in subpool(
        "transfer --source a.bin --target a.bin --output a.feat.npy", code=1
    )


@pytest.mark.parametrize(("redirection", "status"), [(">/dev/full", 1), (">&- 2>&-", 0)])
def test_a_model_is_saved_whatever_becomes_of_standard_output(subpool, redirection, status):
    command = f"{sys.executable} -u -m subpool_dgl {TRANSFER} --no-verdict --save m {redirection}"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert sp.load_model("m").classes_.tolist() == ["fraud", "ok"]


def test_off_a_terminal_a_line_is_printed_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0.01)
    printed = ""
    with display.track_progress("epoch") as show:
        show(3, 500, "sp++, seed 0")
        while "sp++, seed 0 3/500 epochs" not in printed:
            printed += capsys.readouterr().err
    assert "\r" not in printed
