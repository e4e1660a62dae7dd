"""Calibrates scores against held-out outcomes, to estimate the precision of a queue."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, ndtri
from torch import Tensor

from ..data.graph_data import GraphData
from ..ensemble.ensemble import Ensemble
from ..ensemble.held_out import HeldOutPredictions
from ..features.labels import read_audit_flags

# Outcomes are counted in bins of asinh(log-odds) up to this magnitude, where float64 saturates.
SCORE_BIN_COUNT, MAX_BINNED_SCORE = 256, 4.3
# The calibration curve is piecewise linear in log-odds, with knots at these quantiles of the hits.
KNOT_QUANTILES = (0.25, 0.5, 0.75)
# The prior standard deviations of its intercept, its slope, and the change of slope at each knot.
COEFFICIENT_STDS = (5.0, 3.0, 0.2, 0.2, 0.2)
POSTERIOR_DRAW_COUNT = 1000
# A queue may miss its requested precision by more than the tolerance with this probability.
PRECISION_TOLERANCE, FAILURE_PROBABILITY = 0.05, 0.03
# Calibration needs this many held-out hits, and as many misses.
MIN_OUTCOME_COUNT = 3


@dataclass(frozen=True)
class PrecisionEstimate:
    """For each queue length from 1: the expected hits, and a lower bound on the precision."""

    hits: np.ndarray
    precision: np.ndarray

    @classmethod
    def from_outcomes(cls, outcomes: Tensor, log_probabilities: Tensor) -> PrecisionEstimate | None:
        """Return the estimate, or None with too few outcomes.

        Args:
            outcomes: one class's entry of `count_outcomes`.
            log_probabilities: of that class, for the nodes in the queue's order.
        """
        counts = outcomes.double().numpy()
        if counts.sum(0).min() < MIN_OUTCOME_COUNT:
            return None
        rates, bins = _sample_hit_rates(counts), _assign_bins(log_probabilities).numpy()
        mean_rates, lengths = rates.mean(0)[bins], np.arange(1, len(bins) + 1)
        hits, variance = mean_rates.cumsum(), (mean_rates * (1 - mean_rates)).cumsum()
        # The curve's uncertainty is evaluated only where the bin changes, and interpolated between.
        ends = np.flatnonzero(np.diff(bins, append=-1))
        sampled_hits = (rates[:, bins[ends]] * np.diff(ends, prepend=-1)).cumsum(1)
        quantiles = np.quantile(sampled_hits, FAILURE_PROBABILITY, axis=0)
        lower_hits = np.interp(lengths, np.r_[0, ends + 1], np.r_[0, quantiles])
        margin = np.sqrt((hits - lower_hits) ** 2 + ndtri(FAILURE_PROBABILITY) ** 2 * variance)
        return cls(hits, np.minimum(hits, hits - margin + PRECISION_TOLERANCE * lengths) / lengths)


def count_outcomes(predictions: HeldOutPredictions) -> Tensor:
    """Return counts of shape (class_count, SCORE_BIN_COUNT, 2): the misses, then the hits."""
    classes, weights = torch.arange(predictions.log_probabilities.shape[1]), predictions.weights
    bins = _assign_bins(predictions.log_probabilities) + SCORE_BIN_COUNT * classes
    indices = 2 * bins + (predictions.labels[:, None] == classes)
    weights = None if weights is None else weights.repeat_interleave(len(classes))
    counts = indices.flatten().bincount(weights, minlength=2 * SCORE_BIN_COUNT * len(classes))
    return counts.float().view(len(classes), SCORE_BIN_COUNT, 2)


def update_calibration(
    ensemble: Ensemble, predictions: HeldOutPredictions, target: GraphData, is_biased: bool
) -> Ensemble:
    """Return `ensemble` calibrated on `predictions`, unless its calibration has more labels.

    Of biased labels, only those of a queue count: selection by score leaves calibration valid.
    """
    if is_biased:
        predictions = predictions[read_audit_flags(target, predictions.ids) >= 0]
    current = ensemble.calibration
    if len(predictions.ids) < (1 if current is None else int(current[0].sum().round())):
        return ensemble
    return replace(ensemble, calibration=count_outcomes(predictions))


def _assign_bins(log_probabilities: Tensor) -> Tensor:
    logs = log_probabilities.double()
    scores = (logs - (-logs.expm1()).log()).asinh().clamp(-MAX_BINNED_SCORE, MAX_BINNED_SCORE)
    return ((scores / MAX_BINNED_SCORE + 1) / 2 * (SCORE_BIN_COUNT - 1)).round().long()


def _sample_hit_rates(counts: np.ndarray) -> np.ndarray:
    """Return posterior draws of each bin's hit rate, by logistic regression and Laplace."""
    hits, totals = counts[:, 1], counts.sum(1)
    scores = np.sinh(np.linspace(-MAX_BINNED_SCORE, MAX_BINNED_SCORE, SCORE_BIN_COUNT))
    # The curve is not extrapolated above the highest observed score.
    scores = scores.clip(max=scores[totals > 0].max())
    scores -= np.average(scores, weights=totals)
    scores /= np.average(scores**2, weights=totals) ** 0.5 + 1e-3
    knots = scores[np.searchsorted(hits.cumsum(), hits.sum() * np.array(KNOT_QUANTILES))]
    x = np.column_stack([np.ones(SCORE_BIN_COUNT), scores, (scores[:, None] - knots).clip(min=0)])
    precision, weights = np.diag(np.array(COEFFICIENT_STDS) ** -2), np.zeros(x.shape[1])
    for _ in range(50):
        rates = expit(x @ weights)
        hessian = (x.T * totals * rates * (1 - rates)) @ x + precision
        step = np.linalg.solve(hessian, x.T @ (hits - totals * rates) - precision @ weights)
        weights += step / max(1, abs(step).max())
    random, covariance = np.random.default_rng(0), np.linalg.inv(hessian)
    draws = random.multivariate_normal(weights, covariance, POSTERIOR_DRAW_COUNT, method="cholesky")
    return expit(draws @ x.T)
