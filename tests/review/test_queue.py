import re

import numpy as np
import pandas as pd
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.data.container import AUDIT_KEY, EARLIER_LABEL_KEY
from subpool_dgl.ensemble.held_out import HeldOutPredictions
from subpool_dgl.review.calibration import PrecisionEstimate, count_outcomes
from tests.tables import Tables

RARE = {"class_prior": (0.8, 0.2), "node_count": 1500}
SOURCE, TARGET = Tables(1, **RARE), Tables(2, 0.2, **RARE)
TRUTH = pd.Series(TARGET.truth == "bad", TARGET.nodes["id"])


@pytest.fixture(scope="module")
def model():
    return sp.AutoTransfer().fit(SOURCE.build_graph(), TARGET.build_graph())


def test_queue_lists_unlabeled_nodes_best_first(model):
    table = model.predictions(TARGET.build_graph())
    expected = table[table["label"].isna()]["probability_bad"].nlargest(50)
    queue = model.queue(TARGET.build_graph(), "bad", top=50)
    assert list(queue) == ["id", "probability", "reasons", "neighbours"]
    assert queue["id"].tolist() == expected.index.tolist()
    assert queue["probability"].tolist() == pytest.approx(expected.tolist())
    assert queue.attrs["expected_hits"] == pytest.approx(TRUTH[queue["id"]].sum(), abs=5)
    links = {*map(frozenset, TARGET.edges.to_numpy())}
    pairs = [(row.id, n) for row in queue.itertuples() for n in row.neighbours.split("; ") if n]
    assert pairs and all(frozenset(pair) in links for pair in pairs)


def test_requested_precision_is_met_after_saving(model, tmp_path):
    model.save(tmp_path / "model")
    queue = sp.load_model(tmp_path / "model").queue(TARGET.build_graph(), precision=0.8)
    assert len(queue) > 100 and TRUTH[queue["id"]].mean() > 0.75
    assert queue.equals(model.queue(TARGET.build_graph(), precision=0.8))
    assert len(model.queue(TARGET.build_graph(), precision=0.8, top=7)) == 7


def test_precision_error_names_supported_precision():
    weak = [
        Tables(seed, known, signal=0.3, **RARE).build_graph() for seed, known in ((1, 1), (2, 0.1))
    ]
    model = sp.SubgraphClassifier("mlp", None).fit(weak[0], epochs=50, lr=0.02)
    with pytest.raises(sp.InputError, match=r"cannot support a precision of 0\.99") as refusal:
        model.queue(weak[1], precision=0.99)
    best, length = re.search(r"is ([\d.]+), for the top (\d+)", str(refusal.value)).groups()
    assert len(model.queue(weak[1], precision=float(best))) == int(length)


def test_only_target_labels_calibrate():
    model = sp.SubgraphClassifier().fit(SOURCE.build_graph(), epochs=50, lr=0.02)
    with pytest.raises(sp.InputError, match="no precision can be promised"):
        model.queue(TARGET.build_graph(label=None), precision=0.5)
    with pytest.warns(sp.Note, match="own guess"):
        model.queue(TARGET.build_graph(label=None), top=5)
    assert TRUTH[model.queue(TARGET.build_graph(), precision=0.7)["id"]].mean() > 0.65


def test_biased_labels_do_not_calibrate():
    known = np.where(TRUTH, np.arange(1500) % 3 == 0, np.arange(1500) % 100 == 0)
    target = TARGET.build_graph(label=np.where(known, TARGET.truth, None))
    with pytest.raises(sp.InputError, match="no precision can be promised"):
        sp.AutoTransfer().fit(SOURCE.build_graph(), target).queue(target, precision=0.8)


def test_precision_bound_holds_for_overconfident_probabilities():
    random, shortfall_count, length_ratios = np.random.default_rng(0), 0, []
    for _ in range(40):
        odds = torch.from_numpy(random.normal(-2, 2, 5300))
        labels = torch.from_numpy(random.random(5300) < odds.sigmoid().numpy()).long()
        logs = torch.stack([0 * odds, 4 * odds + 5], 1).log_softmax(1)
        predictions = HeldOutPredictions((0, 1), torch.arange(300), labels[:300], logs[:300])
        order = 300 + odds[300:].argsort(descending=True)
        estimate = PrecisionEstimate.from_outcomes(count_outcomes(predictions)[1], logs[order, 1])
        length = (estimate.precision >= 0.6).nonzero()[0].max() + 1
        true = labels[order].cumsum(0) / torch.arange(1, 5001)
        shortfall_count += true[length - 1] < 0.55
        length_ratios.append(length / (true >= 0.6).sum())
    assert shortfall_count <= 4 and np.mean(length_ratios) > 0.6


