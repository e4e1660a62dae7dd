"""Scores from 0 to 1. They run in every epoch, where scikit-learn's would outweigh training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from ..devices import is_asynchronous
from ..errors import check_choice
from ..features.classes import ClassName

METRICS = ("accuracy", "roc_auc", "average_precision", "f1", "weighted_f1")
# Two classes count as imbalanced if one has less than this fraction of the labels.
MAX_RARE_FRACTION = 0.2
# Fewer labels than this say nothing about balance.
MIN_LABELS = 10


@dataclass(frozen=True)
class Metric:
    """With a `positive` class, "average_precision" and "f1" score it; else they average over the
    classes, as "roc_auc" does."""

    name: str = "accuracy"
    positive: ClassName | None = None

    def __post_init__(self) -> None:
        check_choice("metric", self.name, METRICS)

    @classmethod
    def from_labels(
        cls, requested: str | Metric, classes: Sequence[ClassName], labels: Tensor
    ) -> Metric:
        """Resolve "auto", and find the positive class: the rare one, else the second."""
        if isinstance(requested, Metric):
            return requested
        rare_class, counts = None, labels.bincount(minlength=2)
        is_binary = len(classes) == 2
        if (
            is_binary
            and len(labels) >= MIN_LABELS
            and 0 < counts.min() < MAX_RARE_FRACTION * len(labels)
        ):
            rare_class = int(counts.argmin())
        if requested == "auto":
            requested = "accuracy" if rare_class is None else "average_precision"
        positive = classes[1 if rare_class is None else rare_class] if is_binary else None
        return cls(requested, positive)

    def __call__(self, logits: Tensor, labels: Tensor, classes: Sequence[ClassName]) -> float:
        """Return the score, or NaN if the labels do not define it, as one class for a ranking."""
        return self.build_scorer(logits, labels, classes)(slice(None)) if len(labels) else math.nan

    def reduce_logits(self, logits: Tensor) -> Tensor:
        """Return the predicted classes if they suffice and save a copy to the host, else `logits`.

        The other methods take the result in place of `logits`.
        """
        is_reducible = self.name in ("accuracy", "weighted_f1") and is_asynchronous(logits.device)
        return logits.argmax(1) if is_reducible else logits

    def build_scorer(
        self, logits: Tensor, labels: Tensor, classes: Sequence[ClassName]
    ) -> Callable[[Any], float]:
        """Return a function from an index of rows to their score, which is cheap to bootstrap."""
        truth, values = labels.cpu().numpy(), logits.detach().cpu().numpy()
        positive = [i for i, name in enumerate(classes) if str(name) == str(self.positive)]
        has_positive = self.positive is not None and bool(positive) and self.name != "roc_auc"
        if self.name in ("roc_auc", "average_precision"):
            scored_classes: Any = positive if has_positive else np.unique(truth)
            if len(classes) == 2 and self.name == "roc_auc":
                scored_classes = scored_classes[-1:]  # both classes give the same area
            return self._build_ranking_scorer(values, truth, scored_classes)
        predicted = values.argmax(1) if values.ndim == 2 else values
        if self.name == "accuracy":
            is_correct = predicted == truth
            return lambda rows: np.count_nonzero(selected := is_correct[rows]) / len(selected)
        if self.name == "weighted_f1":
            return lambda rows: _compute_weighted_f1(predicted[rows], truth[rows])
        scored_classes = positive if has_positive else np.union1d(truth, predicted)
        return lambda rows: fmean(
            _compute_f1(predicted[rows] == c, truth[rows] == c) for c in scored_classes
        )

    def _build_ranking_scorer(
        self, logits: np.ndarray, truth: np.ndarray, scored_classes: Sequence[int]
    ) -> Callable[[Any], float]:
        integrate = _compute_roc_auc if self.name == "roc_auc" else _compute_average_precision
        # Dense ranks, highest score first: counting by rank needs no further sorting.
        ranks = {
            c: np.unique(-_compute_log_odds(logits, c), return_inverse=True)[1]
            for c in scored_classes
        }
        return lambda rows: fmean(
            integrate(*_count_by_threshold(ranks[c][rows], truth[rows] == c))
            for c in scored_classes
        )


def _compute_log_odds(logits: np.ndarray, class_index: int) -> np.ndarray:
    """Log-odds rank as the class's probability does, but never tie by rounding to 1."""
    if class_index >= logits.shape[1]:
        return np.zeros(len(logits))  # a class that the model was not trained on
    logits = logits.astype(np.float64)
    return logits[:, class_index] - np.logaddexp.reduce(np.delete(logits, class_index, 1).T)


def _count_by_threshold(ranks: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the true and the false positives at each distinct score, from the highest down."""
    counts = np.bincount(ranks)
    positives = np.bincount(ranks[is_positive], minlength=len(counts)).cumsum()[counts > 0]
    return positives, counts.cumsum()[counts > 0] - positives


def _compute_roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    pair_count = positives[-1] * negatives[-1]
    heights = positives - np.diff(positives, prepend=0) / 2
    return (np.diff(negatives, prepend=0) * heights).sum() / pair_count if pair_count else math.nan


def _compute_average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    if not positives[-1] or not negatives[-1]:
        return math.nan
    precision = positives / (positives + negatives)
    return (np.diff(positives, prepend=0) * precision).sum() / positives[-1]


def _compute_weighted_f1(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean of the classes' F1, weighted by their label counts."""
    classes, counts = np.unique(truth, return_counts=True)
    scores = [_compute_f1(predicted == c, truth == c) for c in classes]
    return np.average(scores, weights=counts).item()


def _compute_f1(is_predicted: np.ndarray, is_actual: np.ndarray) -> float:
    total = is_predicted.sum() + is_actual.sum()
    return 2 * (is_predicted & is_actual).sum() / total if total else math.nan
