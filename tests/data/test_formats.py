"""Other libraries' graphs, in memory and in files."""

import dgl
import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from subpool_dgl.data.graph_data import as_graph_data, check_feature_keys
from subpool_dgl.data.loading import load
from subpool_dgl.errors import InputError
from tests.data.test_directories import list_links
from tests.data.test_tables_forms import list_id_pairs

EDGE_INDEX = np.array([[0, 1, 3], [1, 2, 0]])
WEIGHTS = np.array([0.5, 2, 3])
FEAT = np.arange(8.0).reshape(4, 2)
LABELS = np.array([1, 0, 2, 1])
MATRIX = scipy.sparse.csr_array((WEIGHTS, tuple(EDGE_INDEX)), (4, 4))


def assert_same(data, weight="weight"):
    graph = data.graph
    edges = zip(*(ids.tolist() for ids in graph.edges()), graph.edata[weight].tolist(), strict=True)
    assert sorted(edges) == [(0, 1, 0.5), (1, 2, 2), (3, 0, 3)]
    assert graph.ndata["feat"].tolist() == FEAT.tolist()
    assert graph.ndata["label"].tolist() == LABELS.tolist()
    assert data.columns is None


def split_csr(name, matrix):
    return {f"{name}_{key}": getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")}


ARRAYS = {
    "a.npz": {
        "edges": EDGE_INDEX.T,
        "node_features": FEAT,
        "node_labels": LABELS,
        "weight": WEIGHTS,
    },
    "b.npz": {"edge_index": EDGE_INDEX, "x": FEAT, "y": LABELS[:, None], "edge_weight": WEIGHTS},
    "c.npz": split_csr("adj", MATRIX)
    | split_csr("attr", scipy.sparse.csr_array(FEAT))
    | {"labels": LABELS, "idx_to_node": np.array({0: "pickled"})},
    "d.npz": {"adj": MATRIX.toarray(), "vectors": FEAT, "labels": np.array(list("bacb"))},
    "e.mat": {"network": MATRIX, "attrb": FEAT.astype("uint16"), "group": np.eye(3)[LABELS]},
    "f.mat": {"edges": EDGE_INDEX.T + 1.0, "X": FEAT, "Label": LABELS, "weights": WEIGHTS},
}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_files(tmp_path, name):
    if name.endswith(".mat"):
        scipy.io.savemat(tmp_path / name, ARRAYS[name])
    else:
        np.savez(tmp_path / name, **ARRAYS[name])
    assert_same(load(tmp_path / name))
    assert_same(load(tmp_path))


def test_masks_may_be_indices_and_unit_weights_are_omitted(tmp_path):
    np.savez(tmp_path / "g.npz", adj=MATRIX.toarray() > 0, idx_train=[3], test_mask=[1, 1, 0, 0])
    graph = load(tmp_path / "g.npz").graph
    assert graph.ndata["train_mask"].tolist() == [False, False, False, True]
    assert graph.ndata["test_mask"].tolist() == [True, True, False, False]
    assert not graph.edata


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"edges": np.array([{}, {}])}, "edges is pickled"),
        ({"links": EDGE_INDEX}, r"no edges \(its keys are links\)"),
        ({"edges": EDGE_INDEX, "x": FEAT[:2]}, "outside 0 to 1"),
        ({"adj": FEAT}, "must be square"),
    ],
)
def test_bad_array_files(tmp_path, arrays, message):
    np.savez(tmp_path / "g.npz", **arrays)
    with pytest.raises(InputError, match=f"g.npz.*{message}"):
        load(tmp_path / "g.npz")


@pytest.mark.parametrize("name", ["g.npz", "g.mat", "g.graphml"])
@pytest.mark.parametrize("content", [b"", b"<html>" * 50])
def test_corrupt_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load(tmp_path / name)


def test_networkx_with_a_vector_is_a_tensor():
    graph = nx.DiGraph()
    graph.add_nodes_from((n, {"x": torch.tensor(FEAT[n]), "y": LABELS[n]}) for n in range(4))
    graph.add_weighted_edges_from(zip(*EDGE_INDEX, WEIGHTS, strict=True))
    assert_same(as_graph_data(graph))


