"""Nodes keep the table's order, and nothing else depends on it."""

import numpy as np
import pandas as pd
import torch

from subpool_dgl.data.loading import from_tables
from subpool_dgl.data.ordering import sort_by_id
from subpool_dgl.data.perturbation import perturb_edges

RNG = np.random.default_rng(0)
NODES = pd.DataFrame({"id": range(2, 22), "x": RNG.normal(size=20), "city": list("abcd") * 5})
NODES["label"], NODES["split"] = list("pq") * 10, ["train"] * 15 + ["test"] * 5
SHUFFLED = NODES.sample(frac=1, random_state=0)
EDGES = pd.DataFrame(RNG.integers(2, 22, (41, 2)), columns=["from", "to"])
EDGES["amount"] = RNG.random(41)


def assert_same(first, second):
    assert list(first.node_ids) == list(second.node_ids)
    pd.testing.assert_frame_equal(first.columns, second.columns)
    a, b = ({"": torch.stack(g.edges()), **g.ndata, **g.edata} for g in (first.graph, second.graph))
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def test_rows_keep_their_order_and_can_be_sorted():
    data, ordered = from_tables(SHUFFLED, EDGES), from_tables(NODES, EDGES)
    assert list(data.node_ids) == list(SHUFFLED["id"].astype(str))
    assert list(data.columns["x"]) == list(SHUFFLED["x"])
    assert list(data.node_ids[data.graph.edges()[0]]) == list(EDGES["from"].astype(str))
    assert list(ordered.node_ids[data.id_ranks]) == list(data.node_ids)
    assert_same(sort_by_id(data), ordered)
    assert sort_by_id(data).id_ranks is None and sort_by_id(ordered) is ordered


def test_added_nodes_are_appended_in_id_order():
    edges = pd.DataFrame({"from": [100, 5], "to": [30, 1]})
    data = from_tables(SHUFFLED, edges, unknown_nodes="add")
    assert list(data.node_ids[20:]) == ["1", "30", "100"]
    assert list(data.id_ranks[20:]) == [0, 21, 22]


def test_perturbing_ignores_the_order_and_carries_edge_values():
    data = from_tables(SHUFFLED, EDGES)
    changed = perturb_edges(data, 0.5, seed=1)
    assert list(changed.node_ids) == list(data.node_ids)
    assert_same(sort_by_id(changed), perturb_edges(from_tables(NODES, EDGES), 0.5, seed=1))
    endpoints = (changed.node_ids[ids].astype(int) for ids in changed.graph.edges())
    original = {(a, b, np.float32(amount)) for a, b, amount in EDGES.itertuples(index=False)}
    edges = zip(*endpoints, changed.graph.edata["amount"].numpy(), strict=True)
    assert {edge[2] for edge in edges if edge not in original} == {
        np.float32(EDGES["amount"].median())
    }
