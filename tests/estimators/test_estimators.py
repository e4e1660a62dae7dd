"""The contract that every estimator must meet."""

import json
from dataclasses import replace

import dgl
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.base import clone
from torch.testing import assert_close
from torch_geometric.data import Data

import subpool_dgl as sp
from tests.graphs import edited, pair, run_python
from tests.training.test_batches import BlockGcn
from tests.training.test_own_parts import OwnGnn, OwnPool, own_sampler


def fit_classifier(source, target, **settings):
    model = sp.SubgraphClassifier(**settings).fit(source, epochs=30, lr=0.01)
    return model.finetune(target, "full", epochs=30, lr=0.01)


def fit_auto(source, target, **settings):
    return sp.AutoTransfer(epochs=25, hidden=16, **settings).fit(source, target)


def fit_classifier_in_batches(source, target, **settings):
    return fit_classifier(source, target, batch_size=128, **settings)


@pytest.fixture(params=[fit_classifier, fit_auto, fit_classifier_in_batches])
def transfer(request):
    return request.param


def name_classes(data, names):
    """The same graph with these class names, which `label` then indexes in sorted order."""
    order = sorted(names)
    labels = torch.tensor([order.index(name) for name in names] + [-1])[data.graph.ndata["label"]]
    return replace(data, graph=edited(data, label=labels), class_names=tuple(order))


def test_outputs(transfer):
    source, target = pair()
    model = transfer(source, target)
    probabilities, test = model.predict_proba(target), target.graph.ndata["test_mask"]
    assert (probabilities.dtype, probabilities.shape) == (torch.float64, (300, 4))
    assert_close(probabilities.sum(1), torch.ones(300).double())
    right = model.predict(target) == target.graph.ndata["label"]
    assert model.score(target) == pytest.approx(right[test].double().mean().item())
    assert model.score(target) > 0.85
    assert model.classes_.tolist() == [0, 1, 2, 3] and len(model.embed(target)) == 300


def test_test_labels_do_not_affect_fit(transfer):
    def randomize_test_labels(data):
        labels, test = data.graph.ndata["label"].clone(), data.graph.ndata["test_mask"]
        labels[test] = torch.randint(-1, 9, (int(test.sum()),))
        return edited(data, label=labels)

    source, target = pair()
    original, randomized = (
        transfer(source, target),
        transfer(randomize_test_labels(source), randomize_test_labels(target)),
    )
    assert torch.equal(original.predict_proba(target), randomized.predict_proba(target))


