import sys

import numpy as np
import pytest
import torch
from xgboost import XGBClassifier

import subpool_dgl as sp
from tests.estimators.test_estimators import to_tables
from tests.graphs import pair, steps


def test_matches_xgboost_on_neighbor_means_of_both_graphs():
    def build_table(data):
        edges = steps(data.graph, "both").toarray() & ~np.eye(300, dtype=bool)
        degrees = edges.sum(1, keepdims=True)
        mean, x = edges / degrees.clip(1), data.graph.ndata["feat"].numpy()
        return np.hstack([x, mean @ x, mean @ mean @ x, degrees])

    graphs = source, target = pair(class_prior=(0.7, 0.3), signal=1)
    masks = [data.graph.ndata["train_mask"].numpy() for data in graphs]
    rows = np.vstack([build_table(data)[mask] for data, mask in zip(graphs, masks, strict=True)])
    labels = np.hstack([d.graph.ndata["label"][m] for d, m in zip(graphs, masks, strict=True)])
    oracle = XGBClassifier(
        n_estimators=200,
        max_depth=6,
        learning_rate=0.05,
        subsample=0.8,
        colsample_bytree=0.6,
        n_jobs=1,
    ).fit(rows, labels)
    actual = sp.baselines.XGBGraph().fit(source, target).predict_proba(target).numpy()
    assert np.abs(actual - oracle.predict_proba(build_table(target))).mean() < 0.01


def test_reads_tables_and_round_trips(tmp_path):
    source, target = (to_tables(data, "abcdefgh") for data in pair(150))
    model = sp.baselines.XGBGraph().fit(source)
    model.save(tmp_path / "model")
    loaded = sp.load_model(tmp_path / "model")
    assert torch.equal(loaded.predict_proba(target), model.predict_proba(target))
    assert loaded.score(sp.split(target, 0, 0)) > 0.8


@pytest.mark.parametrize("settings", [{}, {"finetune": "none"}])
def test_is_available_as_named_method(settings):
    graphs = pair(150, class_prior=(0.5, 0.5))
    assert sp.compare(*graphs, ["xgbgraph"], seeds=1, **settings)["mean"]["xgbgraph"] > 80


def test_missing_package_raises_with_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(sp.InputError, match=r"subpool-dgl\[xgboost\]"):
        sp.baselines.XGBGraph().fit(pair(40)[0])
