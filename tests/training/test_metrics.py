import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from subpool_dgl.training.metrics import Metric


@given(st.integers(0, 10**6), st.sampled_from([0, 1]))
def test_two_classes_with_ties_agree_with_scikit_learn(seed, positive):
    random = np.random.default_rng(seed)
    truth = np.r_[0, 1, random.integers(2, size=30)]
    logits = random.integers(4, size=(32, 2)).astype(float)
    margin, actual = logits[:, positive] - logits[:, 1 - positive], truth == positive
    expected = {
        "accuracy": metrics.accuracy_score(truth, logits.argmax(1)),
        "roc_auc": metrics.roc_auc_score(actual, margin),
        "average_precision": metrics.average_precision_score(actual, margin),
        "f1": metrics.f1_score(actual, logits.argmax(1) == positive),
    }
    for name, value in expected.items():
        actual_values = Metric(name, "ab"[positive])(
            torch.tensor(logits), torch.tensor(truth), ("a", "b")
        )
        assert actual_values == pytest.approx(value)


@given(st.integers(0, 10**6))
def test_more_classes_are_averaged_as_in_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth, logits = (
        np.r_[0:4, random.integers(4, size=40)],
        torch.tensor(random.normal(size=(44, 4))),
    )
    probabilities = logits.softmax(1).numpy()
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, probabilities, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(np.eye(4)[truth], probabilities),
        "f1": metrics.f1_score(truth, probabilities.argmax(1), average="macro"),
    }
    for name, value in expected.items():
        assert Metric(name)(logits, torch.tensor(truth), range(4)) == pytest.approx(value)


def test_confident_outputs_keep_their_order():
    logits = torch.tensor([[0.0, 100.0], [0.0, 200.0]])
    assert Metric("roc_auc", 1)(logits, torch.tensor([0, 1]), (0, 1)) == 1


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_no_ranking(name, label):
    assert math.isnan(Metric(name, 1)(torch.randn(3, 2), torch.full((3,), label), (0, 1)))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((2, 98), Metric("average_precision", "a")),
        ((98, 2), Metric("average_precision", "b")),
        ((40, 60), Metric("accuracy", "b")),
        ((1, 6), Metric("accuracy", "b")),
    ],
)
def test_auto_follows_the_balance(counts, expected):
    assert (
        Metric.from_labels(
            "auto", ("a", "b"), torch.arange(2).repeat_interleave(torch.tensor(counts))
        )
        == expected
    )
