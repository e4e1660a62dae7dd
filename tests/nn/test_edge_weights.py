"""Weights and other values on edges: in walks, in messages and in blocks."""

import pickle

import dgl
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import torch
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.nn import MessageGraph
from subpool_dgl.nn.backbones import BACKBONES
from tests.graphs import build_graph, list_rows, random_graph
from tests.nn.test_pooling import output_and_gradients


def weighted(triples, nodes):
    graph = build_graph([triple[:2] for triple in triples], nodes)
    graph.edata["w"] = torch.tensor([float(triple[2]) for triple in triples])
    return graph


def add_amounts(graph):
    graph.edata["w"] = torch.randn(graph.num_edges(), generator=torch.manual_seed(0)).exp()
    return graph


def dense(graph, values):
    senders, receivers = graph.edges()
    out = torch.zeros(graph.num_nodes(), graph.num_nodes(), dtype=values.dtype)
    return out.index_put_((senders, receivers), values, accumulate=True)


@pytest.mark.parametrize("direction", ["both", "in", "out"])
def test_weighted_walks_match_dgl_in_distribution(direction):
    copies, nodes = 6000, 6
    triples = [(0, 1, 1), (0, 1, 5), (0, 2, 2), (1, 1, 1), (1, 3, 4), (3, 1, 9), (2, 3, 0.1)]
    one = weighted([*triples, (3, 4, 3), (3, 0, 1), (2, 5, 0), (5, 4, 0)], nodes)
    many = dgl.batch([one] * copies)
    visits = sp.RandomWalk(3, 1, direction, False, 0, weight="w")(many).to_scipy().tocoo()
    actual_values = np.zeros((nodes, nodes))
    np.add.at(actual_values, (visits.row % nodes, visits.col % nodes), 1 / copies)

    sums = dense(one, one.edata["w"])
    sums = {"out": sums, "in": sums.T, "both": sums.maximum(sums.T)}[direction]
    oracle = dgl.from_scipy(scipy.sparse.coo_matrix(sums.numpy()), eweight_name="w")
    dgl.seed(0)
    starts = torch.arange(nodes).repeat_interleave(copies)
    traces = dgl.sampling.random_walk(oracle, starts, length=3, prob="w")[0]
    reference_values = (
        (traces.view(nodes, copies, -1, 1) == torch.arange(nodes)).any(2).double().mean(1)
    )
    assert np.array_equal(actual_values == 0, reference_values == 0)
    assert np.abs(actual_values - reference_values.numpy()).max() < 4.5 * np.sqrt(2 * 0.25 / copies)


@pytest.mark.parametrize("seed", range(4))
def test_a_step_is_in_proportion_and_never_takes_no_weight(seed):
    random = np.random.default_rng(seed)
    weights = (0.2 + random.random(40) ** 4 * 9) * (random.random(40) < 0.8)
    starts, ends = np.divmod(np.arange(8000 * 40), 40)
    matrix = scipy.sparse.coo_matrix((weights[ends], (starts + 40, ends)), (8040, 8040))
    graph = dgl.from_scipy(matrix, eweight_name="w")
    for given, name in ((matrix, True), (graph, "w")):
        steps = sp.RandomWalk(1, 1, "out", False, seed, weight=name)(given)
        counts = np.bincount(steps.indices)[:40] - 1
        assert not counts[weights == 0].any()
        expected = 8000 * weights[weights > 0] / weights.sum()
        assert scipy.stats.chisquare(counts[weights > 0], expected).pvalue > 0.001


def test_equal_weights_walk_as_none_do(each_build):
    graph = dgl.to_simple(random_graph(300, 2000, skew=2))
    graph.edata["w"] = torch.full((graph.num_edges(), 1), 7)
    for directed in (False, True):
        messages = MessageGraph(graph, directed)
        for direction in ("both", "in", "out"):
            plain, by_weight = (
                sp.RandomWalk(3, 4, direction, seed=1, weight=w) for w in (None, "w")
            )
            assert list_rows(by_weight(graph)) == list_rows(plain(graph))
            assert list_rows(messages.sample_matrix(by_weight, graph)) == list_rows(
                plain(messages.to_dgl())
            )


def test_a_seeds_weighted_walks_never_change(each_build, set_threads):
    ring = weighted([(i, (i + s) % 9, 0.1 * (i + s * s)) for i in range(9) for s in (1, 3)], 9)
    sampler = sp.RandomWalk(2, 1, symmetric=False, seed=7, weight="w")
    stored = "06 147 28 36 147 567 036 127 258"  # saved models sample again when they predict
    assert " ".join("".join(map(str, row)) for row in list_rows(sampler(ring))) == stored
    graph, found = add_amounts(random_graph(6000, 40_000, skew=2)), []
    for threads in (1, 8):
        set_threads(threads)
        found.append(sampler(graph).indices)
    assert torch.equal(*found)


