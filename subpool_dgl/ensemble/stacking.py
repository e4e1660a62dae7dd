"""Bayesian stacking: non-negative member weights and a class bias, from held-out logits."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import pad
lazy from scipy.optimize import fmin_l_bfgs_b

from . import config
from .training_data import compute_log_prior, encode_one_hot


@dataclass(frozen=True)
class WeightPrior:
    """A Gaussian prior on a member's weight.

    Attributes:
        l1_z_score: adds an L1 penalty that keeps the weight at 0 below this z-score of evidence.
    """

    mean: float
    precision: float = config.WEIGHT_PRECISION
    l1_z_score: float = 0.0


@dataclass(frozen=True)
class StackingResult:
    weights: Tensor
    bias: Tensor
    negative_log_evidence: float


@dataclass(frozen=True)
class StackingTargets:
    """Labels, their sample weights, and a mask of those that may also fit the class bias."""

    labels: Tensor
    weights: Tensor
    fits_bias: Tensor

    def __getitem__(self, rows: Tensor) -> StackingTargets:
        return StackingTargets(self.labels[rows], self.weights[rows], self.fits_bias[rows])


def fit_stacking(
    logits: Tensor, targets: StackingTargets, priors: Sequence[WeightPrior], bias: Tensor
) -> StackingResult:
    """Return the maximum a posteriori weights and bias, with the Laplace-approximated evidence.

    Args:
        logits: shape (member_count, sample_count, class_count).
        bias: shape (class_count,). The mean of the bias's prior.
    """
    weight_slice, bias_slice = slice(len(priors)), slice(len(priors), None)
    posterior, mask = _Posterior(logits, targets, priors, bias), targets.fits_bias
    if mask.all():
        parameters = posterior.find_mode(posterior.prior_mean)
    elif not mask.any():
        parameters = posterior.find_mode(posterior.prior_mean, fixed=bias_slice)
    else:
        # Block coordinate descent: all labels fit the weights, and only the masked ones the bias.
        masked = _Posterior(logits[:, mask], targets[mask], priors, bias)
        parameters = posterior.find_mode(masked.find_mode(posterior.prior_mean), fixed=bias_slice)
        parameters = masked.find_mode(parameters, fixed=weight_slice)
    loss = posterior.compute_loss_and_gradient(parameters)[0]
    loss += posterior.compute_occam_penalty(parameters)
    return StackingResult(parameters[weight_slice].float(), parameters[bias_slice].float(), loss)


def estimate_loo_optimism(
    member_logits: Tensor, ensemble_logits: Tensor, targets: StackingTargets
) -> Tensor:
    """Approximate in-sample minus leave-one-out ensemble logits with one Newton step.

    Args:
        member_logits: shape (member_count, sample_count, class_count).
        ensemble_logits: shape (sample_count, class_count), which the result has too.
    """
    probabilities = ensemble_logits.softmax(1)
    centered = member_logits - (member_logits * probabilities).sum(2, keepdim=True)
    jacobian = (centered * (probabilities * targets.weights[:, None]).sqrt()).flatten(1).double()
    hessian = jacobian @ jacobian.T + config.WEIGHT_PRECISION * torch.eye(len(member_logits))
    gradients = centered[:, torch.arange(len(ensemble_logits)), targets.labels] * targets.weights
    steps = torch.linalg.solve(hessian, gradients.double()).float()
    return (steps[:, :, None] * centered).sum(0)


class _Posterior:
    """The posterior over a parameter vector of the member weights, followed by the class bias."""

    def __init__(
        self, logits: Tensor, targets: StackingTargets, priors: Sequence[WeightPrior], bias: Tensor
    ) -> None:
        self.member_count, _, class_count = logits.shape
        # Classes come before samples: torch's softmax is slow along a short last dimension.
        self.logits = logits = logits.transpose(1, 2).double().contiguous()
        self.sample_weights = sample_weights = targets.weights.double()
        self.targets = encode_one_hot(targets.labels, class_count).T * sample_weights
        means, precisions, z_scores = torch.tensor([*map(astuple, priors)], dtype=torch.float64).T
        self.prior_mean = torch.cat([means, bias])
        self.precisions = torch.cat([precisions, torch.full((class_count,), config.BIAS_PRECISION)])
        # The common scale adds a rank-one covariance term. By Sherman-Morrison, the precision
        # matrix is then diag(precisions) minus the outer product of `rank_one`.
        scale = pad(means, (0, class_count)) * config.COMMON_SCALE_STD
        self.rank_one = self.precisions * scale / (1 + self.precisions @ scale.square()).sqrt()
        prior = compute_log_prior(targets.labels, class_count, sample_weights).exp().double()
        fisher = (prior @ logits.square() - (prior @ logits).square()).clamp(min=0) @ sample_weights
        self.l1_penalties = pad(z_scores * fisher.sqrt(), (0, class_count))
        fisher = torch.cat([fisher, sample_weights.sum() * prior])
        self.standard_errors = (self.precisions + fisher).rsqrt()

    def find_mode(self, start: Tensor, fixed: slice = slice(0)) -> Tensor:
        """Return the best parameters, with those in `fixed` held at their values in `start`."""
        scales = self.standard_errors  # a diagonal preconditioner

        def compute_scaled_loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.compute_loss_and_gradient(torch.from_numpy(scaled) * scales)
            return loss, (gradient * scales).numpy()

        initial = (start / scales).numpy()
        bounds = np.tile([-np.inf, np.inf], (len(initial), 1))
        bounds[: self.member_count, 0] = 0
        bounds[fixed] = initial[fixed, None]
        return torch.from_numpy(minimize_convex(compute_scaled_loss, initial, bounds)) * scales

    def compute_loss_and_gradient(self, parameters: Tensor) -> tuple[float, Tensor]:
        """Return the negative log posterior at `parameters`, and its gradient."""
        log_probabilities = self._compute_log_probabilities(parameters)
        residuals = log_probabilities.exp() * self.sample_weights - self.targets
        offset = parameters - self.prior_mean
        prior_gradient = self.precisions * offset - self.rank_one * (self.rank_one @ offset)
        penalty = prior_gradient @ offset / 2 + self.l1_penalties @ parameters
        loss = penalty - (log_probabilities * self.targets).sum()
        gradient = torch.cat([self.logits.flatten(1) @ residuals.flatten(), residuals.sum(1)])
        return loss.item(), gradient + prior_gradient + self.l1_penalties

    def compute_occam_penalty(self, parameters: Tensor) -> float:
        """Return the negative log Occam factor of the weights that have no L1 penalty."""
        free = (self.l1_penalties[: self.member_count] == 0).nonzero()[:, 0]
        logits, probabilities = self.logits[free], self._compute_log_probabilities(parameters).exp()
        logits -= (logits * probabilities).sum(1, keepdim=True)
        jacobian = logits.mul_((probabilities * self.sample_weights).sqrt()).flatten(1)
        precision = self.precisions[free].diag() - self.rank_one[free].outer(self.rank_one[free])
        return ((precision + jacobian @ jacobian.T).logdet() - precision.logdet()).item() / 2

    def _compute_log_probabilities(self, parameters: Tensor) -> Tensor:
        weights, bias = parameters[: self.member_count], parameters[self.member_count :, None]
        return ((weights @ self.logits.flatten(1)).view_as(self.targets) + bias).log_softmax(0)


def minimize_convex(
    compute_loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    bounds: np.ndarray | None = None,
) -> np.ndarray:
    """Return the minimizer by L-BFGS-B. `compute_loss` returns the loss and its gradient."""
    # The idle threads of SciPy's BLAS and of torch would spin against each other at every step.
    with _get_openblas_controller().limit(limits=1):
        options: dict[str, Any] = {"factr": 1e7, "pgtol": 1e-4, "maxiter": 100}
        return fmin_l_bfgs_b(compute_loss, start, bounds=bounds, **options)[0]


@cache
def _get_openblas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
