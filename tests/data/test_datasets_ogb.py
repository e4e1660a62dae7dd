"""OGB's datasets and the Arxiv periods, on synthetic miniatures in OGB's layout."""

import io
import sys

import dgl
import numpy as np
import pytest
import torch

from subpool_dgl.data.datasets import arxiv, is_present, load_dataset
from subpool_dgl.errors import InputError
from tests.data.test_datasets import get_error, list_edges
from tests.miniatures import (
    encode_tables,
    make_arxiv_tables,
    make_ogb_graph,
    make_ogb_splits,
    write_files,
)

EDGES = [[4, 0], [2, 1], [1, 0], [3, 2], [1, 3]]
FEAT = [[node + 0.5, -node] for node in range(5)]
LABELS = [0, 1, 2, 1, 0]
YEARS = [2004, 2005, 2008, 2010, 2018]
SPLITS = {"train": [1, 0], "valid": [2], "test": [4]}


def make_arxiv_files(directory="ogbn_arxiv"):
    classes = [[0, "cs na"], [2, "cs lo"], [1, "cs mm"]]
    return make_arxiv_tables(directory, EDGES, FEAT, LABELS, YEARS, classes, SPLITS)


def make_binary_files(**features):
    graph, labels = io.BytesIO(), io.BytesIO()
    sizes = {"num_nodes_list": [5], "num_edges_list": [5]}
    np.savez(graph, edge_index=np.array(EDGES).T, **sizes, **features)
    np.savez(labels, node_label=np.array([[0], [1], [2], [np.nan], [0]], np.float32))
    return make_ogb_splits("ogbn_papers100M", "time", SPLITS) | {
        "ogbn_papers100M/raw/data.npz": graph.getvalue(),
        "ogbn_papers100M/raw/node-label.npz": labels.getvalue(),
    }


def test_arxiv_prints_nothing_and_writes_no_local_file(root, capfd):
    write_files(root, make_arxiv_files())
    before = sorted(root.rglob("*"))
    for _ in ("parsed", "cached"):
        data = load_dataset("ogbn-arxiv")
        assert (data.name, data.class_names) == ("ogbn-arxiv", ("cs na", "cs mm", "cs lo"))
        assert list_edges(data) == EDGES
        assert {key: (value.dtype, value.tolist()) for key, value in data.graph.ndata.items()} == {
            "feat": (torch.float32, FEAT),
            "label": (torch.int64, LABELS),
            "year": (torch.int64, YEARS),
            "train_mask": (torch.bool, [1, 1, 0, 0, 0]),
            "val_mask": (torch.bool, [0, 0, 1, 0, 0]),
            "test_mask": (torch.bool, [0, 0, 0, 0, 1]),
        }
    assert sorted(root.rglob("*")) == before
    assert capfd.readouterr() == ("", "")
    assert sys.modules["ogb.version"].check_outdated is None


def test_products_has_symmetric_edges(root):
    write_files(root, make_ogb_graph("ogbn_products", EDGES, FEAT, LABELS))
    write_files(root, make_ogb_splits("ogbn_products", "sales_ranking", SPLITS))
    symmetric = EDGES + [edge[::-1] for edge in EDGES]
    assert sorted(list_edges(load_dataset("ogbn-products"))) == sorted(symmetric)


def test_the_binary_layout_with_unlabelled_nodes(root):
    write_files(root, make_binary_files(node_feat=FEAT))
    data = load_dataset("ogbn-papers100M")
    assert (data.name, list_edges(data)) == ("ogbn-papers100m", EDGES)
    assert data.graph.ndata["label"].tolist() == [0, 1, 2, -1, 0]
    assert data.graph.ndata["feat"].dtype == torch.float32


def test_missing_features_are_an_error(root):
    write_files(root, make_arxiv_files() | make_binary_files())
    (root / "ogbn_arxiv/raw/node-feat.csv.gz").unlink()
    for name in ("arxiv-time-1", "arxiv-degree"):
        assert not is_present(name)
        assert "lacks raw/node-feat.csv.gz" in get_error(name)
    assert "no node features" in get_error("ogbn-papers100m")


@pytest.mark.parametrize(
    ("table", "rows", "cause"),
    [
        ("raw/node-feat", FEAT[:4], "feat has 4 rows, for 5 nodes"),
        ("raw/node-label", LABELS[:3], "label has 3 rows, for 5 nodes"),
        ("split/time/test", [5], "test.csv.gz: its node ids"),
    ],
)
def test_inconsistent_tables_raise(root, table, rows, cause):
    write_files(root, make_arxiv_files() | encode_tables("ogbn_arxiv", {table: rows}))
    assert cause in get_error("ogbn-arxiv")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ogbn-mag", "heterogeneous"), ("ogbn-proteins", "multi-label"), ("ogbn-cora", "not a")],
)
def test_an_unsupported_dataset_raises_with_the_reason(root, name, cause):
    message = get_error(name)
    assert f"{name} is {cause}" in message
    assert "ogbn-products, ogbn-arxiv" in message


def test_without_ogb_the_error_says_what_to_install(root, monkeypatch):
    write_files(root, make_arxiv_files())
    monkeypatch.setitem(sys.modules, "ogb", None)
    assert not is_present("arxiv-time-5")
    assert "pip install ogb" in get_error("arxiv-time-5")


@pytest.mark.parametrize(
    ("period", "labels", "expected_edges"),
    [(1, [-1, 1], [[1, 0]]), (2, [-1, -1, 2, 1], EDGES[1:]), (5, [-1, -1, -1, -1, 0], EDGES)],
)
def test_a_period_keeps_older_nodes_unlabeled(root, period, labels, expected_edges):
    write_files(root, make_arxiv_files())
    data = load_dataset(f"arxiv-time-{period}")
    assert (data.name, data.class_names[0]) == (f"arxiv-time-{period}", "cs na")
    assert list_edges(data) == expected_edges
    assert set(data.graph.ndata) == {"feat", "label", "year"}
    assert data.graph.ndata["label"].tolist() == labels
    assert data.graph.ndata["feat"].tolist() == FEAT[: len(labels)]


def test_time_period_renumbers_without_modifying_the_input():
    whole = dgl.graph(([0, 2], [1, 1]), idtype=torch.int32)
    whole.ndata["feat"] = torch.eye(3)
    whole.ndata["label"] = torch.tensor([[7], [8], [9]])
    whole.ndata["year"] = torch.tensor([[2019], [2001], [2007]])
    data = arxiv.time_period(whole, 1)
    assert (data.node_ids.tolist(), list_edges(data)) == (["1", "2"], [[1, 0]])
    assert data.graph.ndata["label"].tolist() == [-1, 9]
    assert whole.ndata["label"].tolist() == [[7], [8], [9]]
    with pytest.raises(InputError, match="from 1 to 5"):
        arxiv.time_period(whole, 0)
