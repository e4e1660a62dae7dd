import numpy as np
import pytest
import torch
from scipy.stats import rankdata

import subpool_dgl as sp
from subpool_dgl.features import aggregates
from subpool_dgl.features.prepared import PreparedGraph
from subpool_dgl.features.space import FeatureSpace
from subpool_dgl.features.statistics import (
    compute_quantile_ranks,
    compute_quantiles,
    compute_size_weight,
    interpolate_ranks,
)
from tests.graphs import random_graph, steps


@pytest.mark.parametrize("max_cached_elements", [0, 10**6])
def test_blocks_match_dense_matrix_products(max_cached_elements, monkeypatch):
    monkeypatch.setattr(aggregates, "MAX_CACHED_ELEMENTS", max_cached_elements)
    graph, x = random_graph(60, 70), np.random.default_rng(0).standard_normal((60, 3), np.float32)
    space, walks = FeatureSpace("structural", 64), sp.RandomWalk(3, 5, seed=0)
    prepared = PreparedGraph.from_data(sp.GraphData(graph), space, True, torch.device("cpu"))
    loops = np.eye(60, dtype=bool)

    def normalize_rows(members):
        members = members | (loops & ~members.any(1))
        return members / members.sum(1, keepdims=True)

    both, into, out = (
        steps(graph, direction).toarray() & ~loops for direction in ("both", "in", "out")
    )
    closed = both | loops
    visited = (
        walks.sample_neighbors(prepared.messages.get_neighbors("both")).to_scipy().toarray() > 0
    )
    expected = {
        "own": x,
        "neighbours": normalize_rows(both) @ x,
        "in": normalize_rows(into) @ x,
        "out": normalize_rows(out) @ x,
        "second": normalize_rows(both) @ normalize_rows(both) @ x,
        "contrast": x - normalize_rows(both) @ x,
        "smooth": normalize_rows(closed) @ normalize_rows(closed) @ x,
        "walks": normalize_rows(visited) @ x,
        "most": np.stack([x[row].max(0) for row in closed]),
        "least": np.stack([x[row].min(0) for row in closed]),
    }
    pooled, ids = (
        aggregates.NeighborAggregates(prepared, torch.from_numpy(x), walks),
        torch.randperm(60)[:50],
    )
    assert not both.any(1)[ids].all()
    for name, values in expected.items():
        np.testing.assert_allclose(
            pooled.get_block(name, ids), values[ids], atol=1e-5, err_msg=name
        )


def test_ranks_match_scipy_and_ignore_units():
    values = torch.from_numpy(np.random.default_rng(0).poisson((1, 500), (2000, 2))).float()
    actual = compute_quantile_ranks(values, compute_quantiles(values))
    np.testing.assert_allclose(actual, rankdata(values, axis=0) / 2000, atol=0.02)
    assert torch.equal(
        actual, compute_quantile_ranks(100 * values + 7, compute_quantiles(100 * values + 7))
    )


def test_tiny_graph_is_ranked_by_training_quantiles():
    trained, values = (
        compute_quantiles(torch.arange(1000.0)[:, None]),
        torch.tensor([[900.0], [950.0]]),
    )
    actual = interpolate_ranks(values, compute_quantiles(values), trained, compute_size_weight(2))
    assert actual[:, 0].tolist() == pytest.approx([0.9, 0.95], abs=0.01)
