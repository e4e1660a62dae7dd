import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.data.perturbation import perturb_edges
from tests.graphs import random_graph, steps


@pytest.mark.parametrize("fraction", [0, 0.25, 10])
def test_the_given_fraction_of_pairs_is_toggled(fraction):
    graph = random_graph(30, 200)
    graph.ndata["feat"] = torch.randn(30, 2)
    changed = perturb_edges(sp.GraphData(graph), fraction, seed=0).graph
    before, after = (torch.from_numpy(steps(g, "both").toarray()) for g in (graph, changed))
    toggled = before != after
    assert toggled.triu(1).sum() == min(round(fraction * before.triu(1).sum().item()), 30 * 29 // 2)
    assert not toggled.diag().any() and torch.equal(changed.ndata["feat"], graph.ndata["feat"])
