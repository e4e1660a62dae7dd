"""Base classes of the members that read their inputs through a `FeatureProjector`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ...features.aggregates import Block
from ...features.labels import LabeledNodes
from ...features.prepared import PreparedGraph
from ...features.projection import FeatureProjector
from ...features.statistics import compute_size_weight, sample_node_ids
from .base import Member

CHUNK_ROW_COUNT = 2**13
# Below this rate of unseen categories, a member's logits are not recentered.
MIN_RECENTERING_WEIGHT = 0.1


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectedMember(Member):
    projector: FeatureProjector

    def compute_embeddings(self, graph: PreparedGraph) -> Tensor:
        aggregates = self.projector.get_aggregates(graph)
        return compute_in_chunks(partial(aggregates.get_block, Block.SMOOTHED), graph, None)


@dataclass(frozen=True, kw_only=True, eq=False)
class AggregateMember(ProjectedMember):
    """Reads each node's neighbor aggregates. Its logits exclude the log prior.

    Unseen categories shift all nodes' logits alike, which says nothing about the classes. So as far
    as a graph has them, its logits are recentered on `mean_logits`, the held-out training mean.
    """

    mean_logits: Tensor | None = None

    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        logits, node_count = self.compute_raw_logits(graph, ids), graph.node_count
        weight = self.projector.compute_unseen_category_rate(graph)
        weight *= compute_size_weight(node_count)
        if self.mean_logits is None or weight < MIN_RECENTERING_WEIGHT:
            return logits
        graph_mean = self.projector.get_or_compute(
            graph,
            self.mean_logits,
            lambda: self.compute_raw_logits(graph, sample_node_ids(node_count)).mean(0),
        )
        return logits + weight * (self.mean_logits - graph_mean)

    @abstractmethod
    def compute_raw_logits(self, graph: PreparedGraph, ids: Tensor | None) -> Tensor:
        """Return the logits before recentering."""


def compute_in_chunks(
    compute_rows: Callable[[Tensor], Tensor], graph: PreparedGraph, ids: Tensor | None
) -> Tensor:
    """Return `compute_rows` of `ids` or all nodes, called on chunks to bound the memory."""
    chunks = (torch.arange(graph.node_count) if ids is None else ids).split(CHUNK_ROW_COUNT)
    first = compute_rows(chunks[0])
    result = first.new_empty(sum(map(len, chunks)), first.shape[1])
    for chunk, rows in zip(chunks, result.split(CHUNK_ROW_COUNT), strict=True):
        rows.copy_(first if chunk is chunks[0] else compute_rows(chunk))
    return result
