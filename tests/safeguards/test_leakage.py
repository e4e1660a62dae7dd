from dataclasses import replace

import dgl
import numpy as np
import pandas as pd
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.ensemble.context import FitContext
from subpool_dgl.ensemble.ensemble import Ensemble
from subpool_dgl.ensemble.findings import LeakyFeature
from subpool_dgl.ensemble.label_record import TrainingLabelRecord
from subpool_dgl.ensemble.schema import Schema
from subpool_dgl.features.space import FeatureSpace
from subpool_dgl.features.splits import Split
from subpool_dgl.safeguards.leakage import (
    LeakageSafeguard,
    find_post_review_columns,
    screen_features,
    select_ensemble,
)

LABELS = np.random.default_rng(0).integers(2, size=200)
NOISE = np.random.default_rng(1).random(200)
IS_LABELED = np.arange(200) < 100


def make_graph(labels=LABELS, **columns):
    graph = dgl.graph(([], []), num_nodes=200)
    graph.ndata["label"] = torch.tensor(labels)
    return sp.GraphData(graph, columns=pd.DataFrame(columns).astype(float))


def screen_column(values, target=None):
    return screen_features([Split.from_masks(make_graph(x=values))], target)


@pytest.mark.parametrize(
    ("values", "reason"),
    [(np.arange(200) + 5000, "running number"), (1.7e9 + 1e6 * NOISE, "point in time")],
)
def test_identifier_column_is_excluded(values, reason):
    reasons, leaky_features = screen_column(values)
    assert reason in reasons["x"] and not leaky_features


@pytest.mark.parametrize(
    "values", [NOISE, NOISE + 0.3 * LABELS, 1.7e9 + 1e6 * (NOISE + 0.3 * LABELS)]
)
def test_ordinary_column_and_predictive_timestamp_are_kept(values):
    assert screen_column(values) == ({}, [])


def test_leaky_column_is_kept_only_if_target_has_it():
    assert screen_column(LABELS, make_graph(x=LABELS)) == ({}, [LeakyFeature("x", 0.0, None)])
    reasons, leaky_features = screen_column(LABELS, make_graph(x=np.zeros(200)))
    assert "lacks it" in reasons["x"] and not leaky_features


def test_post_review_column_is_told_from_flag_that_triggers_review():
    graph = make_graph(
        np.where(IS_LABELED, LABELS, -1),
        outcome=np.where(IS_LABELED, LABELS, np.nan),
        flag=IS_LABELED | (np.arange(200) >= 197),
        noise=NOISE,
    )
    assert find_post_review_columns(graph) == {"outcome"}


def test_safeguard_screens_only_first_fit_on_features():
    context = FitContext([Split.from_masks(make_graph(row=np.arange(200), leak=LABELS))])
    with pytest.warns(sp.Note):
        checked = LeakageSafeguard().transform_inputs(context)
    assert checked.excluded_columns == ("row",)
    assert [feature.name for feature in checked.leaky_features] == ["leak"]
    for skipped in (replace(context, is_fallback=True), replace(context, uses_features=False)):
        assert LeakageSafeguard().transform_inputs(skipped) is skipped


@pytest.mark.parametrize(
    "columns", [{"x": np.ones(200)}, {"x": np.where(NOISE < 0.5, LABELS, np.nan)}, {"y": NOISE}]
)
def test_fallback_is_selected_where_leaky_column_is_unavailable(columns):
    fallback = Ensemble(Schema(FeatureSpace("structural", 64), False), (), weights=(2.0,))
    record = TrainingLabelRecord(is_complete=False)
    ensemble = Ensemble(fallback.schema, (), label_record=record, fallback=fallback)
    ensemble = replace(ensemble, leaky_features=(LeakyFeature("x", 0.0, None),))
    assert select_ensemble(ensemble, make_graph(x=LABELS)) is ensemble
    with pytest.warns(sp.Note, match="does without it"):
        selected = select_ensemble(ensemble, make_graph(**columns))
    assert selected.weights == fallback.weights and selected.label_record is record
