"""Arxiv's split by degree."""

from collections import defaultdict

import dgl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from subpool_dgl.data.datasets import get_family, load_dataset
from subpool_dgl.data.datasets.arxiv_degree import degree_cut
from subpool_dgl.errors import InputError
from tests.data.test_datasets import list_edges
from tests.miniatures import write_miniatures


def make_whole_graph(pairs, count):
    whole = dgl.graph(tuple(zip(*pairs, strict=True)), num_nodes=count, idtype=torch.int32)
    whole.ndata["feat"], whole.ndata["label"] = torch.eye(count), torch.arange(count)[:, None]
    return whole


def list_labeled(data):
    return (data.graph.ndata["label"] >= 0).nonzero().flatten().tolist()


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=4, max_size=30))
def test_the_split_is_the_first_degree_change_from_60_percent_on(pairs):
    neighbors = defaultdict(set)
    for u, v in pairs:
        neighbors[u].add(v)
        neighbors[v].add(u)
    order = sorted(range(10), key=lambda node: -len(neighbors[node]))
    degrees = [len(neighbors[node]) for node in order]
    changes = [i for i in range(6, 10) if degrees[i] != degrees[i - 1]]
    whole = make_whole_graph(pairs, 10)
    if not changes:
        with pytest.raises(InputError, match="cannot cut by degree"):
            degree_cut(whole)
        return
    source, target = degree_cut(whole, "source"), degree_cut(whole, "target")
    assert list_labeled(source) == sorted(order[: changes[0]])
    assert list_labeled(target) == sorted(order[changes[0] :])
    assert sorted(list_edges(source)) == sorted([u, v] for u in neighbors for v in neighbors[u])
    assert whole.ndata["label"].flatten().tolist() == list(range(10))


def test_an_unknown_part_raises():
    with pytest.raises(InputError, match="both, source, target"):
        degree_cut(make_whole_graph([(0, 1)], 2), "train")


def test_the_three_names_are_one_graph(root):
    write_miniatures(root)
    whole = load_dataset("ogbn-arxiv")
    both, source, target = (
        load_dataset(f"arxiv-degree{suffix}") for suffix in ("", "-source", "-target")
    )
    for data in (both, source, target):
        assert (get_family(data.name), data.class_names) == ("arxiv-degree", whole.class_names)
        assert list_edges(data) == list_edges(both)
        assert torch.equal(data.graph.ndata["feat"], whole.graph.ndata["feat"])
    label, ndata = whole.graph.ndata["label"], both.graph.ndata
    low = ndata["test_mask"]
    assert set(source.graph.ndata) == set(target.graph.ndata) == {"feat", "label"}
    assert torch.equal(ndata["label"], label)
    assert torch.equal(source.graph.ndata["label"], label.masked_fill(low, -1))
    assert torch.equal(target.graph.ndata["label"], label.masked_fill(~low, -1))
    assert torch.equal(load_dataset("arxiv-degree").graph.ndata["val_mask"], ndata["val_mask"])
