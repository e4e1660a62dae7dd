"""Label-free aggregates of each node's neighborhood, computed once for all members."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property, partial

import torch
from torch import Tensor

from ..cache import Cache
from ..ops import segment_max
from ..sampling import RandomWalk
from ..sparse.product import SparseMatrix
from .neighbors import Neighbors, select_pattern_rows, select_rows
from .prepared import PreparedGraph
from .statistics import sample_node_ids
from .structural import MEASURE_WIDTH, compute_structural_features

# Larger blocks are not cached: the requested rows are aggregated in each call.
MAX_CACHED_ELEMENTS = 2**23


class Block(StrEnum):
    """A group of aggregate columns. Model files store these values."""

    SELF = "own"
    NEIGHBOR_MEAN = "neighbours"
    IN_MEAN = "in"
    OUT_MEAN = "out"
    TWO_HOP_MEAN = "second"  # the neighbors' mean of NEIGHBOR_MEAN
    WEIGHTED_MEAN = "weighted"  # over the node and its in-neighbors, by the edge weights
    SELF_MINUS_MEAN = "contrast"
    SMOOTHED = "smooth"  # the mean over the node and its neighbors, applied twice
    WALK_MEAN = "walks"  # over the nodes that its random walks visit
    MAX = "most"  # over the node and its neighbors
    MIN = "least"
    STRUCTURE = "structure"
    STRUCTURE_RANKS = "structure ranks"  # STRUCTURE without the bins


class NeighborAggregates(Cache):
    """The blocks of `self_features`, which has a row per node. `ids` of None selects all nodes."""

    def __init__(self, graph: PreparedGraph, self_features: Tensor, walks: RandomWalk) -> None:
        self.self_features, self.walks = self_features, walks
        self.messages, self.dgl_graph = graph.messages, graph.data.graph
        self.neighbors = {d: Neighbors.from_graph(graph, d) for d in _get_directions(graph)}
        # `job_cache` holds this object, so a reference to it would be a cycle that is freed late.
        self.structure_cache = graph.job_cache.get_or_compute("aggregate structure", Cache)

    def concatenate_blocks(self, blocks: Sequence[str], ids: Tensor) -> Tensor:
        return torch.cat([self.get_block(block, ids) for block in blocks], 1)

    def get_block(self, block: str, ids: Tensor | None) -> Tensor:
        if self.self_features.numel() > MAX_CACHED_ELEMENTS:
            return self._compute_block(block, ids)
        values = self.get_or_compute(block, lambda: self._compute_block(block, None))
        return select_rows(values, ids)

    def get_pooling_matrix(self, block: str, ids: Tensor | None) -> SparseMatrix:
        """Return the matrix that maps `self_features` to WALK_MEAN or WEIGHTED_MEAN."""
        if block == Block.WEIGHTED_MEAN:
            mean = self.messages.get_normalized("mean")
            return mean if ids is None else mean.select_rows(ids.numpy())
        sample = partial(self.messages.sample_matrix, self.walks, self.dgl_graph)
        matrix = self.structure_cache.get_or_compute(self.walks, sample)
        pattern = select_pattern_rows(matrix.pattern, ids)
        return SparseMatrix(pattern, row_scales=1 / pattern.row_sizes)

    def get_moments(self, blocks: Sequence[str]) -> Tensor:
        """Return each column's mean and standard deviation, with shape (2, column_count)."""

        def compute_moments(block: str) -> Tensor:
            sample = self.get_block(block, sample_node_ids(len(self.self_features))).double()
            mean = sample.mean(0)
            variance = (sample - mean).square().mean(0)
            # The added term keeps standardization from amplifying a rare flag.
            return torch.stack([mean, (variance + 0.1 * variance.median() + 1e-6).sqrt()]).float()

        key = "moments", *blocks
        return self.get_or_compute(key, lambda: torch.cat([*map(compute_moments, blocks)], 1))

    @cached_property
    def _neighbor_mean(self) -> Tensor:
        return self._compute_mean("both", self.self_features, None)

    @cached_property
    def _negated_features(self) -> Tensor:
        return -self.self_features

    def _compute_block(self, block: str, ids: Tensor | None) -> Tensor:
        x = self.self_features
        match block:
            case Block.SELF:
                return select_rows(x, ids)
            case Block.NEIGHBOR_MEAN:
                return select_rows(self._neighbor_mean, ids)
            case Block.IN_MEAN | Block.OUT_MEAN:
                return self._compute_mean(block, x, ids)
            case Block.TWO_HOP_MEAN:
                return self._compute_mean("both", self._neighbor_mean, ids)
            case Block.SELF_MINUS_MEAN:
                return select_rows(x, ids) - select_rows(self._neighbor_mean, ids)
            case Block.SMOOTHED:
                return self._compute_smoothed(ids)
            case Block.WALK_MEAN | Block.WEIGHTED_MEAN:
                return self.get_pooling_matrix(block, ids)(x)
            case Block.MAX | Block.MIN:
                pattern = select_pattern_rows(self.messages.get_neighbors("both"), ids)
                if block == Block.MAX:
                    return segment_max(pattern, x)
                return -segment_max(pattern, self._negated_features)
            case Block.STRUCTURE_RANKS:
                return self._compute_block(Block.STRUCTURE, ids)[:, ::MEASURE_WIDTH]
            case Block.STRUCTURE:
                # In an undirected graph, the in-degree repeats the out-degree.
                skip_count = int(self.messages.pattern.is_symmetric)
                compute = partial(compute_structural_features, self.messages, skip_count)
                return select_rows(self.structure_cache.get_or_compute(block, compute), ids)
        raise KeyError(block)

    def _compute_mean(self, direction: str, x: Tensor, ids: Tensor | None) -> Tensor:
        """Return the neighbors' mean of `x`. An isolated node gets its own row."""
        neighbors = self.neighbors[direction]
        mean = neighbors.compute_mean(x, ids)
        isolated = (select_rows(neighbors.degrees, ids) == 0).nonzero()[:, 0]
        mean[isolated] = x[isolated if ids is None else ids[isolated]]
        return mean

    def _compute_smoothed(self, ids: Tensor | None) -> Tensor:
        neighbors, x, mean = self.neighbors["both"], self.self_features, self._neighbor_mean
        loop_weights = 1 / (neighbors.degrees + 1)
        total = neighbors.compute_sum(x, ids, loop_weights)
        total = total + neighbors.compute_sum(mean, ids, 1 - loop_weights)
        loop_weights, x, mean = (select_rows(values, ids) for values in (loop_weights, x, mean))
        return loop_weights * (total + mean.lerp(x, loop_weights))


def get_mean_blocks(graph: PreparedGraph) -> tuple[str, ...]:
    """Return SELF, and the blocks of neighbor means that apply to `graph`."""
    weighted = () if graph.messages.edge_weights is None else (Block.WEIGHTED_MEAN,)
    directed = _get_directions(graph)[1:]
    return (Block.SELF, Block.NEIGHBOR_MEAN, Block.TWO_HOP_MEAN, *directed, *weighted)


def compute_log_degrees(graph: PreparedGraph) -> Tensor:
    """Return log(1 + degree), with a column per direction."""
    degrees = [Neighbors.from_graph(graph, name).degrees for name in _get_directions(graph)]
    return torch.cat(degrees, 1).log1p()


def _get_directions(graph: PreparedGraph) -> tuple[str, ...]:
    return ("both",) if graph.messages.pattern.is_symmetric else ("both", "in", "out")
