import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge, RidgeCV

from subpool_dgl.ensemble.members.ridge import PENALTIES, fit_ridge
from subpool_dgl.ensemble.stacking import (
    StackingTargets,
    WeightPrior,
    estimate_loo_optimism,
    fit_stacking,
)
from subpool_dgl.ensemble.training_data import LabeledSamples
from subpool_dgl.features.labels import LabeledNodes


@pytest.mark.parametrize("width", [5, 60])
def test_ridge_and_loo_residuals_match_scikit_learn(width):
    torch.manual_seed(0)
    x = torch.randn(30, width) / width**0.5
    y = x[:, :2] * width**0.5 + torch.randn(30, 2)
    x, y = x - x.mean(0), y - y.mean(0)
    coefficients, errors = fit_ridge(x, y)
    x, y = x.double().numpy(), y.double().numpy()
    oracle = RidgeCV(PENALTIES).fit(x, y)
    np.testing.assert_allclose(coefficients.T, oracle.coef_, atol=1e-3)
    without_first = Ridge(oracle.alpha_).fit(x[1:], y[1:])
    np.testing.assert_allclose(errors[:1], y[:1] - without_first.predict(x[:1]), atol=1e-3)


def test_stacking_recovers_generating_weights_and_bias():
    torch.manual_seed(0)
    logits, weights, bias = torch.randn(3, 20_000, 3), [2, 0.5, 0], torch.tensor([1.0, 0, -1])
    combined = (torch.tensor(weights)[:, None, None] * logits).sum(0) + bias
    labels = torch.multinomial(combined.softmax(1), 1)[:, 0]
    targets = StackingTargets(labels, torch.ones(20_000), torch.arange(20_000) < 15_000)
    result = fit_stacking(logits, targets, [WeightPrior(0.3)] * 3, torch.zeros(3))
    assert result.weights.tolist() == pytest.approx(weights, abs=0.08)
    assert result.bias.tolist() == pytest.approx(bias.tolist(), abs=0.08)


def test_loo_optimism_approximates_exact_refits():
    torch.manual_seed(0)
    logits, expected, bias = torch.randn(4, 80, 2), [WeightPrior(0)] * 4, torch.zeros(2)
    labels = torch.multinomial(logits.sum(0).softmax(1), 1)[:, 0]
    targets = StackingTargets(labels, torch.ones(80), torch.zeros(80, dtype=torch.bool))

    def stack_logits(rows):
        weights = fit_stacking(logits[:, rows], targets[rows], expected, bias).weights
        return (weights[:, None, None] * logits).sum(0)

    whole = stack_logits(torch.arange(80))
    left_out = torch.stack([stack_logits(torch.arange(80) != row)[row] for row in range(80)])
    estimate, exact = (
        estimate_loo_optimism(logits, whole, targets).diff(),
        (whole - left_out).diff(),
    )
    assert (estimate - exact).norm() < 0.25 * exact.norm()


def test_subsample_keeps_rare_class_and_total_weight():
    labels = (torch.arange(50_000) < 100).long()
    sample = LabeledSamples.from_parts(
        [(None, LabeledNodes(torch.arange(50_000), labels))]
    ).subsample_classes(2000, seed=0)
    assert len(sample) == pytest.approx(2000, rel=0.1) and sample.labels.sum() == 100
    assert sample.labels.bincount(sample.weights).tolist() == pytest.approx([49_900, 100], rel=0.1)
