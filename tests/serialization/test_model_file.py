import json
import os
import pickle
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

import subpool_dgl as sp
from subpool_dgl.nn.backbones import BACKBONES
from tests.graphs import edited, pair

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
FORMAT_2 = FORMAT_1.with_name("format_2")


@pytest.fixture
def saved(tmp_path):
    sp.SubgraphClassifier(hidden=4).fit(pair()[0], epochs=1).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["classifier", "auto", "structural"])
def test_format_1_predicts_as_released(name):
    """The fixtures represent users' files: never regenerate them."""
    model = sp.load_model(FORMAT_1 / f"{name}.safetensors")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    assert model.classes_.tolist() == expected["classes"]
    probabilities = model.predict_proba(sp.load(FORMAT_1, edge_features="amount"))
    assert probabilities[:, 0].tolist() == pytest.approx(expected["first_class"], abs=1e-5)


@pytest.mark.parametrize("name", ["batches", "a2gnn", "udagcn", "gtrans"])
def test_format_2_predicts_as_released(name):
    model = sp.load_model(FORMAT_2 / f"{name}.safetensors")
    expected = json.loads((FORMAT_2 / "expected.json").read_text())[name]
    probabilities = model.predict_proba(sp.load(FORMAT_1, edge_features="amount"))
    assert probabilities[:, 0].tolist() == pytest.approx(expected, abs=1e-3)


def test_format_3_predicts_as_released():
    directory = FORMAT_1.with_name("format_3")
    model, graph = sp.load_model(directory / "auto.safetensors"), sp.load(directory)
    expected = json.loads((directory / "expected.json").read_text())
    probabilities = model.predict_proba(graph)[:, 0].tolist()
    assert probabilities == pytest.approx(expected["first_class"], abs=1e-3)
    hits = model.queue(graph, "bad", top=10).attrs["expected_hits"]
    assert hits == pytest.approx(expected["expected_hits"], abs=0.2)
    assert not model.predictions(graph)["held_out"].any()


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("pooling", ["gcn", "attn"])
def test_loaded_model_predicts_and_finetunes_identically(backbone, pooling, tmp_path):
    source, target = (
        edited(d, feat=(d.graph.ndata["feat"] > 1.8).float()) for d in pair(feature_count=64)
    )
    model = sp.SubgraphClassifier(
        backbone,
        sp.KHop(3, max_neighbors=4),
        pooling,
        layers=3,
        class_weight={0: 2},
        directed=True,
        seed=3,
    )
    model.fit(source, epochs=3).save(tmp_path / "model")
    loaded = sp.load_model(tmp_path / "model")
    assert torch.equal(loaded.predict_proba(target), model.predict_proba(target))
    assert torch.equal(
        *(m.finetune(target, epochs=9).predict_proba(target) for m in (loaded, model))
    )


def bump_format(content, path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    metadata["subpool_dgl"] = metadata["subpool_dgl"].replace('"format": 3', '"format": 4')
    return safetensors.torch.save(safetensors.torch.load(content), metadata)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content, _: content[:-10], "truncated"),
        (lambda content, _: content[:20], "truncated"),
        (lambda content, _: b"", "not a model file"),
        (lambda content, _: pickle.dumps({"a": 1}), "not a model file"),
        (lambda content, _: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content, _: content.replace(b'walks\\": 100', b'walks\\": 101'), "checksum"),
        (
            lambda content, _: safetensors.torch.save({"w": torch.ones(1)}),
            "not a model of subpool_dgl",
        ),
        (lambda content, _: content.replace(b'"F32"', b'"I32"', 1), "checksum"),
        (lambda content, _: content.replace(b"[8,4]", b"[4,8]"), "checksum"),
        (bump_format, "format 4, which is newer"),
    ],
)
def test_damaged_file_raises_one_line_error(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes(), saved))
    with pytest.raises(sp.InputError, match=message) as caught:
        sp.load_model(saved)
    assert str(caught.value).startswith(str(saved)) and "\n" not in str(caught.value)


def test_full_disk_keeps_previous_file(saved, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model"):
        sp.load_model(saved).finetune(pair()[1], epochs=5).save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [before]
