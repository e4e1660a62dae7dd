import dataclasses
import multiprocessing
import pickle
import signal

import dgl
import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import subpool_dgl as sp
from subpool_dgl import sampling
from tests.graphs import (
    build_graph,
    list_rows,
    random_graph,
    small_graphs,
    star,
    steps,
    within_hops,
)

DIRECTIONS = ["both", "in", "out"]
SAMPLERS = [sp.KHop(2), sp.KHop(2, max_neighbors=5, seed=1), sp.RandomWalk(3, 7, seed=1)]


@given(small_graphs(), st.integers(0, 5), st.sampled_from(DIRECTIONS))
def test_khop_equals_scipy(graph, k, direction):
    assert list_rows(sp.KHop(k, direction)(graph)) == list_rows(within_hops(graph, k, direction))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("nodes", "edges", "k"), [(5000, 9000, 2), (3000, 4000, 3), (300_000, 9000, 2)]
)
def test_khop_equals_scipy_with_hubs_and_many_chunks(each_build, direction, nodes, edges, k):
    graph = random_graph(nodes, edges, skew=5)
    matrix, expected = sp.KHop(k, direction)(graph), within_hops(graph, k, direction)
    assert np.array_equal(matrix.indptr, expected.indptr)
    assert np.array_equal(matrix.indices, expected.indices)
    assert (matrix.indptr.dtype, matrix.indices.dtype) == (torch.int64, torch.int32)


def test_many_hops_reach_each_node_of_a_chain_once():
    chain = build_graph([(i, i + 1) for i in range(99)], 100)
    assert list_rows(sp.KHop(40, "out")(chain)) == [
        list(range(i, min(i + 41, 100))) for i in range(100)
    ]


@given(small_graphs(), st.integers(0, 6))
def test_max_neighbors_keeps_the_center_and_a_subset(graph, limit):
    sampled = list_rows(sp.KHop(2, max_neighbors=limit, seed=0)(graph))
    for center, (row, full) in enumerate(
        zip(sampled, list_rows(within_hops(graph, 2)), strict=True)
    ):
        assert row == sorted({*row, center} & set(full))
        assert len(row) == min(limit + 1, len(full))


def test_max_neighbors_is_uniform():
    counts = sum(
        sp.KHop(2, max_neighbors=4, seed=s)(star(19)).to_scipy().toarray() for s in range(500)
    )
    assert scipy.stats.chisquare(counts[~np.eye(20, dtype=bool)]).pvalue > 0.001


@given(small_graphs(), st.integers(0, 4), st.integers(0, 200), st.sampled_from(DIRECTIONS))
def test_walks_stay_within_k_hops_and_symmetrize(graph, length, walks, direction):
    directed = sp.RandomWalk(length, walks, direction, symmetric=False, seed=3)(graph)
    reach = list_rows(within_hops(graph, length, direction))
    for center, row in enumerate(list_rows(directed)):
        assert row == sorted({*row, center} & set(reach[center]))
    union = directed.to_scipy() + directed.to_scipy().T
    union.sort_indices()
    assert list_rows(sp.RandomWalk(length, walks, direction, seed=3)(graph)) == list_rows(union)


