import copy
import pickle

import dgl
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import torch

import subpool_dgl as sp
from tests.graphs import list_rows, random_graph, star


@pytest.fixture
def matrix():
    return sp.KHop(2, "out")(random_graph(60, 90))


def test_from_scipy_sorts_merges_and_adds_the_centre():
    given = scipy.sparse.csr_matrix(([1, 5, 1, 0], [2, 1, 2, 0], [0, 3, 3, 4]), shape=(3, 3))
    assert list_rows(sp.PoolingMatrix.from_scipy(given)) == [[0, 1, 2], [1], [2]]
    assert given.indices.tolist() == [2, 1, 2, 0]


def test_scipy_round_trip_shares_no_memory(matrix):
    exported = matrix.to_scipy()
    assert list_rows(sp.PoolingMatrix.from_scipy(exported)) == list_rows(matrix)
    exported.indices[:] = -1
    assert matrix.indices.min() == 0


def test_dgl_edges_run_from_member_to_centre(matrix):
    members, centers = matrix.to_dgl().edges()
    expected = matrix.to_scipy().tocoo()
    assert np.array_equal(members, expected.col) and np.array_equal(centers, expected.row)
    block = matrix.rows([5, 2]).to_dgl()
    assert (block.num_dst_nodes(), block.num_src_nodes()) == (2, 60)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_pool_alike(matrix, clone, device):
    part, x, pool = (
        matrix.rows([7, 3]).to(device),
        torch.randn(60, 4, device=device),
        sp.SubgraphPool("gcn"),
    )
    expected = pool(part, x)
    assert torch.equal(pool(clone(part), x), expected)
    assert clone(part).indices.device.type == device


def test_rows_takes_masks_and_parts_of_parts(matrix):
    whole = list_rows(matrix)
    assert list_rows(matrix.rows(torch.arange(60) % 30 == 1)) == [whole[1], whole[31]]
    assert list_rows(matrix.rows([9, 4, 4]).rows([2, 0])) == [whole[4], whole[9]]
    assert matrix.rows([]).shape == (0, 60)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([60], "60 is out of range"),
        ([-1], "-1 is out"),
        ([0.5], "integer"),
        ([[0]], "one dimension"),
        (np.ones(3, bool), "mask"),
    ],
)
def test_bad_rows_are_named(matrix, ids, message):
    with pytest.raises(sp.InputError, match=message):
        matrix.rows(ids)


@pytest.mark.parametrize("size", [9, 64, 65, 200])
def test_a_sampled_row_is_uniform(size, each_build):
    torch.manual_seed(0)
    matrix = sp.KHop(2)(star(size - 1))
    part = matrix.rows([5] * 4000, sample=4)
    assert all(row == sorted({*row, 5}) and len(row) in (4, 5) for row in list_rows(part))
    counts = np.delete(np.bincount(part.indices, minlength=size), 5)
    assert scipy.stats.chisquare(counts).pvalue > 0.001
    assert counts.mean() == pytest.approx(4000 * 4 / size, rel=0.02)


def test_sampling_rows_leaves_dgls_generator_alone(matrix):
    drawn = []
    for sample in (None, 2):
        dgl.seed(0)
        matrix.rows([1, 2], sample)
        drawn.append(dgl.random.choice(10**6, 5))
    assert torch.equal(*drawn)


@pytest.mark.parametrize("ids", [[], [59], [7, 3, 3, 40]])
def test_a_compacted_part_has_the_same_members(ids, each_build):
    part = sp.KHop(2)(random_graph(700, 900)).rows(ids)
    compact, nodes = part.compact_columns()
    assert np.array_equal(nodes, np.unique(part.indices))
    assert np.array_equal(nodes[compact.pattern.indices], part.indices)
    assert nodes[compact.centers].tolist() == ids and compact.shape == (len(ids), len(nodes))
