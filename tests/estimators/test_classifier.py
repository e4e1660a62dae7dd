import dgl
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.features.splits import Split
from subpool_dgl.nn.backbones import BACKBONES
from tests.graphs import build_graph, edited, pair

NO_MASKS = dict.fromkeys(["train_mask", "val_mask", "test_mask"])


def fit_classifier(source, **options):
    return sp.SubgraphClassifier().fit(source, **{"epochs": 10, **options})


def rotate_labels(data, mask):
    labels = data.graph.ndata["label"]
    return edited(data, label=torch.where(mask, (labels + 1) % 4, labels))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_batched_int32_graphs_with_zero_in_degree_nodes(backbone, device):
    graph = dgl.batch([data.graph for data in pair(60)]).int()
    model = sp.SubgraphClassifier(backbone, sp.KHop(2, "in"), directed=True, device=device).fit(
        graph, epochs=2
    )
    node = int((graph.in_degrees() == 0).nonzero()[0])
    moved = graph.ndata["feat"].clone()
    moved[node] += 1
    assert not torch.allclose(
        model.embed(graph)[node], model.embed(edited(graph, feat=moved))[node]
    )
    assert model.predict(edited(build_graph([], 0), feat=moved[:0])).shape == (0,)


def test_fit_reads_only_source_training_labels():
    source, target = pair()
    other = rotate_labels(source, ~source.graph.ndata["train_mask"])
    expected = fit_classifier(source).predict_proba(target)
    nonsense = edited(target, label=torch.full((300,), -7.5))
    assert torch.equal(fit_classifier(other, target=nonsense).predict_proba(target), expected)


def test_fit_restarts_and_finetune_continues():
    source, target = pair()
    model = fit_classifier(source)
    first = model.predict_proba(target)
    assert torch.equal(model.finetune(target, epochs=0).predict_proba(target), first)
    assert not torch.equal(model.finetune(target, "full", epochs=20).predict_proba(target), first)
    assert torch.equal(model.fit(source, epochs=10).predict_proba(target), first)


def test_validation_graphs_choose_epoch():
    source, target = pair()
    misleading = rotate_labels(target, target.graph.ndata["val_mask"])
    assert fit_classifier(source, epochs=40).history_["fit"].kept_epoch == 40
    model = fit_classifier(source, epochs=40, validation=[misleading])
    kept = model.history_["fit"].kept_epoch
    assert kept < 20
    assert torch.equal(
        model.predict_proba(target), fit_classifier(source, epochs=kept).predict_proba(target)
    )


def test_train_mask_without_val_mask_disables_validation():
    source, target = pair()
    history = (
        fit_classifier(source)
        .finetune(edited(target, val_mask=None), epochs=7)
        .history_["finetune"]
    )
    assert (history.scores, history.kept_epoch) == ([], 7)


def test_default_validation_is_fifth_of_non_test_labels():
    _, target = pair()
    test = target.graph.ndata["test_mask"]
    split = Split.from_masks(sp.GraphData(edited(target, train_mask=None, val_mask=None)))
    train, val = split.train, split.validation
    assert sorted([*train.ids.tolist(), *val.ids.tolist()]) == (~test).nonzero().flatten().tolist()
    assert len(val) == pytest.approx(0.2 * (~test).sum().item(), abs=2)


def test_score_requires_test_mask():
    source, _ = pair()
    with pytest.raises(sp.InputError, match="no labels under a test_mask"):
        fit_classifier(source).score(edited(source, **NO_MASKS))


def test_sources_may_each_lack_classes():
    source, target = pair(600)
    labels = source.graph.ndata["label"]
    halves = [
        edited(source, label=labels.masked_fill(hide, -1)) for hide in (labels < 2, labels >= 2)
    ]
    assert fit_classifier(halves, epochs=40, lr=0.01).score(target) > 0.85


@pytest.mark.parametrize("weight", ["balanced", {1: 20}, [1, 20]])
def test_class_weights_raise_rare_class_recall(weight):
    source, target = pair(1000, class_prior=(0.95, 0.05), signal=1)
    counts = [
        sp.SubgraphClassifier("mlp", None, class_weight=w)
        .fit(source, epochs=40, lr=0.01)
        .predict(target)
        .sum()
        for w in (None, weight)
    ]
    assert counts[1] > 2 * counts[0] > 0


def test_finetuning_on_one_class_warns():
    source, target = pair()
    with pytest.warns(UserWarning, match="one class only"):
        fit_classifier(source).finetune(edited(target, label=torch.ones(300).long()))


def test_training_works_inside_no_grad():
    source, target = pair()
    with torch.no_grad():
        model = fit_classifier(source)
    assert torch.equal(model.predict_proba(target), fit_classifier(source).predict_proba(target))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: sp.SubgraphClassifier("gin"), "backbone must be one of"),
        (lambda s: sp.SubgraphClassifier(pooling="avg"), "pooling must be one of"),
        (lambda s: sp.SubgraphClassifier(metric="mse"), "metric must be one of"),
        (lambda s: sp.SubgraphClassifier(class_weight={"x": 1}).fit(s), "class_weight names 'x'"),
        (lambda s: sp.SubgraphClassifier(device="cuda:99").fit(s), "cannot be used"),
        (lambda s: sp.SubgraphClassifier().predict(s), "not fitted"),
        (lambda s: fit_classifier(s, epochs=-1), "epochs must be"),
        (lambda s: fit_classifier(s, validation=edited(s, val_mask=None)), "no validation labels"),
        (lambda s: fit_classifier(s).finetune(s, "head"), "mode must be one of"),
        (lambda s: fit_classifier(s).finetune(edited(s, label=None)), "no labels to train on"),
    ],
)
def test_invalid_calls_raise(call, message):
    with pytest.raises(sp.InputError, match=message):
        call(pair()[0])