@pytest.mark.parametrize(("nodes", "walks"), [(3000, 6), (40_000, 6), (1030, 40), (1024, 300)])
def test_large_graphs_symmetrize_as_scipy_does(nodes, walks, each_build):
    graph = random_graph(nodes, 2 * nodes, skew=3)
    directed = sp.RandomWalk(3, walks, symmetric=False, seed=0)(graph).to_scipy()
    actual, union = sp.RandomWalk(3, walks, seed=0)(graph), directed + directed.T
    assert np.array_equal(actual.indptr, union.indptr)
    assert np.array_equal(actual.indices, union.sorted_indices().indices)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_walks_match_dgl_in_distribution(direction):
    # Many copies of one graph with a loop, a parallel edge, a source and a dead end.
    copies, nodes, walks = 4000, 7, 2
    one = build_graph(
        [(0, 1), (0, 1), (0, 2), (1, 1), (1, 3), (2, 3), (3, 4), (3, 0), (5, 2), (2, 6)], nodes
    )
    offsets = torch.arange(copies)[:, None] * nodes
    many = dgl.graph(tuple((ids + offsets).flatten() for ids in one.edges()))
    visits = sp.RandomWalk(3, walks, direction, symmetric=False, seed=0)(many).to_scipy().tocoo()
    actual = np.zeros((nodes, nodes))
    np.add.at(actual, (visits.row % nodes, visits.col % nodes), 1 / copies)

    dgl.seed(0)
    starts = torch.arange(nodes).repeat_interleave(copies * walks)
    traces = dgl.sampling.random_walk(dgl.from_scipy(steps(one, direction)), starts, length=3)[0]
    expected = (
        (traces.view(nodes, copies, -1, 1) == torch.arange(nodes)).any(2).double().mean(1).numpy()
    )
    assert np.array_equal(actual == 0, expected == 0)
    assert np.abs(actual - expected).max() < 4.5 * np.sqrt(2 * 0.25 / copies)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_same_seed_same_matrix(sampler, set_threads, device):
    graph = random_graph(6000, 40_000, skew=2)
    set_threads(1)
    expected = sampler(graph)
    set_threads(8)
    index = torch.stack(graph.edges())[:, torch.randperm(graph.num_edges())]
    forms = [
        sampler(graph.int()),
        sampler(steps(graph, "out")),
        sampler(index.to(device), num_nodes=6000).to("cpu"),
        sampler(np.tile(index.numpy().astype(np.uint16), 2), num_nodes=6000),
    ]
    for matrix in forms:
        assert torch.equal(matrix.indptr, expected.indptr)
        assert torch.equal(matrix.indices, expected.indices)


def test_a_seeds_walks_never_change(each_build):
    # Saved models sample again when they predict, so this matrix is part of their format.
    ring = build_graph([(i, (i + step) % 9) for i in range(9) for step in (1, 3)], 9)
    for sampler, rows in [
        (sp.RandomWalk(2, 1, symmetric=False, seed=7), "03 147 28 36 14 567 036 367 258"),
        (sp.KHop(2, max_neighbors=1, seed=7), "02 17 27 37 14 45 36 57 38"),
    ]:
        assert list_rows(sampler(ring)) == [list(map(int, row)) for row in rows.split()]


@pytest.mark.parametrize(
    "sampler",
    [
        sp.RandomWalk(3, 20, "out", seed=1),
        sp.RandomWalk(2, 150, "out", symmetric=False, seed=1),
        sp.KHop(2, "out", max_neighbors=5, seed=1),
    ],
)
def test_the_large_graph_path_gives_a_component_the_same_rows(sampler):
    component = steps(random_graph(300, 700, skew=2), "out")
    rest = scipy.sparse.coo_matrix(np.ones((1030, 1030), bool))
    full = sampler(scipy.sparse.block_diag([component, rest]))
    assert list_rows(full)[:300] == list_rows(sampler(component))


@given(small_graphs(), st.sampled_from(DIRECTIONS), st.sampled_from(DIRECTIONS))
def test_the_sorted_edge_fast_path_matches_the_general_one(graph, listed, direction):
    edges, nodes = np.stack(steps(graph, listed).sorted_indices().nonzero()), graph.num_nodes()
    sampler = sp.RandomWalk(2, 3, direction, seed=0)
    assert list_rows(sampler(edges, nodes)) == list_rows(sampler(np.tile(edges, 2), nodes))


def test_no_seed_follows_torchs_generator():
    graph, matrices = random_graph(200, 900), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        matrices.append(list_rows(sp.RandomWalk(2, 2)(graph)))
    assert matrices[0] == matrices[1] != matrices[2]


@pytest.mark.parametrize(
    "sampler", [sp.KHop(3, "out"), sp.RandomWalk(direction="out", symmetric=False)]
)
@pytest.mark.parametrize(
    ("edges", "nodes", "expected"),
    [
        ([(0, 2)], 3, [[0, 2], [1], [2]]),
        ([(0, 1)], 4, [[0, 1], [1], [2], [3]]),
        ([], 2, [[0], [1]]),
        ([], 0, []),
    ],
    ids=["isolated node and final sink", "highest ids in no edge", "no edges", "no nodes"],
)
def test_isolated_nodes_pool_only_themselves(sampler, edges, nodes, expected):
    matrix = sampler(build_graph(edges, nodes))
    assert (list_rows(matrix), matrix.shape) == (expected, (nodes, nodes))


