"""Decides whether transfer helped, by a paired bootstrap on held-out labels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..ensemble.held_out import HeldOutPredictions
from ..training.metrics import Metric

# A verdict needs this many held-out labels, and that many outside the majority class.
MIN_LABELS = 30
MIN_MINORITY_LABELS = 10
# An interval within this many points of zero gives the outcome "no difference".
NEGLIGIBLE_POINTS = 1.0
# Widens the interval: the bootstrap assumes independence, but folds train on each other's labels.
FOLD_INFLATION = 1.2
NO_SKILL = (
    "Neither it nor training from scratch is clearly better than answering the commonest class."
)


@dataclass(frozen=True)
class Verdict:
    """`outcome` is "helped", "hurt", "no difference" or "cannot tell". Figures are in points.

    Attributes:
        labels: how many held-out labels each class has.
        seen_in_source: how many more were not counted, since the model had seen a label of theirs.
        interval: the 95% interval of `score - scratch`.
        reason: why there is no interval, where that is not for too few labels.
    """

    outcome: str
    metric: str
    labels: dict[str, int]
    seen_in_source: int = 0
    score: float | None = None
    scratch: float | None = None
    interval: tuple[float, float] | None = None
    reason: str = ""

    @property
    def headline(self) -> str:
        return {
            "helped": "Transfer helped",
            "hurt": "Transfer hurt",
            "no difference": "Transfer made no difference",
            "cannot tell": "We cannot tell whether transfer helped",
        }[self.outcome]

    @property
    def evidence(self) -> str:
        counts = [f"{count:,} of {name!r}" for name, count in self.labels.items()]
        listed = ", ".join(counts) if len(counts) <= 6 else f"{len(counts):,} classes"
        labels = f"{sum(self.labels.values()):,} held-out labels ({listed})"
        if self.reason:
            return self.reason
        if not self.labels:
            return "The target has no held-out labels."
        if self.interval is None or self.score is None or self.scratch is None:
            return f"There are too few labels to train from scratch and compare: {labels}."
        return (
            f"It scores {self.score:.1f} in {self.metric} against {self.scratch:.1f} from scratch: "
            f"{self.score - self.scratch:+.1f} points (95% interval {self.interval[0]:+.1f} to "
            f"{self.interval[1]:+.1f}), on {labels}."
        )

    def __str__(self) -> str:
        return f"{self.headline}. {self.evidence}"


def compare_with_controls(
    result: HeldOutPredictions | None,
    controls: Iterable[HeldOutPredictions],
    metric: Metric,
    has_folds: bool = False,
) -> Verdict:
    """Return the weakest verdict against `controls`, the predictions of models without the source.

    The controls are consumed lazily, and only while a claim of help or harm still holds.
    """
    if result is None:
        return Verdict("cannot tell", metric.name, {})
    verdict = Verdict("cannot tell", metric.name, _count_labels(result))
    total = sum(verdict.labels.values())
    if total < MIN_LABELS or total - max(verdict.labels.values()) < MIN_MINORITY_LABELS:
        return verdict
    for index, control in enumerate(controls):
        comparison = _compare_pair(result.select_nodes(control.ids), control, metric, has_folds)
        if (
            not index
            or _get_margin(comparison) < _get_margin(verdict)
            or comparison.outcome != verdict.outcome
        ):
            is_claim = comparison.outcome in ("helped", "hurt")
            is_contrary = index and is_claim and comparison.outcome != verdict.outcome
            verdict = replace(comparison, outcome="cannot tell") if is_contrary else comparison
        # The controls after the second are weaker ones, which only a claim of help must beat.
        if verdict.outcome not in ("helped", "hurt") or (index and verdict.outcome == "hurt"):
            break
    return verdict


def _compare_pair(
    result: HeldOutPredictions, control: HeldOutPredictions, metric: Metric, has_folds: bool
) -> Verdict:
    scores = result.compute_score(metric), control.compute_score(metric)
    resampled = result.compute_bootstrap_scores(metric), control.compute_bootstrap_scores(metric)
    inflation = FOLD_INFLATION if has_folds else 1
    radius = 1.96 * float(np.nanstd(resampled[0] - resampled[1])) * inflation
    difference, winner = scores[0] - scores[1], int(scores[1] > scores[0])
    # Between two models that have both learned nothing, a difference is noise.
    chance = result.compute_majority_score(metric)
    has_learned = scores[winner] - 2.5 * np.nanstd(resampled[winner]) > chance or math.isnan(chance)
    labels = _count_labels(result)
    if abs(difference) > radius and not has_learned:
        return Verdict("cannot tell", metric.name, labels, 0, *scores, reason=NO_SKILL)
    outcome = ("helped", "hurt")[winner] if abs(difference) > radius else "cannot tell"
    outcome = "no difference" if abs(difference) + radius <= NEGLIGIBLE_POINTS else outcome
    interval = difference - radius, difference + radius
    return Verdict(outcome, metric.name, labels, 0, *scores, interval)


def _get_margin(verdict: Verdict) -> float:
    return min(map(abs, verdict.interval or [0]))


def _count_labels(result: HeldOutPredictions) -> dict[str, int]:
    counts = result.labels.bincount().tolist()
    return {str(result.classes[i]): count for i, count in enumerate(counts) if count}