def test_audit_rows_are_random_and_flagged(model):
    queue = model.queue(TARGET.build_graph(), top=30, audit=300)
    assert queue["audit"].tolist() == [False] * 30 + [True] * 300 and queue["id"].is_unique
    assert TRUTH[queue["id"][30:]].mean() == pytest.approx(0.18, abs=0.06)
    assert len(model.queue(TARGET.build_graph(), top=30, audit=10**6)) == queue.attrs["unlabelled"]


def test_audited_labels_enable_training_and_only_they_are_scored(model):
    later = Tables(3, 0, **RARE)
    queue = model.queue(later.build_graph(), top=60, audit=80).set_index("id")
    flags = queue["audit"].astype(int).reindex(later.nodes["id"], fill_value=-1).to_numpy()
    graph = later.build_graph(label=np.where(flags >= 0, later.truth, None))
    graph.graph.ndata[AUDIT_KEY] = torch.tensor(flags)
    with pytest.warns(sp.Note, match="only its audited labels"):
        again = sp.AutoTransfer().fit(SOURCE.build_graph(), graph)
    assert any(member.name.endswith("scratch") for member in again.ensemble.members)
    bad = again.predictions(graph)["probability_bad"][flags < 0]
    assert bad.mean() == pytest.approx((later.truth == "bad")[flags < 0].mean(), abs=0.06)
    result = sp.compare(SOURCE.build_graph(), graph, "auto", seeds=1, metric="accuracy").iloc[0]
    assert result["majority"] == pytest.approx(100 * (later.truth == "ok")[flags == 1].mean())


def test_earlier_labels_propagate_and_are_not_queued():
    source, target = (Tables(seed, 1, node_count=1500, signal=0) for seed in (1, 2))
    graph = target.build_graph()
    labels, roles = graph.graph.ndata["label"], torch.arange(1500) % 10
    graph.graph.ndata["label"] = labels.where(torch.arange(1500) % 40 == 0, -1)
    scores = []
    for is_earlier in (roles < 0, roles > 4):
        graph.graph.ndata[EARLIER_LABEL_KEY] = labels.where(is_earlier, -1)
        model = sp.AutoTransfer().fit(source.build_graph(), graph)
        scores.append((model.predict(graph) == labels)[(roles > 0) & (roles < 5)].double().mean())
    assert scores[1] > scores[0] + 0.03
    queue = model.queue(graph, "bad", top=1500)
    assert len(queue) == 712 and "known bad" in queue["reasons"][0]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "--top or --precision"),
        ({"top": 0}, "top"),
        ({"precision": 90}, "precision"),
        ({"top": 3, "audit": -1}, "audit"),
        ({"top": 3, "of_class": "fraud"}, "'bad', 'ok'"),
    ],
)
def test_invalid_request_raises(model, request_, message):
    with pytest.raises(sp.InputError, match=message):
        model.queue(TARGET.build_graph(), **request_)


def test_command_writes_same_table_with_escaped_formulas(model, subpool, tmp_path):
    model.save(tmp_path / "model")
    later = Tables(3, 0.1, prefix="=")
    directory = later.write(tmp_path / "later")
    flags = "--class", "bad", "--top", 20, "--audit", 5, "--output", tmp_path / "queue.csv"
    assert "expect" in subpool("queue", tmp_path / "model", directory, *flags)
    expected = model.queue(later.build_graph(), "bad", top=20, audit=5)
    written = pd.read_csv(tmp_path / "queue.csv")
    assert written["id"].tolist() == ("'" + expected["id"]).tolist()
    assert written["reasons"].fillna("").tolist() == expected["reasons"].tolist()


def test_fully_labeled_graph_has_empty_queue(model):
    assert model.queue(SOURCE.build_graph(), precision=0.9, audit=3).empty
