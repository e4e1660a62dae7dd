"""Execution plans against autograd, which a hook brings back."""

import copy

import pytest
import torch
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.training.execution_plan import PlannedLoss
from tests.graphs import pair
from tests.training.test_exactness import sparse_features


@pytest.fixture
def planned_steps(monkeypatch):
    """Has an item for each backward pass that ran on a plan."""
    steps, backward = [], PlannedLoss.backward
    monkeypatch.setattr(PlannedLoss, "backward", lambda loss: steps.append(backward(loss)))
    return steps


def assert_like_autograd(model, target, planned_steps, frozen=""):
    model.fit(target, epochs=0)
    for name, parameter in model.network_.named_parameters():
        parameter.requires_grad_(not (frozen and frozen in name))
    results = []
    for is_hooked in (False, True):
        planned_steps.clear()
        if is_hooked:
            model.network_.backbone.register_forward_hook(lambda _, __, out: out.clone())
        with torch.no_grad():
            finetuned = copy.copy(model).finetune(target, "full", epochs=6, lr=0.01)
        assert len(planned_steps) == (0 if is_hooked else 6)
        results.append((finetuned.history_["finetune"].losses, finetuned.network_.state_dict()))
    assert_close(results[0][0], results[1][0], rtol=1e-4, atol=1e-5)
    assert_close(results[0][1], results[1][1], rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("backbone", ["gcn", "sgc", "mlp"])
@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": 0.3, "layers": 3, "hidden": 20},
        {"pooling": "gcn", "hidden": 2, "class_weight": "balanced"},
        {"sampler": None, "layers": 1, "hidden": 144, "directed": True},
    ],
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_every_traceable_backbone_trains_alike(
    backbone, settings, is_sparse, planned_steps, each_build
):
    target = pair(300, feature_count=70)[1]
    target = sparse_features(target) if is_sparse else target
    assert_like_autograd(sp.SubgraphClassifier(backbone, **settings), target, planned_steps)


@pytest.mark.parametrize("frozen", ["layers.0", "backbone", "activation", "head"])
def test_frozen_parameters_stay(frozen, planned_steps):
    target = sparse_features(pair(300, feature_count=70)[1])
    assert_like_autograd(sp.SubgraphClassifier(), target, planned_steps, frozen)


def test_a_few_labels_of_a_large_graph_train_alike(planned_steps):
    target = sp.split(pair(5000)[1], 0.01, 0.01)
    assert_like_autograd(sp.SubgraphClassifier(sampler=sp.KHop(1), layers=3), target, planned_steps)


def test_weights_do_not_depend_on_the_threads(set_threads):
    source, results = pair(4000)[0], []
    for threads in (1, 3):
        set_threads(threads)
        results.append(sp.SubgraphClassifier().fit(source, epochs=3).network_.state_dict())
    assert_close(*results, rtol=0, atol=0)


def test_a_head_of_the_wrong_shape_is_left_to_torch():
    target = pair(300)[1]
    model = sp.SubgraphClassifier().fit(target, epochs=0)
    model.network_.head = torch.nn.Linear(65, model.network_.head.out_features)
    with pytest.raises(RuntimeError, match="shapes"):
        model.finetune(target, "full", epochs=1)


def test_a_global_hook_sees_every_epoch(planned_steps):
    pooling_calls = []

    def record_call(module, *_):
        pooling_calls.extend([module] * isinstance(module, sp.SubgraphPool))

    with torch.nn.modules.module.register_module_forward_hook(record_call):
        sp.SubgraphClassifier().fit(pair()[0], epochs=5)
    assert (len(pooling_calls), planned_steps) == (5, [])