def test_fit_is_seeded_and_keeps_caller_state(transfer):
    source, target = pair()
    before, state = (
        {name: value.clone() for name, value in target.graph.ndata.items()},
        torch.get_rng_state(),
    )
    first, again, other = (
        transfer(source, target, seed=seed).predict_proba(target) for seed in (0, 0, 1)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(dict(target.graph.ndata), before, rtol=0, atol=0)
    assert target.graph.num_edges() == 450


def test_all_graph_forms_give_same_result(transfer):
    source, target = pair()
    model, graph = transfer(source, target), target.graph
    expected = model.predict_proba(target)
    doubled = dgl.add_self_loop(dgl.add_reverse_edges(graph))
    pyg = Data(x=graph.ndata["feat"].double(), edge_index=torch.stack(graph.edges()))
    for form in (graph.int(), doubled, pyg, edited(graph, label=graph.ndata["label"][:, None])):
        assert torch.equal(model.predict_proba(form), expected)


def test_graph_modified_in_place_is_not_cached(transfer):
    source, target = pair()
    model, graph = transfer(source, target), target.graph
    outputs = [model.predict_proba(graph)]
    graph.ndata["feat"].neg_()
    outputs.append(model.predict_proba(graph))
    graph.add_edges(torch.arange(100), torch.arange(100, 200))
    outputs.append(model.predict_proba(graph))
    assert not torch.equal(outputs[0], outputs[1]) and not torch.equal(outputs[1], outputs[2])
    assert torch.equal(outputs[2], model.predict_proba(edited(graph)))


def test_classes_match_by_name_and_new_ones_are_learned(transfer):
    source, target = pair(600)
    labels = source.graph.ndata["label"]
    source = replace(source, graph=edited(source, label=labels.masked_fill(labels == 3, -1)))
    model = transfer(
        name_classes(source, ["z", "y", "x"]), name_classes(target, ["z", "y", "x", "a"])
    )
    assert sorted(model.classes_) == ["a", "x", "y", "z"]
    predicted, truth = model.classes_[model.predict(target)], target.graph.ndata["label"]
    assert (predicted[truth == 3] == "a").mean() > 0.7 and (
        predicted[truth == 0] == "z"
    ).mean() > 0.7


def test_disjoint_class_sets_raise(transfer):
    source, target = pair()
    with pytest.raises(sp.InputError, match=r"nothing in common.*--unlabelled.*--keep-class"):
        transfer(name_classes(source, "abcd"), name_classes(target, "ABCD"))


def test_imbalanced_classes_are_scored_by_average_precision(transfer):
    source, target = pair(1000, class_prior=(0.03, 0.97), homophily=0.97)
    model = transfer(source, target)
    assert (model.metric_, model.ensemble.schema.metric.positive) == ("average_precision", 0)


@pytest.mark.filterwarnings("ignore:.*one class only")
def test_single_class_target_labels_do_not_degrade_model(transfer):
    source, target = pair()
    labels = target.graph.ndata["label"]
    hidden = (labels != 0) & ~target.graph.ndata["test_mask"]
    assert (
        transfer(source, edited(target, label=labels.masked_fill(hidden, -1))).score(target) > 0.8
    )


def to_tables(data, order):
    nodes = pd.DataFrame(data.graph.ndata["feat"].numpy(), columns=list("abcdefgh"))[list(order)]
    nodes = nodes.assign(label=data.graph.ndata["label"].numpy()).reset_index(names="id")
    return sp.from_tables(
        nodes, pd.DataFrame(torch.stack(data.graph.edges(), 1).numpy(), columns=["s", "t"])
    )


def test_columns_match_by_name_and_missing_columns_raise(transfer):
    source, target = pair()
    tables = to_tables(target, "abcdefgh")
    model = transfer(to_tables(source, "abcdefgh"), tables)
    assert torch.equal(
        model.predict_proba(to_tables(target, "hgfedcba")), model.predict_proba(tables)
    )
    with pytest.raises(sp.InputError, match="no named feature columns"):
        model.predict(tables.graph)
    with pytest.raises(sp.InputError, match="lacks the feature 'h'"):
        model.predict(to_tables(target, "abcdefg"))
    with pytest.raises(sp.InputError, match="fitted on a tensor"):
        transfer(source, tables)


def test_graphs_without_features_get_structural_ones(transfer):
    def label_by_degree(data):
        degrees = data.graph.in_degrees() + data.graph.out_degrees()
        return sp.split(edited(data, feat=None, label=(degrees > degrees.float().median()).long()))

    source, target = map(label_by_degree, pair(600))
    plain = {} if transfer is fit_auto else {"sampler": None, "backbone": "sage"}
    assert transfer(source, target, **plain).score(target) > 0.85


def test_saved_model_predicts_identically_in_new_process(transfer, tmp_path):
    source, target = pair()
    model = transfer(name_classes(source, "abcd"), name_classes(target, "abcd"), seed=5)
    model.save(tmp_path / "model")
    dgl.save_graphs(str(tmp_path / "graph"), [target.graph])
    printed = run_python(
        """
        import json, sys, subpool_dgl as sp
        model = sp.load_model(sys.argv[1])
        rows = model.predict_proba(sp.load(sys.argv[2])).tolist()
        print(json.dumps([type(model).__name__, list(model.classes_), rows]))
        """,
        tmp_path / "model",
        tmp_path / "graph",
    )
    assert json.loads(printed) == [
        type(model).__name__,
        list("abcd"),
        model.predict_proba(target).tolist(),
    ]
    assert safetensors.torch.load_file(tmp_path / "model")


def test_loading_requires_custom_components(transfer, tmp_path):
    source, target = pair()
    components = {
        fit_classifier: {"backbone": OwnGnn, "sampler": own_sampler, "pooling": OwnPool()},
        fit_auto: {"backbone": OwnGnn},
        fit_classifier_in_batches: {"backbone": BlockGcn, "sampler": own_sampler},
    }[transfer]
    model = transfer(source, target, **components)
    model.save(tmp_path / "model")
    assert torch.equal(
        sp.load_model(tmp_path / "model", **components).predict_proba(target),
        model.predict_proba(target),
    )
    name = components["backbone"].__name__
    with pytest.raises(sp.InputError, match=rf"your own backbone \({name}\).*backbone="):
        sp.load_model(tmp_path / "model")
    with pytest.raises(sp.InputError, match="do not fit"):
        sp.load_model(tmp_path / "model", **{**components, "backbone": OwnGnn(8, 3)})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda g: edited(g, feat=g.ndata["feat"].index_fill(0, torch.tensor(7), torch.nan)),
            "node 7 .* NaN",
        ),
        (lambda g: edited(g, feat=g.ndata["feat"][:, :3]), "has 8 features, but the source has 3"),
        (lambda g: edited(g, label=None), "no labels"),
        (lambda g: sp.split(g, train=0, val=0.5), "no labels to train on"),
        (lambda g: edited(g, label=torch.zeros(300).long()), "two classes"),
        (lambda g: edited(g, test_mask=g.ndata["train_mask"]), "train_mask and test_mask share"),
        (lambda g: edited(g, val_mask=torch.arange(300)), "val_mask must hold"),
        (lambda g: dgl.heterograph({("a", "to", "b"): ([0], [0])}), "no labels"),
        (lambda g: "acm", "not str"),
        (lambda g: [], "empty list"),
    ],
)
def test_invalid_sources_raise(transfer, edit, message):
    source, target = pair()
    with pytest.raises(sp.InputError, match=message):
        transfer(edit(source.graph), target)


