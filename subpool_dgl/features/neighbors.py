"""Sums, means and personalized PageRank over each node's neighbors, on the host."""

import numpy as np
import torch
from torch import Tensor

from ..ops import Pattern
from ..sparse.product import SparseMatrix
from .prepared import PreparedGraph


class Neighbors:
    """A graph's adjacency without self-loops. Methods return a row for each of `ids`, or all nodes.

    Attributes:
        degrees: shape (node_count, 1).
    """

    def __init__(self, with_loops: Pattern) -> None:
        node_count = with_loops.row_count
        indices = with_loops.indices[with_loops.indices != with_loops.compute_entry_rows()]
        self.pattern = Pattern((with_loops.indptr - np.arange(node_count + 1), indices), node_count)
        self.degrees = torch.from_numpy(self.pattern.row_sizes).float()[:, None]

    @classmethod
    def from_graph(cls, graph: PreparedGraph, direction: str = "both") -> Neighbors:
        """Return the graph's neighbors in `direction`, cached for the job."""
        return graph.job_cache.get_or_compute(
            ("neighbors", direction), lambda: cls(graph.messages.get_neighbors(direction))
        )

    def compute_sum(
        self, x: Tensor, ids: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """Return the sum of the neighbors' rows of `x`, scaled by the per-node `weights`."""
        pattern = select_pattern_rows(self.pattern, ids)
        values = None if weights is None else weights.flatten().numpy()[pattern.indices]
        return SparseMatrix(pattern, values)(x.contiguous())

    def compute_mean(self, x: Tensor, ids: Tensor | None = None) -> Tensor:
        """Return the mean of the neighbors' rows of `x`, which is 0 for an isolated node."""
        return self.compute_sum(x, ids).div_(select_rows(self.degrees, ids).clamp(min=1))

    def propagate_ppr(self, x: Tensor, restart: float, step_count: int) -> Tensor:
        """Return `x` after power iterations of personalized PageRank, with self-loops.

        Args:
            restart: the teleport probability.
        """
        result, teleport, step_weight = x, restart * x, (1 - restart) / (self.degrees + 1)
        for _ in range(step_count):
            result = torch.addcmul(teleport, self.compute_sum(result).add_(result), step_weight)
        return result


def select_pattern_rows(pattern: Pattern, ids: Tensor | None) -> Pattern:
    return pattern if ids is None else pattern.select_rows(ids.contiguous().numpy())


def select_rows(x: Tensor, ids: Tensor | None) -> Tensor:
    return x if ids is None else x.index_select(0, ids)
