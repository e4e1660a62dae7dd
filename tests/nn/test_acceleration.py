"""Accelerated layers against the same layers as DGL runs them."""

import copy
import inspect
import pickle
from itertools import product

import dgl
import pytest
import torch
from dgl.nn import APPNPConv, GATConv, GATv2Conv, GINConv, GraphConv, SAGEConv, SGConv
from torch import nn
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.nn import accelerate, constant, left_to_dgl
from tests.graphs import build_graph, random_graph
from tests.nn.test_pooling import output_and_gradients

LONELY = {"allow_zero_in_degree": True}


@pytest.fixture(autouse=True)
def in_float64():
    """For exact comparisons. Also, AddressSanitizer refuses how DGL's float32 kernels allocate."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def combine_options(kind, **choices):
    every = product(*(c if isinstance(c, list) else [c] for c in choices.values()))
    return [(kind, dict(zip(choices, chosen, strict=True))) for chosen in every]


def create_gin(in_feats, **options):
    return GINConv(nn.Linear(in_feats, 4), init_eps=0.3, **options)


def create_appnp(in_feats, **options):
    return APPNPConv(alpha=0.2, **options)


ATTENTION = {"out_feats": 3, "residual": [False, True], "bias": [False, True], **LONELY}
LAYERS = [
    *combine_options(GraphConv, out_feats=[4, 9], norm=["both", "right", "left", "none"], **LONELY),
    *combine_options(
        GraphConv, out_feats=6, weight=False, bias=False, activation=nn.ELU(), **LONELY
    ),
    *combine_options(
        SAGEConv, out_feats=4, aggregator_type=["mean", "gcn", "pool"], bias=[False, True]
    ),
    *combine_options(
        SAGEConv,
        out_feats=9,
        aggregator_type=["mean", "gcn", "pool"],
        feat_drop=0.3,
        norm=nn.functional.normalize,
        activation=torch.tanh,
    ),
    *combine_options(GATConv, num_heads=[2, 4], **ATTENTION),
    *combine_options(GATv2Conv, num_heads=[2, 4], share_weights=[False, True], **ATTENTION),
    *(
        case
        for kind in (GATConv, GATv2Conv)
        for case in combine_options(
            kind,
            out_feats=20,
            num_heads=1,
            feat_drop=0.2,
            attn_drop=[0, 0.4],
            negative_slope=[0.5, -0.3],
            activation=torch.relu_,
            bias=False,
            **LONELY,
        )
    ),
    *combine_options(
        create_gin, aggregator_type=["sum", "mean", "max"], learn_eps=True, activation=nn.ELU()
    ),
    *combine_options(
        SGConv, out_feats=4, k=[0, 2], norm=[None, torch.tanh], cached=[False, True], **LONELY
    ),
    *combine_options(create_appnp, k=3, edge_drop=[0, 0.3]),
]


def assert_like_dgl(layer, graph, inputs, device="cpu", **options):
    """`inputs` has `feat`, or `feat` and `targets`, and any other tensors that the layer takes."""
    fast, found = accelerate(copy.deepcopy(layer).to(device)), []
    for module, where in ((fast, device), (layer, "cpu")):
        given = {name: values.to(where) for name, values in inputs.items()}
        if "targets" in given:
            given["feat"] = given["feat"], given.pop("targets")
        torch.manual_seed(0)
        out = module(graph, **given, **options)
        out = torch.cat([part.flatten() for part in out]) if isinstance(out, tuple) else out
        wanted = [t for t in (*inputs.values(), *module.parameters()) if t.requires_grad]
        found.append(output_and_gradients(out, wanted))
    assert not left_to_dgl(fast)
    assert_close(*found, rtol=1e-9, atol=1e-9)


def create_layer(kind, options, width=6):
    torch.manual_seed(0)
    layer = kind(width, **options).double()
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer


@pytest.mark.parametrize(
    "kind", [GraphConv, SAGEConv, GATConv, GATv2Conv, create_gin, SGConv, create_appnp]
)
def test_outputs_and_gradients_are_dgls(kind, device):
    whole = dgl.add_nodes(random_graph(30, 120, skew=3), 1)
    seeds = torch.tensor([0, 29, 3, 1, 28, 30])
    block = dgl.to_block(whole.in_subgraph(seeds), seeds)
    assert whole.is_multigraph and not block.in_degrees().all()
    for options in (options for each, options in LAYERS if each is kind):
        layer = create_layer(kind, options).train(device != "cuda")
        forms = [(whole.int(), False), (block, False), (block, True)]
        for graph, paired in forms[: 1 if kind in (SGConv, create_appnp) else 3]:
            sizes = {"feat": (graph.num_src_nodes(), 6)}
            if paired and kind is not GraphConv:
                sizes["targets"] = (graph.num_dst_nodes(), 6)
            inputs = {k: torch.randn(s, requires_grad=True) for k, s in sizes.items()}
            assert_like_dgl(copy.deepcopy(layer), graph, inputs, device)
            if kind is not GATv2Conv:
                weights = torch.rand(graph.num_edges()) + 0.1
                inputs["edge_weight"] = weights.requires_grad_(options.get("k") != 0)
                assert_like_dgl(copy.deepcopy(layer), graph, inputs, device)


@pytest.mark.parametrize("kind", [GATConv, GATv2Conv])
def test_attention_is_returned_in_the_edges_order_on_two_kinds_of_node(kind, device):
    graph = dgl.heterograph({("a", "to", "b"): ([4, 0, 4, 2, 1], [7, 7, 7, 0, 2])})
    layer = create_layer(kind, {"out_feats": 3, "num_heads": 2, "residual": True, **LONELY}, (4, 5))
    inputs = {"feat": torch.randn(5, 4), "targets": torch.randn(8, 5)}
    for get_attention in (False, True):
        assert_like_dgl(layer, graph, inputs, device, get_attention=get_attention)


def test_graphs_in_any_format_keep_their_edges_order():
    graph, layer = dgl.add_self_loop(random_graph(30, 120)), GraphConv(6, 2)
    inputs = {"feat": torch.randn(30, 6), "edge_weight": torch.rand(150)}
    fused = dgl.dataloading.NeighborSampler([-1]).sample(graph, graph.nodes())[2][0]
    for form in (graph.formats(["csr", "csc"]), pickle.loads(pickle.dumps(graph)), fused):
        assert_like_dgl(layer, form, inputs)


@pytest.mark.parametrize("kind", [GraphConv, SAGEConv, GATConv, GATv2Conv])
def test_wide_float32_layers_agree_too(kind, each_build):
    extra = {GraphConv: [], SAGEConv: ["pool"]}.get(kind, [4])
    plain, x = kind(70, 33, *extra).double(), torch.randn(1000, 70)
    graph, fast = dgl.add_self_loop(random_graph(1000, 4000)), accelerate(copy.deepcopy(plain))
    actual_values = output_and_gradients(fast.float()(graph, x.float()), [*fast.parameters()])
    reference_values = output_and_gradients(plain(graph, x), [*plain.parameters()])
    assert all(
        (a - b).norm() < 1e-3 * b.norm()
        for a, b in zip(actual_values, reference_values, strict=True)
    )


def test_the_first_edge_wins_a_tie_in_a_dense_graph():
    graph, x = random_graph(600, 40_000), torch.randint(3, (600, 6)).double()
    assert_like_dgl(
        create_layer(create_gin, {"aggregator_type": "max"}), graph, {"feat": x.requires_grad_()}
    )


def test_sparse_features_give_the_same():
    graph, x = random_graph(250, 900), torch.randn(250, 300)
    x *= x > 2
    assert not isinstance(sp.nn.constants.select_layout(x), torch.Tensor)
    for kind, options in LAYERS:
        if (
            kind is not create_appnp
            and options.get("weight", True)
            and not options.get("feat_drop")
        ):
            assert_like_dgl(create_layer(kind, options, 300), graph, {"feat": x})


def test_dropout_of_sparse_features_has_its_rate():
    layer = accelerate(SAGEConv(300, 1, "mean", feat_drop=0.25, bias=False))
    nn.init.ones_(layer.fc_self.weight), nn.init.zeros_(layer.fc_neigh.weight)
    out = layer(random_graph(6000, 9), torch.eye(300).repeat(20, 1)).detach()
    assert_close(out.unique(), torch.tensor([0, 4 / 3]))
    assert out.mean() == pytest.approx(1, abs=0.03)


def test_nothing_stale_is_read():
    graph, x = dgl.add_self_loop(random_graph(250, 300)), torch.eye(250, 300)
    plain = GraphConv(300, 4)
    fast, promised = accelerate(copy.deepcopy(plain)), constant(x.clone())
    for change in (
        lambda: graph.add_edges([1, 2], [7, 7]),
        lambda: graph.remove_edges([0, 1, 2]),
        lambda: x.numpy().__setitem__((5, 9), 3),
        lambda: x.numpy().__setitem__((5, 9), 4),
        lambda: x.numpy().__setitem__((5, slice(9, 11)), (0, 4)),
        lambda: promised[7].add_(1),
    ):
        fast(graph, x), fast(graph, promised)
        change()
        assert_close(
            [fast(graph, x), fast(graph, promised)], [plain(graph, x), plain(graph, promised)]
        )


class Scaled(GraphConv):
    def forward(self, graph, feat):
        return 2 * super().forward(graph, feat)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop = nn.Linear(6, 80), nn.Dropout(0.5)
        self.layers = dgl.nn.Sequential(
            GraphConv(80, 4),
            SAGEConv(4, 4, "lstm"),
            Scaled(4, 4),
            dgl.nn.TAGConv(4, 4),
            SGConv(4, 4),
        )
        nn.utils.spectral_norm(self.layers[4].fc)

    def forward(self, graph, x):
        return self.layers(graph, self.drop(self.embed(x)))


def test_the_rest_runs_as_dgl_has_it_and_is_named():
    graph, plain = dgl.add_self_loop(random_graph(900, 900)), Mixed()
    fast, x = accelerate(accelerate(copy.deepcopy(plain))), torch.randn(900, 6)
    assert list(left_to_dgl(fast)) == ["layers.1", "layers.2", "layers.3", "layers.4"]
    assert "layers.0" in left_to_dgl(plain)
    assert list(map(type, fast.modules())) == list(map(type, plain.modules()))
    assert inspect.signature(fast.layers[0].forward) == inspect.signature(plain.layers[0].forward)
    assert_close(fast.state_dict(), plain.state_dict())
    found = []
    copies = pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast)
    fast.embed.weight.data += 1  # which a copy must not read
    for module in (*copies, plain):
        torch.manual_seed(0)
        found.append(output_and_gradients(module(graph, x), [*module.parameters()]))
    assert_close(found[0], found[2])
    assert_close(found[1], found[2])


def test_a_parametrised_weight_is_read_once_a_call():
    plain, x = nn.utils.parametrizations.spectral_norm(nn.Linear(9, 9)), torch.randn(4, 9)
    plain.parametrizations.weight.original.data = torch.randn(9, 9)
    assert torch.equal(accelerate(copy.deepcopy(plain))(x), plain(x))


def test_a_call_that_is_not_covered_goes_to_dgl():
    graph, plain = build_graph([(0, 1), (1, 2), (2, 0)], 3), GraphConv(2, 2)
    fast, x = accelerate(copy.deepcopy(plain)), torch.randn(3, 2)
    for given, weights, reason in (
        (torch.randn(3, 5, 2), None, "not a dense matrix"),
        (x, torch.rand(3, 2), "several weights"),
    ):
        assert torch.equal(
            fast(graph, given, edge_weight=weights), plain(graph, given, None, weights)
        )
        assert reason in left_to_dgl(fast)[""]
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        fast(build_graph([(0, 1)], 3), x)
    with pytest.raises(RuntimeError, match="shapes"):
        fast(dgl.add_self_loop(build_graph([], 70_000)), torch.ones(70_000, 3))
    with pytest.raises(sp.InputError, match="torch module"):
        accelerate(GraphConv)


def test_second_derivatives_are_dgls():
    graph, found = dgl.add_self_loop(random_graph(900, 900)), []
    plain, x = GraphConv(6, 80, activation=torch.tanh), torch.randn(900, 6)
    for layer in (plain, accelerate(copy.deepcopy(plain))):
        (slope,) = torch.autograd.grad(layer(graph, x).sum(), layer.weight, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), layer.weight))
    assert_close(*found)


@pytest.mark.parametrize("shape", [(300, 70), (2496,), (7, 312, 3), (5, 5)])
@pytest.mark.parametrize("rate", [0, 1e-3, 0.3, 0.5, 1])
def test_dropout_draws_torchs_masks_and_leaves_its_generator_alike(shape, rate, each_build):
    for dtype, earlier_draws in product((torch.float32, torch.float64), (0, 1, 623, 624)):
        x, found = torch.randn(shape, dtype=dtype, requires_grad=True), []
        for layer in (accelerate(nn.Dropout(rate)), nn.Dropout(rate)):
            torch.manual_seed(earlier_draws)
            torch.rand(earlier_draws, dtype=torch.float32)
            out = layer(layer(x).transpose(0, -1)).square()
            (slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)
            found.append([out, slope, *torch.autograd.grad(slope.sum(), x), torch.rand(700)])
            assert layer.eval()(x) is x
        assert_close(*found, rtol=0, atol=0)


def test_a_second_step_on_a_device_neither_waits_nor_uploads(simulated):
    graph, x = random_graph(30, 120, skew=3), torch.randn(30, 6).to(simulated.NAME)
    for kind, options in LAYERS[::3]:
        layer = accelerate(create_layer(kind, options)).to(simulated.NAME)
        for _ in range(2):
            simulated.uploads.clear()
            layer(graph, x.requires_grad_()).sum().backward(retain_graph=True)
        assert not simulated.waits and not simulated.uploads, (kind, options)
