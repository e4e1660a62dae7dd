"""Users' own backbones, samplers and poolings."""

import copy

import dgl
import pytest
import scipy.sparse
import torch
import torch_geometric.nn
from dgl.nn import GATConv, GraphConv, SGConv
from torch import nn
from torch.testing import assert_close

import subpool_dgl as sp
from tests.graphs import edited, pair, prepared_by_dgl


class OwnGnn(nn.Module):
    def __init__(self, in_features, hidden=12):
        super().__init__()
        self.first, self.second = GraphConv(in_features, hidden), GATConv(hidden, 5, 2)
        self.norm, self.dropout = nn.BatchNorm1d(hidden), nn.Dropout(0.1)

    def forward(self, g, x):
        self.kept_for_plotting = self.norm(self.first(g, x)).relu()
        return self.second(g, self.dropout(self.kept_for_plotting))


class OwnPool(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, matrix, h):
        return torch.cat([h, self.gain * sp.SubgraphPool("max")(matrix, h)], 1)


def own_sampler(graph):
    ends = torch.stack(graph.edges())
    kept = ends[:, torch.rand(ends.shape[1]) < 0.7].numpy()
    shape = (graph.num_nodes(),) * 2
    return sp.PoolingMatrix.from_scipy(scipy.sparse.coo_matrix(([1] * kept.shape[1], kept), shape))


@pytest.mark.parametrize(
    "backbone",
    [OwnGnn, OwnGnn(8), lambda: OwnGnn(8), lambda n, hidden: OwnGnn(n, hidden), GraphConv],
)
def test_modules_and_factories_learn(backbone):
    source, target = pair()
    model = sp.SubgraphClassifier(backbone, own_sampler, OwnPool()).fit(source, epochs=40, lr=0.01)
    assert model.finetune(target, "full", epochs=10).score(target) > 0.8
    assert torch.equal(model.predict_proba(target), model.predict_proba(target))
    assert model.network_.pool.gain != 1


def test_a_module_is_copied_with_its_weights_and_never_changed():
    module, (source, _) = OwnGnn(8), pair()
    before = copy.deepcopy(module.state_dict())
    model = sp.SubgraphClassifier(module)
    assert_close(model.fit(source, epochs=0).network_.backbone.state_dict(), before)
    model.fit(source, epochs=3)
    assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training


def test_cached_layers_never_answer_with_the_sources_features():
    source, target = pair()
    cached = SGConv(8, 6, k=2, cached=True)
    plain = copy.deepcopy(cached)
    plain._cached = False
    cached(prepared_by_dgl(source.graph), source.graph.ndata["feat"].clone().requires_grad_())
    actual_values, expected = (
        sp.SubgraphClassifier(m).fit(source, epochs=3).embed(target) for m in (cached, plain)
    )
    assert torch.equal(actual_values, expected)
    assert cached._cached_h is not None


@pytest.mark.parametrize("directed", [False, True])
def test_own_code_sees_a_prepared_private_graph_without_labels(directed):
    graph = edited(pair()[0].graph.int(), age=torch.ones(300))
    features, seen = graph.ndata["feat"].clone(), []

    def record_graph(g):
        seen.append(
            (
                sorted(zip(*(end.tolist() for end in g.edges()), strict=True)),
                sorted(g.ndata),
                g.idtype,
            )
        )

    class Vandal(nn.Linear):
        def forward(self, g, x):
            record_graph(g)
            g.ndata["age"].zero_()
            g.ndata["h"] = x.zero_()
            return super().forward(x)

    sp.SubgraphClassifier(
        Vandal(8, 4), lambda g: record_graph(g) or sp.KHop()(g), directed=directed
    ).fit(graph, epochs=2)
    record_graph(prepared_by_dgl(graph, directed))
    assert seen[:-1] == [(seen[-1][0], ["age", "feat"], torch.int32)] * 4
    assert torch.equal(graph.ndata["feat"], features) and graph.ndata["age"].all()


def test_last_layer_finetuning_embeds_once():
    calls = []

    class Counting(OwnGnn):
        def forward(self, g, x):
            calls.append(self.training)
            return super().forward(g, x)

    source, target = pair()
    model = sp.SubgraphClassifier(Counting, pooling="attn").fit(source, epochs=1)
    before = copy.deepcopy(model.network_.state_dict())
    calls.clear()
    after = model.finetune(target, epochs=30).network_.state_dict()
    assert calls == [False]
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        "head.weight",
        "head.bias",
    }


def test_accelerated_layers_need_no_cuda_build_of_dgl_and_others_ask_for_one(simulated):
    source, target = pair()
    here, there = (
        sp.SubgraphClassifier(GraphConv, device=device).fit(source, epochs=5)
        for device in ("cpu", simulated.NAME)
    )
    assert_close(there.predict_proba(target), here.predict_proba(target), atol=1e-4, rtol=0)
    assert not sp.nn.left_to_dgl(here.network_.backbone)
    with pytest.raises(sp.InputError, match="CUDA build of DGL"):
        sp.SubgraphClassifier(dgl.nn.TAGConv, device=simulated.NAME).fit(source)


def test_a_pyg_module_is_a_backbone(device):
    source, target = pair()
    model = sp.SubgraphClassifier(lambda n: torch_geometric.nn.GraphSAGE(n, 8, 2), device=device)
    assert model.fit(source, epochs=30, lr=0.02).score(target) > 0.8


class Summing(nn.Linear):
    def forward(self, g, x):
        return super().forward(x).sum(0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": Summing}, "a row for each of 300 nodes"),
        ({"backbone": lambda a, b, c: None}, "wrap it in a lambda"),
        ({"backbone": lambda a: 3}, "must return a module"),
        ({"sampler": lambda g: g}, "must return a 300 x 300 PoolingMatrix"),
        ({"sampler": sp.KHop}, "such as RandomWalk"),
    ],
)
def test_misfits_are_named(settings, message):
    with pytest.raises(sp.InputError, match=message):
        sp.SubgraphClassifier(**settings).fit(pair()[0], epochs=1)
