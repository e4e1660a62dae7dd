"""Fits candidates from the member factories, and stacks them into an ensemble."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..errors import TooLargeError
from ..memory import translate_oom_errors
from . import config
from .candidates import Candidate
from .ensemble import Ensemble, FitSummary
from .held_out import HeldOutPredictions
from .members.factory import MemberContext, MemberFactory, Role
from .stacking import WeightPrior, estimate_loo_optimism, fit_stacking
from .stage import FittedCandidate, Stage


@dataclass(frozen=True)
class EnsembleWeights:
    weights: dict[FittedCandidate, float]
    bias: Tensor
    negative_log_evidence: float = 0.0

    def interpolate_weights(self, other: EnsembleWeights, fraction: float) -> EnsembleWeights:
        """Return the point at `fraction` of the way to `other`. A missing candidate counts as 0."""
        weights = {
            key: (1 - fraction) * self.weights.get(key, 0) + fraction * other.weights.get(key, 0)
            for key in self.weights | other.weights
        }
        return EnsembleWeights(weights, self.bias.lerp(other.bias, fraction))


class EnsembleBuilder:
    """Holds the state of one stage.

    Attributes:
        skipped: the candidates that did not fit in memory.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.skipped: list[Candidate] = []

    def fit_candidates(
        self, factories: Sequence[MemberFactory], role: Role, context: MemberContext
    ) -> list[FittedCandidate]:
        """Return the candidates of the applicable `factories` that have `role`, in their order."""
        return [
            replace(candidate, factory_name=factory.name)
            for factory in factories
            if factory.role is role and factory.is_applicable(context)
            for candidate in self.try_candidates(
                factory.design, context.origin, partial(factory.fit_member, context)
            )
        ]

    def try_candidates(
        self, design: str, origin: str, create: Callable[[], list[FittedCandidate]]
    ) -> list[FittedCandidate]:
        """Return `create()`, or [] if that runs out of memory."""
        # A process that skipped a candidate by itself would lose synchrony with the others.
        recoverable = (MemoryError,) if self.stage.group.size == 1 else ()
        try:
            with translate_oom_errors():
                return create()
        except recoverable as error:
            detail = "".join(f": {line}" for line in str(error).splitlines()[:1])
            reason = f"does not fit in memory{detail}"
            self.skipped.append(Candidate(design, origin, left_out=reason))
            return []

    def validate_candidates(self, candidates: Collection[FittedCandidate]) -> None:
        if not candidates:
            last = self.skipped[-1]
            raise TooLargeError(f"no candidate is left: {last.name} {last.left_out}")

    def fit_weights(
        self, priors: dict[FittedCandidate, WeightPrior], bias: Tensor, fits_bias: bool = True
    ) -> EnsembleWeights:
        """Return the stacking weights, fitted on the held-out rows that all candidates cover."""
        self.validate_candidates(priors)
        stage, is_missing = self.stage, torch.stack([c.logits[:, 0] for c in priors]).isnan().any(0)
        rows = stage.select_stacking_rows(stage.is_held_out & ~is_missing)
        targets = replace(stage.targets[rows], fits_bias=stage.targets.fits_bias[rows] & fits_bias)
        logits = torch.stack([candidate.logits[rows] for candidate in priors])
        result = fit_stacking(logits, targets, [*priors.values()], bias)
        result = stage.group.broadcast_object(result)
        weights = dict(zip(priors, result.weights.tolist(), strict=True))
        return EnsembleWeights(weights, result.bias, result.negative_log_evidence)

    def add_holdout_members(
        self, base: EnsembleWeights, candidates: Sequence[FittedCandidate]
    ) -> EnsembleWeights:
        """Return `base`, rescaled as a whole, with `candidates` that cover only some rows."""
        if not candidates:
            return base
        logits = sum(weight * candidate.logits for candidate, weight in base.weights.items())
        combined = replace(candidates[0], logits=torch.as_tensor(logits))
        priors = {combined: WeightPrior(1 - config.HOLDOUT_MEMBERS_WEIGHT)}
        priors |= dict.fromkeys(
            candidates, WeightPrior(config.HOLDOUT_MEMBERS_WEIGHT / len(candidates))
        )
        weights = self.fit_weights(priors, base.bias, fits_bias=False).weights
        scale = weights.pop(combined)
        return EnsembleWeights({c: scale * w for c, w in base.weights.items()} | weights, base.bias)

    def predict_held_out(self, fitted: EnsembleWeights) -> HeldOutPredictions:
        """Return approximate leave-one-out predictions for the labels of a stage with one graph.

        In a row where a member has no logits, the others' weights are scaled up.
        """
        stage, logits = self.stage, torch.stack([candidate.logits for candidate in fitted.weights])
        weights = torch.tensor([*fitted.weights.values()])[:, None, None]
        present_weights = (weights * ~logits.isnan()).sum(0).clamp(min=1e-9)
        combined = (weights * logits).nansum(0) * weights.sum() / present_weights + fitted.bias
        rows = stage.select_stacking_rows(stage.is_held_out)
        member_logits = logits[:, rows][weights.flatten() > 0].nan_to_num()
        combined[rows] -= estimate_loo_optimism(member_logits, combined[rows], stage.targets[rows])
        samples, outputs = stage.data.all_samples, combined.log_softmax(1, dtype=torch.float64)
        classes = stage.schema.classes
        return HeldOutPredictions(classes, samples.ids, samples.labels, outputs, samples.weights)

    def build_ensemble(
        self, fitted: EnsembleWeights, skipped: Sequence[Candidate], min_fraction: float
    ) -> Ensemble:
        """Return the ensemble of the candidates with at least `min_fraction` of the weight."""
        min_weight = min_fraction * sum(fitted.weights.values())
        weights = {c: weight for c, weight in fitted.weights.items() if weight >= min_weight}
        # One member that reads features always stays, for a later stage to start from.
        learners = (c for c in fitted.weights if not c.member.reads_labels)
        best = max(learners, key=fitted.weights.__getitem__)
        weights[best] = max(fitted.weights[best], 1e-6)
        if min_fraction:
            weights = {candidate: weight for candidate, weight in weights.items() if weight}
        total = sum(weights.values())
        results = [replace(c.result, weight=weights.get(c, 0) / total) for c in fitted.weights]
        by_weight = sorted(results, key=lambda result: -result.weight)
        histories = {result.name: result.history for result in by_weight if result.history.losses}
        return Ensemble(
            self.stage.schema,
            tuple(candidate.member for candidate in weights),
            tuple(weights.values()),
            tuple(fitted.bias.tolist()),
            summary=FitSummary(histories, [*results, *skipped]),
        )


def average_by_evidence(fits: Sequence[EnsembleWeights]) -> EnsembleWeights:
    """Return the Bayesian model average of `fits`, which have equal prior probabilities."""
    result, loss = fits[0], fits[0].negative_log_evidence
    for other in fits[1:]:
        loss = -float(np.logaddexp(-loss, -other.negative_log_evidence))
        result = result.interpolate_weights(other, math.exp(loss - other.negative_log_evidence))
    return replace(result, negative_log_evidence=loss + math.log(len(fits)))
