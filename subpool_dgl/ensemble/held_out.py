"""A model's predictions for labels that it did not train on, and their scores in percent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..features.classes import Classes, map_class_indices, remap_labels
from ..features.labels import LabeledNodes
from ..features.prepared import GraphStore
from ..features.splits import Split
from ..training.metrics import Metric
from .context import Predictor

# The log-probability of a class that a model lacks: below any that it predicts.
UNKNOWN_CLASS_LOG_PROBABILITY = -1e30
# The bootstrap draws this many resamples, or a quarter of that from `LARGE_SAMPLE_SIZE` labels.
RESAMPLE_COUNT, LARGE_SAMPLE_SIZE = 400, 20_000


class ClassResult(NamedTuple):
    """One class's rates in percent. The precision is NaN if the class was never predicted."""

    name: str
    label_count: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class HeldOutPredictions:
    """Labeled nodes of one graph, with a model's log-probabilities for them.

    Attributes:
        labels: indices into `classes`.
        log_probabilities: a column for each of `classes`, then for each that only the model has.
        weights: the number of labels that each row represents, if the labels were subsampled.
    """

    classes: Classes
    ids: Tensor
    labels: Tensor
    log_probabilities: Tensor
    weights: Tensor | None = None

    @classmethod
    def from_predictor(
        cls, model: Predictor, target: Split, classes: Classes, store: GraphStore
    ) -> HeldOutPredictions:
        """Return the predictions for `target.test`, whose labels index the graph's `classes`."""
        test = target.test
        outputs = model.run_ensemble(model.ensemble, target, store, test.ids)
        columns = _map_columns(classes, model.ensemble.schema.classes, target.data)
        shape = len(test), max(len(classes), max(columns) + 1)
        aligned = outputs.new_full(shape, UNKNOWN_CLASS_LOG_PROBABILITY)
        aligned[:, columns] = outputs
        return cls(classes, test.ids, test.labels, aligned)

    @classmethod
    def concatenate_folds(cls, folds: Sequence[HeldOutPredictions]) -> HeldOutPredictions | None:
        if not folds:
            return None
        tensors = zip(*((f.ids, f.labels, f.log_probabilities) for f in folds), strict=True)
        return cls(folds[0].classes, *map(torch.cat, tensors))

    def __getitem__(self, rows: Tensor) -> HeldOutPredictions:
        tensors = self.ids[rows], self.labels[rows], self.log_probabilities[rows]
        weights = None if self.weights is None else self.weights[rows]
        return HeldOutPredictions(self.classes, *tensors, weights)

    def select_nodes(self, ids: Tensor) -> HeldOutPredictions:
        """Return the rows of `ids`, in that order. Each must be among `self.ids`."""
        sorted_ids, order = self.ids.sort()
        return self[order[torch.searchsorted(sorted_ids, ids)]]

    def remap_classes(self, classes: Classes, target: GraphData) -> HeldOutPredictions:
        """Return a copy whose labels and columns follow a model's `classes`, not the graph's."""
        labels = remap_labels(classes, target, LabeledNodes(self.ids, self.labels)).labels
        outputs = self.log_probabilities[:, _map_columns(self.classes, classes, target)]
        return replace(self, classes=classes, labels=labels, log_probabilities=outputs)

    def compute_score(self, metric: Metric) -> float:
        return 100 * metric(self.log_probabilities, self.labels, self.classes)

    def compute_majority_score(self, metric: Metric) -> float:
        """Return the score of always predicting the most frequent class."""
        counts = self.labels.bincount(minlength=max(2, len(self.classes))).double()
        return 100 * metric(counts.expand(len(self.labels), -1), self.labels, self.classes)

    def compute_bootstrap_scores(self, metric: Metric) -> np.ndarray:
        """Return the scores of resamples, which are paired between predictions of equal length."""
        random, size = np.random.default_rng(0), len(self.ids)
        scorer = metric.build_scorer(self.log_probabilities, self.labels, self.classes)
        count = RESAMPLE_COUNT if size < LARGE_SAMPLE_SIZE else RESAMPLE_COUNT // 4
        return 100 * np.array([scorer(random.integers(size, size=size)) for _ in range(count)])

    def compute_interval(self, metric: Metric) -> tuple[float, float]:
        """Return the union of the 95% bootstrap and Wilson intervals of the score.

        The bootstrap alone is too narrow with few labels: it cannot show errors that did not occur.
        """
        low, high = np.nanquantile(self.compute_bootstrap_scores(metric), [0.025, 0.975])
        counts, rate = self.labels.unique(return_counts=True)[1], self.compute_score(metric) / 100
        uses_all_labels = metric.positive is None or metric.name in ("accuracy", "weighted_f1")
        term = 1.96**2 / int(counts.sum() if uses_all_labels else counts.min())
        radius = math.sqrt(max(0, term * rate * (1 - rate)) + term**2 / 4)
        wilson = [100 * (rate + term / 2 + sign * radius) / (1 + term) for sign in (-1, 1)]
        return float(min(low, wilson[0])), float(max(high, wilson[1]))

    def compute_class_results(self) -> list[ClassResult]:
        """Return the result of each class that has labels."""
        predictions, width = self.log_probabilities.argmax(1), self.log_probabilities.shape[1]
        groups = (self.labels, predictions, predictions[predictions == self.labels])
        actual, predicted, correct = (values.bincount(minlength=width) for values in groups)
        rates = 100 * correct / torch.stack([predicted, actual, (predicted + actual) / 2])
        rows = zip(map(str, self.classes), actual.tolist(), *rates.tolist(), strict=False)
        return [ClassResult(*row) for row in rows if row[1]]


def _map_columns(classes: Classes, model_classes: Classes, target: GraphData) -> list[int]:
    if target.class_names is None:
        return list(range(len(model_classes)))
    return map_class_indices(classes, model_classes)
