"""The contract that every baseline must meet."""

from dataclasses import dataclass

import dgl
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.baselines import BASELINES, Baseline
from tests.graphs import build_graph, edited, pair, run_python

FAST_SETTINGS = {"epochs": 12, "lr": 0.01}
BUILT_IN = {"gcn", "sage", "gat", "sgc", "mlp"}
RUNS_ON = {
    **{name: BUILT_IN | {"plain", "weighted"} for name in BASELINES},
    **{name: {"gcn", "sage", "sgc", "weighted"} for name in ("udagcn", "ssreg", "strurw")},
    "grade": BUILT_IN,
    "mixup": {"gcn", "sage"},
    "a2gnn": {"gcn"},
}


class Plain(torch.nn.Module):
    def __init__(self, in_features):
        super().__init__()
        self.layer = dgl.nn.GraphConv(in_features, 16)

    def forward(self, g, x):
        assert "label" not in g.ndata
        return self.layer(g, x).relu()


class Weighted(Plain):
    def forward(self, g, x, edge_weight=None):
        return self.layer(g, x, edge_weight=edge_weight).relu()


CUSTOM_BACKBONES = {"plain": Plain, "weighted": Weighted}


@pytest.mark.parametrize("name", BASELINES)
def test_learns_differs_from_erm_and_round_trips(name, tmp_path):
    source, target = pair()
    settings = {"epochs": 40, "lr": 0.01}
    model = BASELINES[name]().fit(source, target=target, **settings)
    erm = sp.SubgraphClassifier(sampler=None).fit(source, **settings)
    assert not torch.allclose(model.predict_proba(target), erm.predict_proba(target), atol=1e-5)
    assert model.finetune(target, epochs=50, lr=0.01).score(target) > 0.55
    model.save(tmp_path / "model")
    loaded = sp.load_model(tmp_path / "model")
    assert type(loaded) is type(model)
    assert torch.equal(loaded.predict_proba(target), model.predict_proba(target))


@pytest.mark.parametrize("name", BASELINES)
def test_reads_only_permitted_labels(name):
    source, target = pair(120)

    def rotate_labels(data, keep_mask):
        labels = data.graph.ndata["label"]
        return edited(data, label=torch.where(keep_mask, labels, (labels + 1) % 4))

    hidden = ~target.graph.ndata["test_mask"] & (name == "multitask")
    other = rotate_labels(source, source.graph.ndata["train_mask"]), rotate_labels(target, hidden)
    first, second = (
        BASELINES[name]().fit(s, target=t, **FAST_SETTINGS).predict_proba(t)
        for s, t in ((source, target), other)
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("backbone", sorted(BUILT_IN | CUSTOM_BACKBONES.keys()))
def test_supports_backbone_or_raises_by_name(name, backbone):
    source, target = pair(80)
    backbone_like = CUSTOM_BACKBONES.get(backbone, backbone)

    def fit_baseline():
        return BASELINES[name](backbone_like).fit([source, pair(60)[0]], target=target, epochs=3)

    if backbone not in RUNS_ON[name]:
        with pytest.raises(sp.InputError, match=f"(?i)^{name} cannot run on .* {backbone}:"):
            fit_baseline()
        return
    model = fit_baseline()
    assert type(model.network_.backbone).__name__.lower() == backbone
    assert model.finetune(target, "full", epochs=2).predict_proba(target).isfinite().all()


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("edges", [[], [(0, 1), (1, 2), (2, 0), (0, 1), (3, 3)]])
def test_tiny_directed_graphs_work_on_every_device(name, edges, device):
    graph = build_graph(edges, 6, torch.int32)
    graph.ndata.update(feat=torch.eye(6, 70), label=torch.arange(6) % 2)
    model = BASELINES[name](directed=True, device=device, hidden=8)
    assert model.fit(graph, target=graph, epochs=4).predict(graph).shape == (6,)


@pytest.mark.parametrize("name", [name for name in BASELINES if BASELINES[name].reads_target])
def test_adaptation_method_requires_target(name):
    with pytest.raises(sp.InputError, match="target="):
        BASELINES[name]().fit(pair(40)[0])


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dann", {"weight": 1}, "DANN has no option called 'weight': it has max_reversal"),
        ("eerm", {"editors": 1}, "editors must be"),
        ("cdan", {"sample": 0.5}, "sample must be a whole number"),
        ("srgnn", {"weight": -1}, "weight must be a number of at least 0"),
        ("erm", {"weight": 1}, "erm takes no method options"),
    ],
)
def test_invalid_options_raise(method, options, message):
    with pytest.raises(sp.InputError, match=message):
        sp.compare(*pair(40), [method], method_options=options)


def test_custom_baseline_is_compared_and_saved_as_classifier(tmp_path):
    @dataclass(eq=False, kw_only=True)
    class Shrunk(Baseline):
        weight: float = 0.0

        def make_loss(self, run):
            def compute_loss(epoch):
                risk, (nodes,) = run.source_pass()
                return risk + self.weight * nodes.square().mean()

            return compute_loss

    source, target = pair(signal=1)
    table = sp.compare(source, target, ["erm", Shrunk], seeds=2, finetune="none", **FAST_SETTINGS)
    assert table.loc["Shrunk", "runs"] == table.loc["erm", "runs"]
    free, shrunk = (Shrunk(weight=w).fit(source, epochs=40, lr=0.01) for w in (0, 50))
    assert shrunk.embed(source).norm() < free.embed(source).norm() / 5
    shrunk.save(tmp_path / "model")
    assert torch.equal(sp.load_model(tmp_path / "model").embed(target), shrunk.embed(target))


@pytest.mark.unsanitized
def test_memory_is_subquadratic_in_node_count():
    """One byte for each pair of nodes would be 3.6 GB."""
    code = """
        import resource, psutil
        import subpool_dgl as sp
        from tests.graphs import pair

        source, target = pair(60_000)
        sp.baselines.DANN(hidden=8).fit(source, target=target, epochs=1)
        limit = psutil.Process().memory_info().vms + 2 * 10**9
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for name, method in sp.baselines.BASELINES.items():
            options = {"vectors": 20} if name == "ssreg" else {}
            model = method(hidden=8, **options).fit(source, target=target, epochs=1)
            print(len(model.predict(target)))
    """
    assert run_python(code).split() == ["60000"] * len(BASELINES)


def test_a2gnn_does_not_collapse_on_citation_graphs(real_data):
    source, target = sp.split(sp.load("acm"), 0.6, 0.2), sp.load("dblp")
    model = sp.baselines.A2GNN(sample=200).fit(source, target=target, epochs=60)
    assert model.score(source) > 0.6