def test_networkx_attributes_and_graphml_are_columns(tmp_path):
    graph = nx.Graph([("b", "a", {"amount": 2.5})])
    graph.nodes["b"].update(age=3, club="red")
    graph.add_node("c", age=5, club="blue")
    nx.write_graphml(graph, tmp_path / "g.graphml")
    for source in (graph, tmp_path / "g.graphml"):
        data = load(source, label_column="club")
        assert list(data.node_ids) == ["b", "a", "c"]
        assert list_id_pairs(data) == [("a", "b"), ("b", "a")]
        assert data.graph.ndata["label"].tolist() == [1, -1, 0]
        assert data.class_names == ("blue", "red")
        np.testing.assert_array_equal(data.columns["age"], [3, np.nan, 5])
        assert data.graph.edata["amount"].tolist() == [2.5, 2.5]


@pytest.mark.parametrize("key", ["edge_weight", "edge_attr"])
def test_pyg_with_numpy_arrays(key):
    pyg = pytest.importorskip("torch_geometric.data")
    weights = WEIGHTS if key == "edge_weight" else WEIGHTS[:, None]
    assert_same(
        as_graph_data(pyg.Data(x=FEAT, edge_index=EDGE_INDEX, y=LABELS, **{key: weights})), key
    )


def test_features_under_another_key_and_one_hot_labels():
    graph = dgl.graph(tuple(map(torch.tensor, EDGE_INDEX)))
    graph.ndata.update(feature=torch.tensor(FEAT), year=torch.arange(4), label=torch.eye(4, 3))
    data = as_graph_data(graph)
    assert data.graph.ndata["feat"].tolist() == FEAT.tolist()
    assert data.graph.ndata["label"].tolist() == [0, 1, 2, -1]
    assert as_graph_data(data) is data
    assert "feat" not in graph.ndata and graph.ndata["label"].shape == (4, 3)
    check_feature_keys(data)
    graph.ndata["embedding"] = torch.ones(4, 5)
    with pytest.raises(InputError, match="any of 'feature', 'embedding'"):
        check_feature_keys(as_graph_data(graph))


def make_heterograph(library):
    users = {"x": torch.tensor(FEAT), "y": torch.tensor(LABELS), "train_mask": torch.arange(4) < 1}
    edges = {("user", "pays", "shop"): ([0, 3], [1, 0]), ("user", "knows", "user"): ([1], [0])}
    if library == "dgl":
        graph = dgl.heterograph(edges)
        graph.nodes["user"].data.update(users)
        graph.nodes["shop"].data["feat"] = torch.ones(2, 1)
        graph.edges["pays"].data["amount"] = torch.tensor([5.0, 6])
        return graph
    graph = pytest.importorskip("torch_geometric.data").HeteroData(user=users)
    graph["shop"].x = torch.ones(2, 1)
    for key, edge_index in edges.items():
        graph[key].edge_index = torch.tensor(edge_index)
    graph["pays"].amount = torch.tensor([5.0, 6])
    return graph


@pytest.mark.parametrize("library", ["dgl", "pyg"])
def test_heterographs(library):
    data = as_graph_data(make_heterograph(library))
    assert list_links(data) == [("user 0", "shop 1"), ("user 1", "user 0"), ("user 3", "shop 0")]
    assert list(data.columns) == ["node kind", "shop.feat[0]", "user.feat[0]", "user.feat[1]"]
    np.testing.assert_array_equal(data.columns["user.feat[1]"], [np.nan, np.nan, 1, 3, 5, 7])
    assert data.graph.ndata["label"].tolist() == [-1, -1, *LABELS]
    assert data.graph.ndata["train_mask"].nonzero().tolist() == [[2]]
    to_shops = data.graph.edges()[1] < 2
    assert data.graph.edata["amount"][to_shops].tolist() == [5, 6]
    assert data.graph.edata["amount"][~to_shops].isnan().all()


def test_one_node_type_keeps_features_and_two_labeled_types_raise():
    graph = dgl.heterograph({("u", "a", "u"): ([0], [1]), ("u", "b", "u"): ([2], [3])})
    graph.ndata["feature"] = torch.tensor(FEAT)
    data = as_graph_data(graph)
    assert (data.columns, data.node_kinds, data.graph.num_edges()) == (None, None, 2)
    assert data.graph.ndata["feat"].tolist() == FEAT.tolist()
    graph = make_heterograph("dgl")
    graph.nodes["shop"].data["label"] = torch.tensor([0, 1])
    with pytest.raises(InputError, match="both shop and user nodes have labels"):
        as_graph_data(graph)