def test_params_can_be_read_set_and_cloned(transfer):
    model = transfer(*pair(), class_weight=[1, 2, 1, 1])
    cloned = clone(model)
    assert cloned.get_params() == model.get_params() and not cloned.is_fitted
    assert cloned.set_params(layers=3).layers == 3 and "layers=3" in repr(cloned)
    for bad in ({"layers": 0}, {"layer": 3}):
        with pytest.raises(sp.InputError, match="layer"):
            cloned.set_params(**bad)
    assert cloned.layers == 3


@pytest.mark.parametrize("model", [sp.SubgraphClassifier, sp.AutoTransfer])
@pytest.mark.parametrize("batch_size", [None, 500])
def test_saving_between_stages_changes_nothing(model, batch_size, tmp_path):
    source = pair(class_prior=(0.9, 0.1), signal=1)[0]
    target = pair(class_prior=(0.5, 0.5), signal=1)[1]
    first = model(hidden=4, batch_size=batch_size).pretrain(source)
    first.save(tmp_path / "model")
    loaded = sp.load_model(tmp_path / "model")
    assert repr(loaded.get_params()) == repr(first.get_params())
    assert torch.equal(*(m.finetune(target).predict_proba(target) for m in (loaded, first)))


def test_runs_on_every_device(transfer, device):
    source, target = pair(150)
    assert transfer(source, target, device=device).score(target) > 0.8


def test_torch_defaults_do_not_change_results(tmp_path):
    code = """
        import sys, torch
        torch.set_default_dtype(getattr(torch, sys.argv[1]))
        torch.set_default_device(sys.argv[2])
        import subpool_dgl as sp

        source, target = sp.load("examples/january"), sp.split(sp.load("examples/february"))
        for model in (sp.SubgraphClassifier(batch_size=99), sp.AutoTransfer(epochs=2)):
            options = {} if model.kind == "auto" else {"epochs": 2}
            model.pretrain(source, **options).finetune(target, **options).save(sys.argv[3])
            model = sp.load_model(sys.argv[3])
            print(model.score(target), model.predict_proba(target).sum(0).tolist())
        print(sp.compare(source, target, "dann", seeds=1, epochs=2, finetune_epochs=2)["mean"])
        print(sp.diagnostics.node_discrepancy(model.embed(source), model.embed(target)))
        assert torch.get_default_dtype() == getattr(torch, sys.argv[1])
    """
    standard, other = (
        run_python(code, *defaults, tmp_path / "m")
        for defaults in (("float32", "cpu"), ("float64", "meta"))
    )
    assert standard == other


@pytest.mark.unsanitized
def test_out_of_memory_error_says_what_to_reduce():
    printed = run_python("""
        import resource, dgl, psutil, torch, subpool_dgl as sp

        graph = dgl.rand_graph(100_000, 1000)
        graph.ndata["feat"] = torch.randn(100_000, 2)
        sp.AutoTransfer, sp.SubgraphClassifier
        limit = psutil.Process().memory_info().vms + 2 * 10**9
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        wide = sp.SubgraphClassifier(lambda n: torch.nn.Linear(n, 10**9))
        for model, classes in ((sp.AutoTransfer(), 3000), (wide, 2)):
            graph.ndata["label"] = torch.arange(100_000) % classes
            try:
                model.pretrain(graph)
            except sp.TooLargeError as error:
                print(error)
    """)
    first, second = printed.splitlines()
    assert "3,000 classes" in first and "merge rare classes" in first and "batch_size" in second
