import numpy as np
import pytest
import scipy.stats
import torch
from scipy.spatial.distance import cdist

import subpool_dgl as sp
from tests.graphs import random_graph

RANDOM = np.random.default_rng(0)
SOURCE, TARGET = RANDOM.gamma(2, size=(70, 5)), RANDOM.gamma(3, size=(51, 5))
EMBEDDINGS = torch.tensor(SOURCE), torch.tensor(TARGET)


def test_cmd_matches_scipy_moments():
    gaps = [
        SOURCE.mean(0) - TARGET.mean(0),
        *(scipy.stats.moment(SOURCE, k) - scipy.stats.moment(TARGET, k) for k in (2, 3)),
    ]
    assert sp.diagnostics.cmd(*EMBEDDINGS) == pytest.approx(sum(map(np.linalg.norm, gaps)))


def test_node_discrepancy_is_definition_2():
    ratios = (SOURCE**2).sum(1, keepdims=True) / (SOURCE @ TARGET.T)
    expected = (ratios.mean(), np.median(ratios))
    assert sp.diagnostics.node_discrepancy(*EMBEDDINGS) == pytest.approx(expected, rel=1e-3)
    assert sp.diagnostics.node_discrepancy(*EMBEDDINGS, pairs=3000) == pytest.approx(
        expected, rel=0.05
    )


def test_subgraph_discrepancy_is_definition_3():
    matrices = [sp.KHop(1)(random_graph(len(values), 100)) for values in EMBEDDINGS]
    dense = [matrix.to_scipy().toarray() for matrix in matrices]
    distances = cdist(
        *(a @ z / a.sum(1, keepdims=True) for a, z in zip(dense, (SOURCE, TARGET), strict=True))
    )
    actual = sp.diagnostics.subgraph_discrepancy(
        matrices[0], EMBEDDINGS[0], matrices[1], EMBEDDINGS[1]
    )
    assert actual == pytest.approx((distances.mean(), np.median(distances)), rel=1e-3)


def test_million_nodes_need_no_pair_matrix():
    ones = torch.ones(10**6, 2)
    assert sp.diagnostics.node_discrepancy(2 * ones, ones) == (2, 2)


def test_widths_must_match():
    with pytest.raises(sp.InputError, match="one width"):
        sp.diagnostics.cmd(torch.ones(3, 2), torch.ones(3, 4))
