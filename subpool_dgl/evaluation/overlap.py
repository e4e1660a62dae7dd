"""The separate score on target nodes that had a label in the source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ..ensemble.held_out import HeldOutPredictions
from ..ensemble.label_record import hash_nodes
from ..features.classes import remap_labels
from ..features.splits import Split
from .job import Job


@dataclass(frozen=True)
class OverlapScore:
    """Scores in percent. `--json` writes these fields under `seen_before`.

    Attributes:
        nodes: how many nodes overlap.
        repeating: the score of repeating the source's label, or NaN for a saved model.
    """

    nodes: int
    score: float
    repeating: float

    @classmethod
    def from_predictions(
        cls, job: Job, sources: Sequence[Split], predictions: HeldOutPredictions
    ) -> OverlapScore:
        source_labels: dict[int, int] = {}
        for source in sources:
            nodes = remap_labels(job.classes, source.data, source.non_test_labels)
            keys = hash_nodes(source.data, nodes.ids).tolist()
            source_labels.update(zip(keys, nodes.labels.tolist(), strict=True))
        keys = hash_nodes(job.target, predictions.ids).tolist()
        labels = torch.tensor([source_labels.get(key, -1) for key in keys])
        one_hot = labels[:, None] == torch.arange(predictions.log_probabilities.shape[1])
        repeated = replace(predictions, log_probabilities=one_hot.double())
        repeating = repeated.compute_score(job.metric) if source_labels else math.nan
        return cls(len(labels), predictions.compute_score(job.metric), repeating)
