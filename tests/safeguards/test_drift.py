from dataclasses import replace

import dgl
import numpy as np
import pandas as pd
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.ensemble.context import FitContext
from subpool_dgl.ensemble.schema import Schema
from subpool_dgl.features.prepared import GraphStore
from subpool_dgl.features.profiles import ColumnProfile, compute_profiles
from subpool_dgl.features.space import FeatureSpace
from subpool_dgl.features.splits import Split
from subpool_dgl.safeguards.drift import DriftSafeguard, correct_drift, has_drift

AMOUNTS = np.random.default_rng(0).lognormal(3, 0.5, 400)


def make_graph(**columns):
    frame = pd.DataFrame(columns)
    return sp.GraphData(dgl.graph(([], []), num_nodes=len(frame)), columns=frame)


SOURCE = make_graph(amount=AMOUNTS)
PROFILES = compute_profiles(SOURCE)


@pytest.mark.parametrize("factor", [100, 1 / 1000, 24, 3600])
def test_unit_change_is_inverted_exactly(factor):
    with pytest.warns(sp.Note, match="times (larger|smaller)"):
        corrected = correct_drift(make_graph(amount=factor * AMOUNTS), PROFILES, accept=False)
    np.testing.assert_allclose(corrected.columns["amount"], AMOUNTS)


def test_offset_is_quantile_mapped_and_missing_values_stay():
    values = np.append(AMOUNTS + 1e5, np.nan)
    with pytest.warns(sp.Note, match="ranks"):
        corrected = correct_drift(make_graph(amount=values), PROFILES, accept=False)
    *actual, missing = corrected.columns["amount"]
    assert np.isnan(missing) and np.median(np.abs(actual / AMOUNTS - 1)) < 0.02


def test_shift_within_source_range_is_not_drift():
    graph = make_graph(amount=np.sort(AMOUNTS)[100:])
    assert correct_drift(graph, PROFILES, accept=False) is graph


def test_binary_flag_never_drifts():
    source, current = (ColumnProfile.from_values(1.0 * (np.arange(400) < n)) for n in (8, 392))
    assert not has_drift(source, current, 400)


@pytest.mark.parametrize(
    ("values", "expected"),
    [(np.full(60, np.nan), np.median(AMOUNTS)), (100 * AMOUNTS[:12], 100 * AMOUNTS[:12])],
    ids=["empty", "too few values"],
)
@pytest.mark.filterwarnings("ignore::subpool_dgl.Note")
def test_uncorrectable_column_raises_unless_accepted(values, expected):
    with pytest.raises(sp.InputError, match=r"'amount'.*--accept-drift"):
        correct_drift(make_graph(amount=values), PROFILES, accept=False)
    accepted = correct_drift(make_graph(amount=values), PROFILES, accept=True)
    np.testing.assert_allclose(accepted.columns["amount"], expected, rtol=0.01)


def test_unscaled_tensor_column_becomes_normal_scores():
    graph = dgl.graph(([], []), num_nodes=400)
    graph.ndata["feat"] = features = torch.tensor(np.c_[1e4 * AMOUNTS, AMOUNTS / 100]).float()
    data = sp.GraphData(graph)
    corrected = correct_drift(data, compute_profiles(data), accept=False).graph.ndata["feat"]
    assert corrected[:, 0].std() == pytest.approx(1, abs=0.1)
    assert torch.equal(corrected[:, 1], features[:, 1]) and features[:, 0].min() > 1e4


def test_safeguard_profiles_largest_source_without_excluded_columns():
    largest, smaller = (
        make_graph(amount=AMOUNTS, row=AMOUNTS),
        make_graph(amount=100 * AMOUNTS[:200]),
    )
    context = FitContext([Split(smaller), Split(largest)], excluded_columns=("row",))
    with pytest.warns(sp.Note, match="100 times larger"):
        checked = DriftSafeguard().transform_inputs(context)
    assert checked.profiles == PROFILES and checked.sources[1].data is largest
    np.testing.assert_allclose(checked.sources[0].data.columns["amount"], AMOUNTS[:200])
    assert DriftSafeguard().transform_inputs(replace(context, uses_features=False)).profiles == {}


def test_graph_is_corrected_once_per_store():
    schema, store = Schema(FeatureSpace("structural", 64), False, profiles=PROFILES), GraphStore()
    with pytest.warns(sp.Note) as notes:
        first = DriftSafeguard().transform_graph(make_graph(amount=100 * AMOUNTS), schema, store)
        second = DriftSafeguard().transform_graph(first, schema, store)
    assert second is first and len(notes) == 1
