"""The labeled nodes that one stage learns from, across its graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..features.labels import LabeledNodes, assign_stratified_folds
from ..features.prepared import PreparedGraph
from ..training.objectives import GraphLabels

# A learner that is too costly to cross-fit holds out one of this many folds.
HOLDOUT_FOLD_COUNT = 5


@dataclass(frozen=True)
class LabeledSamples:
    """The labeled nodes of several graphs, as one sequence of rows.

    Attributes:
        weights: for each row, the inverse of the probability that subsampling kept it.
    """

    parts: Sequence[GraphLabels]
    weights: Tensor

    @classmethod
    def from_parts(cls, parts: Sequence[GraphLabels]) -> LabeledSamples:
        return cls(parts, torch.ones(sum(len(nodes) for _, nodes in parts)))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, mask: Tensor) -> LabeledSamples:
        masks = mask.split([len(nodes) for _, nodes in self.parts])
        parts = [(graph, nodes[m]) for (graph, nodes), m in zip(self.parts, masks, strict=True)]
        return LabeledSamples(parts, self.weights[mask])

    def __add__(self, other: LabeledSamples) -> LabeledSamples:
        return LabeledSamples([*self.parts, *other.parts], torch.cat([self.weights, other.weights]))

    @cached_property
    def ids(self) -> Tensor:
        return torch.cat([nodes.ids for _, nodes in self.parts])

    @cached_property
    def labels(self) -> Tensor:
        return torch.cat([nodes.labels for _, nodes in self.parts])

    @property
    def graphs(self) -> list[PreparedGraph]:
        return [graph for graph, _ in self.parts]

    @property
    def largest_graph(self) -> PreparedGraph:
        return max(self.graphs, key=lambda graph: graph.node_count)

    @property
    def non_empty_parts(self) -> list[GraphLabels]:
        return [part for part in self.parts if len(part[1])]

    def gather_rows(self, compute_rows: Callable[[PreparedGraph, Tensor], Tensor]) -> Tensor:
        """Return `compute_rows(graph, ids)` of every part, concatenated."""
        parts = self.non_empty_parts or self.parts[:1]
        return torch.cat([compute_rows(graph, nodes.ids) for graph, nodes in parts])

    def compute_weighted_mean(self, rows: Tensor) -> Tensor:
        return self.weights @ rows / self.weights.sum()

    def subsample_classes(self, max_count: int, seed: int) -> LabeledSamples:
        """Return about `max_count` rows. The largest classes are undersampled, and reweighted."""
        if len(self) <= max_count:
            return self
        counts = self.labels.bincount()
        ascending = counts.sort().values
        quotas = (max_count - ascending.cumsum(0) + ascending) / torch.arange(len(counts), 0, -1)
        probabilities = (quotas.max() / counts).clamp(max=1)[self.labels]
        draws = torch.rand(len(self), generator=torch.Generator().manual_seed(seed))
        return LabeledSamples(self.parts, self.weights / probabilities)[draws < probabilities]


@dataclass(frozen=True)
class TrainingData:
    """Members train on `training`. `validation` only stops them early and sets their weights."""

    training: LabeledSamples
    validation: LabeledSamples
    class_count: int
    seed: int

    @cached_property
    def all_samples(self) -> LabeledSamples:
        return self.training + self.validation

    def mask_fold(self, fold: int) -> Tensor:
        """Return a mask of one stratified fold of `training`."""
        return assign_stratified_folds(self.training.labels, HOLDOUT_FOLD_COUNT, self.seed) == fold

    def ensure_validation(self) -> tuple[TrainingData, Tensor]:
        """Return data that has validation labels, and their mask within `all_samples`."""
        if len(self.validation):
            return self, torch.arange(len(self.all_samples)) >= len(self.training)
        mask = self.mask_fold(0)
        return replace(self, training=self.training[~mask], validation=self.training[mask]), mask


def compute_log_prior(labels: Tensor, class_count: int, weights: Tensor | None = None) -> Tensor:
    """Return the logarithms of the class frequencies, with a pseudo-count of 0.5."""
    counts = labels.bincount(weights, minlength=class_count).float() + 0.5
    return (counts / counts.sum()).log()


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    return torch.zeros(len(labels), class_count).scatter_(1, labels[:, None], 1)


def scatter_one_hot(nodes: LabeledNodes, node_count: int, class_count: int) -> Tensor:
    """Return a one-hot row for each of `nodes`, and a zero row for every other node."""
    rows = torch.zeros(node_count, class_count)
    rows[nodes.ids, nodes.labels] = 1
    return rows


def scatter_logits(mask: Tensor, logits: Tensor) -> Tensor:
    """Return `logits` in the rows under `mask`, and NaN in the others."""
    result = torch.full((len(mask), logits.shape[1]), torch.nan)
    result[mask] = logits
    return result


def center_logits(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, keepdim=True)