def test_a_pickle_from_before_weights_opens():
    old = sp.RandomWalk(2, 3, seed=1)
    del vars(old)["weight"]
    assert b"weight" not in pickle.dumps(old)
    assert pickle.loads(pickle.dumps(old)) == sp.RandomWalk(2, 3, seed=1)


@pytest.mark.parametrize(
    ("graph", "name", "message"),
    [
        (weighted([(0, 1, 1), (1, 0, -2)], 2), "w", "-2 on edge 1.*as an edge feature"),
        (weighted([(0, 1, "nan")], 2), "w", "blank on edge 0.*as an edge feature"),
        (weighted([(0, 1, "inf")], 2), "w", "inf on edge 0"),
        (weighted([(0, 1, 1)], 2), "amount", "'amount' is not among the edges' data: w"),
        (weighted([(0, 1, 1)], 2), [1.0], "must be a key of edata"),
        (-scipy.sparse.identity(2), True, "-1 on edge 0"),
        (scipy.sparse.identity(2), "w", "True names its values"),
        ([[0], [1]], "w", "an edge index has no weights"),
    ],
)
def test_bad_weights_are_named(graph, name, message):
    with pytest.raises(sp.InputError, match=message):
        sp.RandomWalk(weight=name)(graph, 2)
    with pytest.raises(sp.InputError, match=message):
        MessageGraph(graph, num_nodes=2, edge_weight=name)


def test_how_links_and_loops_are_weighed():
    graph = weighted([(0, 1, 1), (0, 1, 3), (1, 0, 2), (1, 2, 8), (2, 2, 5)], 4)
    for directed, expected in {
        False: [[4, 4, 0, 0], [4, 6, 8, 0], [0, 8, 5, 0], [0, 0, 0, 29 / 5]],
        True: [[2, 4, 0, 0], [2, 4, 8, 0], [0, 0, 5, 0], [0, 0, 0, 19 / 4]],
    }.items():
        prepared = MessageGraph(graph, directed, edge_weight="w").to_dgl()
        assert_close(dense(prepared, prepared.edata["w"]), torch.tensor(expected))
    assert MessageGraph(weighted([], 2), edge_weight="w").edge_weights.tolist() == [1, 1]


def test_all_edata_is_carried_whole_and_in_blocks():
    graph = weighted([(0, 1, 1), (0, 1, 3), (1, 0, -2), (1, 2, 8)], 3)
    graph.edata["pair"] = graph.edata["w"][:, None].double() * torch.tensor([1, 10])
    graph.edata["count"] = torch.full((4,), 200, dtype=torch.uint8)
    messages = MessageGraph(graph).attach_edata(graph)
    prepared = messages.to_dgl()
    assert dense(prepared, prepared.edata["w"]).tolist() == [[-2, 4, 0], [-2, 6, 8], [0, 8, 8]]
    assert torch.equal(prepared.edata["pair"][:, 1], 10 * prepared.edata["w"])
    assert prepared.edata["count"].tolist() == [0, 200, 400, 0, 200, 200, 0]
    prepared.edata["w"].zero_()
    assert messages.select_block(np.array([2, 0])).compact_columns()[0].copy_edata()[
        "w"
    ].tolist() == [
        8,
        8,
        -2,
        -2,
    ]
    assert messages.edge_weights is None


@pytest.mark.parametrize("name", ["gcn", "sage", "sgc"])
@pytest.mark.parametrize("directed", [False, True])
def test_backbones_aggregate_as_dgl_does_with_edge_weight(name, directed, device):
    messages = MessageGraph(add_amounts(random_graph(200, 300, skew=2)), directed, edge_weight="w")
    module, x = BACKBONES[name](5, hidden=8).double(), torch.randn(200, 5).double()
    graph, ids = messages.to_dgl(), np.array([9, 3, 150])
    oracle = module(graph, x, edge_weight=graph.edata["w"].double())
    expected = output_and_gradients(oracle[ids], [*module.parameters()])
    module.to(device)
    for out in (
        module(messages, x.to(device))[ids],
        module(messages.build_blocks(ids, 2), x.to(device)),
    ):
        assert_close(
            output_and_gradients(out, [*module.parameters()]), expected, rtol=1e-5, atol=1e-6
        )


@pytest.mark.parametrize("kind", ["gcn", "mean", "sgc"])
def test_sampled_blocks_have_no_bias_and_units_can_be_left_out(kind):
    graph = add_amounts(random_graph(20, 90))
    messages, x = MessageGraph(graph, edge_weight="w"), torch.eye(20)
    sampled = messages.select_block(np.tile(np.arange(20), 3000), fanout=3).get_normalized(kind)(x)
    assert_close(
        sampled.view(3000, 20, 20).mean(0), messages.get_normalized(kind)(x), rtol=0.2, atol=0
    )
    graph.edata["w"] *= 100
    both = messages, MessageGraph(graph, edge_weight="w")
    assert_close(*(each.normalize_weights().get_normalized(kind)(x) for each in both))
