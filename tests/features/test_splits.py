import dgl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import subpool_dgl as sp
from subpool_dgl.data.graph_data import MASK_KEYS, GraphData
from subpool_dgl.features.splits import Split


def make_labeled_graph(labels):
    graph = dgl.graph(([], []), num_nodes=len(labels))
    graph.ndata["label"] = torch.tensor(labels)
    return graph


def count_by_mask(graph, class_count):
    return [
        graph.ndata["label"][graph.ndata[mask]].bincount(minlength=class_count).tolist()
        for mask in MASK_KEYS
    ]


@given(
    st.lists(st.integers(-1, 3), max_size=80),
    st.floats(0.001, 0.6),
    st.floats(0.001, 0.4),
    st.integers(0, 9),
)
def test_masks_partition_labels_and_keep_rare_classes(labels, train, val, seed):
    graph = make_labeled_graph([0, *labels])
    result = sp.split(graph, train=train, val=val, seed=seed)
    assert torch.equal(
        sum(result.ndata[mask].int() for mask in MASK_KEYS), (graph.ndata["label"] >= 0).int()
    )
    for in_train, in_val, in_test in zip(*count_by_mask(result, 4), strict=True):
        size = in_train + in_val + in_test
        assert in_train >= min(size, 1) and in_val >= (size >= 2)
        assert abs(in_train - train * size) <= 1 and abs(in_val - val * size) <= 1
    assert list(graph.ndata) == ["label"]


def test_round_down_can_omit_class():
    result = sp.split(make_labeled_graph([0] * 100 + [1] * 3), train=0.29, val=0.1, round_down=True)
    assert count_by_mask(result, 2) == [[29, 0], [10, 0], [61, 3]]


def test_validation_mask_depends_on_seed_but_not_train_fraction():
    graph = make_labeled_graph([0, 1] * 100)
    few, many, other = (
        sp.split(graph, 0.1, 0.1),
        sp.split(graph, 0.5, 0.1),
        sp.split(graph, 0.1, 0.1, seed=1),
    )
    assert torch.equal(few.ndata["val_mask"], many.ndata["val_mask"])
    assert not torch.equal(few.ndata["val_mask"], other.ndata["val_mask"])


def test_split_returns_input_type():
    data = GraphData(make_labeled_graph([0, 1] * 5), class_names=("a", "b"))
    assert sp.split(data).class_names == ("a", "b")
    pyg = Data(
        edge_index=torch.zeros(2, 0).long(), y=data.graph.ndata["label"][:, None], num_nodes=10
    )
    assert torch.equal(sp.split(pyg).test_mask, sp.split(data).graph.ndata["test_mask"])
    assert "test_mask" not in pyg


def test_folds_hold_out_each_label_once():
    labels = [0] * 20 + [1] * 5 + [-1] * 3
    folds = Split.create_folds(GraphData(make_labeled_graph(labels)), 5, 0)
    held = torch.stack([fold.test.ids.bincount(minlength=28) for fold in folds])
    assert held.sum(0).tolist() == [1] * 25 + [0] * 3
    assert held[:, 20:25].sum(1).tolist() == [1] * 5


@pytest.mark.parametrize(
    ("labels", "fractions", "message"),
    [
        ([0, 1], (0.8, 0.3), "add up to"),
        ([0, 1], (60, 20), "train must be"),
        ([-1], (0.5, 0.1), "no labels"),
        ([0.5], (0.5, 0.1), "whole numbers"),
        ([-2], (0.5, 0.1), "not -2"),
        ([[1, 1]], (0.5, 0.1), "several labels on a node"),
    ],
)
def test_invalid_input_raises(labels, fractions, message):
    with pytest.raises(sp.InputError, match=message):
        sp.split(make_labeled_graph(labels), *fractions)
