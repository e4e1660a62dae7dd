"""Scores that are called held out must be."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import subpool_dgl as sp
from subpool_dgl.cli import main
from subpool_dgl.errors import Note
from subpool_dgl.features.labels import LabeledNodes
from tests.graphs import pair
from tests.serialization.test_model_file import FORMAT_1
from tests.tables import Tables

FAST_FLAGS = "--method sp++ --epochs 60 --lr 0.02 --finetune-epochs 20"


@pytest.fixture
def transfer(tmp_path, monkeypatch, capsys):
    """Runs the command, and returns its JSON with what it printed."""
    monkeypatch.chdir(tmp_path)

    def run_transfer(arguments):
        with pytest.raises(SystemExit, match="0"):
            main(f"transfer {arguments} --json r.json".split())
        return {**json.loads(Path("r.json").read_text()), "printed": capsys.readouterr().out}

    return run_transfer


def write_directories(source, target):
    return f"--source {source.write(Path('a'))} --target {target.write(Path('b'))}"


def test_saved_model_is_not_scored_on_training_labels(transfer):
    target = Tables(2, labeled_fraction=0.25)
    first = transfer(f"{write_directories(Tables(1), target)} {FAST_FLAGS} --save m")
    assert first["interval"][0] < first["mean"] < first["interval"][1]
    again = transfer("--from-model m --target b --finetune-epochs 20")
    assert (again["mean"], again["verdict"]["outcome"]) == (None, "cannot tell")
    assert transfer("--from-model m --target a --finetune none")["mean"] is None

    target.write(Path("b"), label=target.truth)
    later = transfer("--from-model m --target b --finetune-epochs 20 --output p.csv")
    is_old, held_out = target.nodes["label"].notna(), pd.read_csv("p.csv")["held_out"]
    assert not held_out[is_old].any() and held_out[~is_old].mean() > 0.8
    assert sum(later["verdict"]["labels"].values()) == held_out.sum()


@pytest.mark.parametrize("graph", [Tables(1).build_graph(), pair()[0].graph], ids=["ids", "no ids"])
def test_score_rejects_split_made_after_training(graph, tmp_path):
    model = sp.SubgraphClassifier().fit(sp.split(graph, 0.8, 0.2), epochs=2)
    model.save(tmp_path / "m")
    for each in (model, sp.load_model(tmp_path / "m")):
        with pytest.raises(sp.InputError, match="has seen the labels of all its test nodes"):
            each.score(sp.split(graph, seed=1))
    model.fit(split := sp.split(graph), epochs=2).save(tmp_path / "m")
    assert sp.load_model(tmp_path / "m").score(split) == model.score(split)
    with pytest.warns(Note, match="may have been seen"):
        assert model.score(sp.split(graph, 0, 0)) == model.score(split)


def test_bloom_filter_has_no_false_negatives_and_lists_no_id(tmp_path):
    source, others = Tables(1, node_count=2000), Tables(2, node_count=2000)
    sp.SubgraphClassifier().fit(source.build_graph(), epochs=0).save(tmp_path / "m")
    record = sp.load_model(tmp_path / "m").ensemble.label_record

    def compute_match_rate(tables):
        graph = tables.build_graph()
        return (
            record.mask_recorded(
                graph, LabeledNodes(torch.arange(2000), graph.graph.ndata["label"])
            )
            .double()
            .mean()
        )

    assert compute_match_rate(source) == 1 and 0.03 < compute_match_rate(others) < 0.09
    stored = safetensors.torch.load_file(tmp_path / "m")
    assert sum(t.numel() for name, t in stored.items() if "seen" in name) < 2.5 * 2000
    assert b"g1-17" not in (tmp_path / "m").read_bytes()


def test_old_format_claims_no_held_out_score(transfer):
    result = transfer(
        f"--from-model {FORMAT_1}/classifier.safetensors --target {FORMAT_1} --save m"
    )
    assert result["mean"] is None and "format 1 or 2" in result["printed"]
    assert not sp.load_model("m").ensemble.label_record.is_complete
    with pytest.warns(Note, match="may not be held out"):
        sp.load_model(FORMAT_1 / "auto.safetensors").score(
            sp.split(sp.load(FORMAT_1, edge_features="amount"), seed=1)
        )


def test_overlapping_nodes_are_scored_separately(transfer):
    source, target = Tables(1, labeled_fraction=0.5, signal=0), Tables(1, signal=0)
    result, overlap_count = (
        transfer(f"{write_directories(source, target)} {FAST_FLAGS}"),
        source.nodes["label"].count(),
    )
    assert (result["seen_before"]["nodes"], result["seen_before"]["repeating"]) == (
        overlap_count,
        100,
    )
    assert sum(result["verdict"]["labels"].values()) == 400 - overlap_count
    assert "repeating that label scores 100.00" in result["printed"]
    assert transfer(f"{write_directories(target, target)} {FAST_FLAGS}")["mean"] is None


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1)])
def test_coinciding_ids_are_not_overlap(transfer, shares):
    source, target = (Tables(seed, prefix="row", class_prior=shares) for seed in (1, 2))
    flags = f"{FAST_FLAGS} --finetune none --no-verdict --save m"
    assert transfer(f"{write_directories(source, target)} {flags}")["seen_before"] is None
    assert transfer("--from-model m --target b --finetune none --no-verdict")["seen_before"] is None


def test_labeled_rows_have_held_out_probabilities_or_flag(transfer):
    source, target = Tables(1), Tables(2, labeled_fraction=0.3)
    noise = np.random.default_rng(0).permutation(target.nodes["label"].to_numpy())
    target.nodes["label"] = noise
    memorising = "--method erm --epochs 1 --finetune full --finetune-epochs 60 --finetune-lr 0.03"
    command = f"{write_directories(source, target)} {memorising} --no-verdict --output p.csv"
    score, table = transfer(command)["mean"], pd.read_csv("p.csv").dropna()
    assert table["held_out"].all()
    assert 100 * (table["prediction"] == table["label"]).mean() == pytest.approx(score)
    score, table = transfer(f"{command} --target-train 0.5")["mean"], pd.read_csv("p.csv").dropna()
    test = table.query("held_out == True")
    assert 100 * (test["prediction"] == test["label"]).mean() == pytest.approx(score)
    assert len(test) == pytest.approx(0.4 * len(table), abs=2)


def test_queue_labels_are_reported_as_unrepresentative(transfer):
    source, target = (Tables(seed, 1, 600, (0.85, 0.15), signal=2) for seed in (1, 2))
    target.nodes["label"] = target.nodes["label"].where(
        (target.truth == "bad") | (np.arange(600) < 9)
    )
    result = transfer(f"{write_directories(source, target)} {FAST_FLAGS}")
    assert (result["representative"], result["interval"]) == (False, None)
    assert (
        "not the score on those" in result["printed"]
        and result["verdict"]["outcome"] == "cannot tell"
    )
    with pytest.raises(sp.InputError, match="review queue"):
        sp.compare(
            source.build_graph(), target.build_graph(), "scratch", seeds=1, epochs=60, lr=0.02
        )


def test_refitting_same_labels_does_not_inflate_weights():
    source, target = Tables(1, node_count=1000), Tables(2, 0.5, node_count=3000, signal=0.3)
    model = sp.AutoTransfer().fit(source.build_graph(), target.build_graph())
    weights = dict(zip(model.ensemble.members, model.ensemble.weights, strict=True))
    trees = sum(weight for member, weight in weights.items() if member.kind == "trees")
    again = model.finetune(target.build_graph()).ensemble
    pairs = zip(again.members, again.weights, strict=True)
    assert sum(weight for member, weight in pairs if member.kind == "trees") < trees + 0.3
    assert again.calibration is None and target.compute_accuracy(model, target.build_graph()) > 80
