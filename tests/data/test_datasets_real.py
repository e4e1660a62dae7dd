"""The published files, against the counts of the paper's Table 7."""

import gzip
import hashlib

import dgl
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from subpool_dgl.data.datasets import (
    airport,
    arxiv,
    arxiv_degree,
    citation,
    facebook,
    load_dataset,
    twitch,
)
from subpool_dgl.data.loading import load
from tests.data.test_datasets import forbid_downloads


@pytest.fixture(autouse=True)
def offline(real_data, monkeypatch):
    forbid_downloads(monkeypatch)


def symmetrize_with_loops(graph):
    edges, count = tuple(ids.numpy() for ids in graph.edges()), graph.num_nodes()
    adjacency = scipy.sparse.csr_matrix((np.ones(graph.num_edges()), edges), shape=(count, count))
    return adjacency + adjacency.T + scipy.sparse.identity(count)


@pytest.mark.parametrize(
    ("name", "node_count", "entry_count", "max_degree", "class_count", "width"),
    [
        ("acm", 7_410, 29_456, 108, 6, 7_537),
        ("dblp", 5_578, 20_158, 254, 6, 7_537),
        ("usa", 1_190, 28_388, 239, 4, 32),
        ("europe", 399, 12_385, 203, 4, 32),
        ("brazil", 131, 2_137, 80, 4, 32),
        ("twitch-de", 9_498, 315_774, 4_260, 2, 3_170),
        ("twitch-en", 7_126, 77_774, 721, 2, 3_170),
        ("twitch-es", 4_648, 123_412, 1_023, 2, 3_170),
        ("twitch-fr", 6_549, 231_881, 2_041, 2, 3_170),  # Table 7 counts two repeated rows.
        ("twitch-pt", 1_912, 64_510, 768, 2, 3_170),
        ("twitch-ru", 4_385, 78_993, 1_230, 2, 3_170),
    ],
)
def test_table_7(name, node_count, entry_count, max_degree, class_count, width):
    graph = load_dataset(name).graph
    adjacency = symmetrize_with_loops(graph)
    assert (adjacency.nnz, adjacency.getnnz(axis=1).max()) == (entry_count, max_degree)
    assert set(graph.ndata) == {"feat", "label"}
    feat, label = graph.ndata["feat"], graph.ndata["label"]
    assert feat.shape == (node_count, width)
    assert (feat.dtype, label.dtype) == (torch.float32, torch.int64)
    assert label.unique().tolist() == list(range(class_count))


@pytest.mark.parametrize(("name", "ones"), [("acm", 56_656), ("dblp", 50_554)])
def test_bags_of_words_agree_with_a_general_reader(real_data, name, ones):
    feat = load_dataset(name).graph.ndata["feat"]
    docs = next((real_data / "citation" / name).glob("*_docs.txt*"))
    assert feat.sum() == ones
    assert np.array_equal(feat[:50].numpy(), np.loadtxt(docs, delimiter=",", max_rows=50))


def test_facebook():
    caltech, brown = load_dataset("facebook-caltech36"), load_dataset("facebook-brown11")
    assert (caltech.graph.num_edges(), caltech.columns.shape) == (33_312, (769, 6))
    assert (brown.graph.ndata["label"] == -1).float().mean() == pytest.approx(0.11, abs=0.005)


def test_the_checksums_are_those_of_the_files(real_data):
    def hash_matches(directory, pattern):
        paths = (real_data / directory).glob(pattern)
        return {hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}

    for name, checksums in airport.CHECKSUMS.items():
        assert hash_matches("airports", f"*{name}*") == set(checksums)
    for language, checksums in twitch.CHECKSUMS.items():
        assert hash_matches(f"twitch/{language}", "musae_*") == set(checksums)
    for school, checksum in facebook.CHECKSUMS.items():
        assert checksum is None or hash_matches("facebook100", f"{school}.mat") == {checksum}
    for name, checksums in citation.CHECKSUMS.items():
        for part, checksum in zip(("docs", "edgelist", "labels"), checksums, strict=True):
            path = next((real_data / "citation" / name).glob(f"*_{part}.txt*"))
            digest = hashlib.sha256()
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
            assert digest.hexdigest() == checksum


@pytest.fixture(scope="module")
def whole(real_data):
    def read_table(name):
        path = real_data / "ogbn_arxiv" / "raw" / f"{name}.csv.gz"
        return torch.from_numpy(np.loadtxt(path, np.int64, delimiter=",", ndmin=2))

    whole = dgl.graph(tuple(read_table("edge").T), num_nodes=169_343)
    whole.ndata["label"], whole.ndata["year"] = read_table("node-label"), read_table("node_year")
    whole.ndata["feat"] = torch.zeros(169_343, 1)
    return whole


def test_arxiv_periods(whole):
    graphs = [arxiv.time_period(whole, period).graph for period in range(1, 6)]
    assert [g.num_nodes() for g in graphs] == [4_980, 12_974, 41_125, 90_941, 169_343]
    assert [g.num_edges() for g in graphs] == [6_103, 21_090, 102_316, 374_839, 1_166_243]
    # Table 7 adds a loop to each node that has an edge.
    entries = [g.num_edges() + len(torch.cat(g.edges()).unique()) for g in graphs]
    assert entries == [10_086, 32_215, 140_526, 462_438, 1_335_586]
    labelled = [int((g.ndata["label"] >= 0).sum()) for g in graphs]
    assert labelled[1:] == [7_994, 28_151, 49_816, 78_402]


def test_arxiv_degree(whole):
    graph = arxiv_degree.degree_cut(whole).graph
    assert graph.num_edges() + graph.num_nodes() == 2_484_941
    adjacency = symmetrize_with_loops(whole)
    assert np.array_equal(symmetrize_with_loops(graph).indices, adjacency.indices)
    degree = torch.from_numpy(adjacency.getnnz(axis=1))
    train, val, test = (graph.ndata[f"{part}_mask"] for part in ("train", "val", "test"))
    assert (degree.max(), test.sum()) == (13_162, 66_868)
    assert degree[test].max() < degree[~test].min()
    assert (train.int() + val + test).bincount().tolist() == [16_934, 169_343 - 16_934]
    assert val.sum() == 16_934
    # The validation block is drawn from the whole source, not from one end of it.
    assert degree[val].median() == degree[train].median()


def test_acdne_keeps_word_counts_and_each_nodes_first_class(real_data):
    graph = load_dataset("dblpv7").graph
    matrices = scipy.io.loadmat(real_data / "acdne/dblpv7.mat", spmatrix=False)
    assert np.array_equal(graph.ndata["feat"], matrices["attrb"])
    assert graph.ndata["label"].tolist() == [row.tolist().index(1) for row in matrices["group"]]
    assert matrices["network"].toarray()[tuple(ids.numpy() for ids in graph.edges())].all()


@pytest.mark.parametrize("part", ["source", "target"])
def test_tolokers_is_the_pair_of_tables(real_data, part):
    dataset, tables = load_dataset(f"tolokers-{part}"), load(real_data / "pairs/tolokers" / part)
    assert list(dataset.node_ids) == list(tables.node_ids)
    assert list(dataset.columns) == list(tables.columns)
    np.testing.assert_allclose(dataset.columns, tables.columns)
    assert torch.equal(dataset.graph.ndata["label"], tables.graph.ndata["label"])
    assert not (symmetrize_with_loops(dataset.graph) != symmetrize_with_loops(tables.graph)).nnz