@pytest.mark.parametrize("sampler", SAMPLERS[::2])
@pytest.mark.parametrize(
    ("graph", "nodes", "message"),
    [
        (torch.tensor([[0], [3]]), 3, "node id 3 is out of range for 3 nodes"),
        (torch.tensor([[2**32], [0]]), 3, "node id 4294967296 is out of range"),
        (torch.tensor([[-1], [0]], dtype=torch.int32), 3, "node id -1 is negative"),
        (torch.zeros(3, 2, dtype=torch.int64), 3, "shape 2 x E"),
        (torch.zeros(2, 2), 3, "integer dtype, not float32"),
        ([[0, 1], [1]], 3, "regular shape"),
        (torch.tensor([[0], [1]]), None, "needs num_nodes"),
        (torch.tensor([[0], [1]]), 2**31, "num_nodes must be"),
        (scipy.sparse.csr_matrix((2, 3)), None, "must be square"),
        (star(2), 7, "the graph has 3 nodes"),
        (7, None, "not int"),
    ],
)
def test_an_invalid_graph_raises(sampler, graph, nodes, message):
    with pytest.raises(sp.InputError, match=message):
        sampler(graph, num_nodes=nodes)


@pytest.mark.parametrize(
    ("sampler_class", "settings"),
    [
        (sp.KHop, {"k": -1}),
        (sp.KHop, {"k": 1.5}),
        (sp.KHop, {"k": 10**9}),
        (sp.KHop, {"direction": "up"}),
        (sp.KHop, {"max_neighbors": -2}),
        (sp.RandomWalk, {"walks": 10**6, "length": 100}),
        (sp.RandomWalk, {"seed": -1}),
        (sp.RandomWalk, {"max_bytes": "1GB"}),
    ],
)
def test_the_error_names_an_invalid_setting(sampler_class, settings):
    with pytest.raises(sp.InputError, match=next(iter(settings))):
        sampler_class(**settings)


def test_samplers_are_frozen_values():
    sampler = sp.RandomWalk(seed=1)
    assert pickle.loads(pickle.dumps(sampler)) == sampler
    with pytest.raises(dataclasses.FrozenInstanceError):
        sampler.length = 5


def test_a_huge_star_raises_with_size_and_hint():
    with pytest.raises(
        sp.TooLargeError, match=r"2,500,100,001 entries.*10\.0 GB.*max_neighbors.*RandomWalk"
    ):
        sp.KHop(2, max_bytes=10**8)(star(50_000))
    assert sp.KHop(2, max_neighbors=9, max_bytes=10**8)(star(5000)).nnz == 10 * 5001


@pytest.mark.parametrize("sampler", [*SAMPLERS, sp.RandomWalk(3, 30, seed=1)])
@pytest.mark.parametrize("nodes", [3000, 33_000])
def test_max_bytes_is_exact(sampler, nodes):
    graph = random_graph(nodes, 9000, skew=3)
    matrix = sampler(graph)
    size = matrix.indptr.nbytes + matrix.indices.nbytes
    assert sampler(graph, max_bytes=size).nnz == matrix.nnz
    for limit in (size - 1, 0):
        with pytest.raises(MemoryError):
            sampler(graph, max_bytes=limit)


def test_the_default_limit_follows_available_memory(monkeypatch):
    monkeypatch.setattr(sampling, "get_available_bytes", lambda: 30 * 10**6)
    with pytest.raises(sp.TooLargeError, match=r"limit of 10\.0 MB"):
        sp.KHop(2)(star(3000))


def test_a_graph_modified_in_place_is_resampled():
    graph, sampler = build_graph([(0, 1)], 3), sp.KHop(1)
    sampler(graph)
    graph.add_edges(1, 2)
    assert list_rows(sampler(graph)) == [[0, 1], [0, 1, 2], [1, 2]]


def test_sampling_finishes_in_forked_children():
    graph, sampler = random_graph(5000, 20_000), sp.RandomWalk(seed=0)
    expected = sampler(graph).nnz
    loader = torch.utils.data.DataLoader(
        [0],
        collate_fn=lambda _: sampler(graph),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert [matrix.nnz for matrix in loader] == [expected]

    # Unlike a DataLoader's worker, a plain child keeps the parent's thread count.
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(sampler(graph).nnz), daemon=True).start()
    assert results.get(timeout=60) == expected


def test_ctrl_c_stops_a_call_that_would_take_hours():
    graph = random_graph(1_000_000, 2_000_000)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            sp.RandomWalk(1, 10**7)(graph)
    finally:
        signal.signal(signal.SIGALRM, before)
