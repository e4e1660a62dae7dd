"""The result of a fit: a schema, and one member or a weighted combination of several."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from ..features.labels import LabeledNodes
from ..features.prepared import PreparedGraph
from ..training.loop import History
from .candidates import Candidate
from .findings import LeakyFeature, SelectionBias
from .label_record import TrainingLabelRecord
from .members.base import Member
from .schema import Schema


@dataclass(frozen=True)
class FitSummary:
    """What a fit reports besides the model. Model files do not store it.

    Attributes:
        histories: each training's learning curves, by name.
        target_only: the same procedure's ensemble without the source, if that came at no cost.
    """

    histories: dict[str, History] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)
    target_only: Ensemble | None = None
    selection_bias: SelectionBias | None = None


@dataclass(frozen=True)
class Ensemble:
    """Predicts the softmax of `bias` plus the weighted sum of the members' logits.

    Attributes:
        is_mixture: the members' probabilities are averaged instead, as in formats 1 and 2.
        fallback: fitted without `leaky_features`, for graphs in which one is unavailable.
        calibration: held-out misses and hits by class and score, from `count_outcomes`.
    """

    schema: Schema
    members: tuple[Member, ...]
    weights: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] | None = None
    is_mixture: bool = False
    label_record: TrainingLabelRecord = field(default_factory=TrainingLabelRecord)
    leaky_features: tuple[LeakyFeature, ...] = ()
    fallback: Ensemble | None = None
    calibration: Tensor | None = None
    summary: FitSummary = field(default_factory=FitSummary)

    @property
    def reads_labels(self) -> bool:
        return any(member.reads_labels for member in self.members)

    @property
    def bias_tensor(self) -> Tensor:
        return torch.tensor(self.bias or [0.0] * len(self.schema.classes))

    def compute_log_probabilities(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None = None
    ) -> Tensor:
        """Return float64 log-probabilities of shape (node_count, class_count), for `ids` or all.

        Args:
            known: the labels that members may propagate, as indices into the schema's classes.
        """
        return self.combine_logits(m.compute_logits(graph, known, ids) for m in self.members)

    def combine_logits(self, member_logits: Iterable[Tensor]) -> Tensor:
        """Return float64 log-probabilities from each member's logits, differentiably."""
        pairs = zip(member_logits, self.weights, strict=True)
        if self.is_mixture:
            terms = (x.log_softmax(1, dtype=torch.float64) + math.log(w) for x, w in pairs)
        else:
            terms = (w * pad_logits(x, len(self.schema.classes)) for x, w in pairs)
        logits = reduce(torch.logaddexp if self.is_mixture else torch.add, terms)
        return (logits + self.bias_tensor).log_softmax(1, dtype=torch.float64)


def pad_logits(logits: Tensor, class_count: int) -> Tensor:
    """Return `class_count` columns. A class that a member lacks gets the mean of its logits."""
    if not (added_count := class_count - logits.shape[1]):
        return logits
    return torch.cat([logits, logits.mean(1, keepdim=True).expand(-1, added_count)], 1)
