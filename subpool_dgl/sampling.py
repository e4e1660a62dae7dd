"""The samplers: each turns a graph into the matrix of who is pooled into whom."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
lazy import dgl

from .data.types import EdgesLike
from .errors import InputError, TooLargeError, check_choice, check_count, check_number
from .memory import MIN_CHECKED_BYTES, get_available_bytes
from .ops import Pattern, sample_khop, sample_random_walks
from .settings import Settings
from .sparse.adjacency import DIRECTIONS, MAX_NODES, read_edges
from .sparse.edge_values import (
    WeightName,
    check_weight_name,
    compute_entry_values,
    read_edge_weights,
)
from .sparse.matrix import PoolingMatrix

type Sampler = Callable[[dgl.DGLGraph], PoolingMatrix]

MAX_HOPS = 10_000
MAX_STEPS_PER_NODE = 10_000_000
MAX_SEED = 2**63 - 1


class BuiltInSampler:
    """What KHop and RandomWalk share: reading the graph, the seed, and the memory limit."""

    direction: str
    seed: int | None
    max_bytes: float | None
    weight: WeightName | None = None
    _size_hint: str

    def __call__(
        self, graph: EdgesLike, num_nodes: int | None = None, *, max_bytes: float | None = None
    ) -> PoolingMatrix:
        """Sample a DGL or PyG graph, a SciPy adjacency, or a 2 x E edge index with `num_nodes`."""
        edges = read_edges(graph, num_nodes)
        neighbors, weights = edges.build_pattern(self.direction), None
        if self.weight is not None:
            edge_weights = read_edge_weights(graph, self.weight)
            weights = compute_entry_values(edges, edge_weights, neighbors, self.direction)
        return self.sample_neighbors(neighbors, max_bytes, weights).to(edges.device)

    def sample_neighbors(
        self, neighbors: Pattern, max_bytes: float | None = None, weights: np.ndarray | None = None
    ) -> PoolingMatrix:
        """Sample a graph whose row i lists where one step in `direction` leads from i."""
        if self.weight is not None and weights is None:
            raise InputError(f"{self} needs a weight for each step")
        node_count = neighbors.row_count
        limit = self.max_bytes if max_bytes is None else max_bytes
        if limit is None:
            # Symmetrising, and later the transpose, each need as much again.
            limit = (
                MIN_CHECKED_BYTES
                if 8 * node_count**2 < MIN_CHECKED_BYTES
                else get_available_bytes() // 3
            )
        check_number("max_bytes", limit, 0)
        indptr_bytes = 8 * (node_count + 1)
        max_entries = min(int(limit) - indptr_bytes, 2**60) // 4
        try:
            if max_entries < node_count:
                raise OverflowError(node_count)
            pattern = self._sample_pattern(neighbors, weights, max_entries)
        except OverflowError as error:
            (entries,) = error.args
            raise TooLargeError(
                f"{self} would give about {entries:,} entries or more "
                f"({_format_bytes(4 * entries + indptr_bytes)}), past the limit of "
                f"{_format_bytes(limit)}: {self._size_hint}, or raise max_bytes"
            ) from None
        return PoolingMatrix(pattern)

    def _sample_pattern(
        self, neighbors: Pattern, weights: np.ndarray | None, max_entries: int
    ) -> Pattern:
        raise NotImplementedError

    def _validate_options(self) -> None:
        check_choice("direction", self.direction, DIRECTIONS)
        if self.seed is not None:
            check_count("seed", self.seed, 0, MAX_SEED)
        if self.max_bytes is not None:
            check_number("max_bytes", self.max_bytes, 0)

    def _draw_seed(self) -> int:
        return int(torch.randint(MAX_SEED, (), device="cpu") if self.seed is None else self.seed)


@dataclass(frozen=True)
class KHop(BuiltInSampler):
    """SP: every node within `k` hops (equation 6 of the paper).

    Args:
        k: 0 gives the identity.
        direction: "both" takes edges as undirected, "in" follows them backwards, "out" forwards.
        max_neighbors: keep a uniform sample of this many from a larger row, besides the centre.
        seed: for that sample. None takes the model's seed, or one from torch's generator.
        max_bytes: refuse a larger result. None allows a third of the memory that is available.
    """

    k: int = Settings.k
    direction: str = Settings.hop_direction
    max_neighbors: int | None = None
    seed: int | None = None
    max_bytes: float | None = None

    _size_hint = "set max_neighbors, lower k, use RandomWalk"

    def __post_init__(self) -> None:
        check_count("k", self.k, 0, MAX_HOPS)
        if self.max_neighbors is not None:
            check_count("max_neighbors", self.max_neighbors, 0, MAX_NODES)
        self._validate_options()

    def _sample_pattern(
        self, neighbors: Pattern, weights: np.ndarray | None, max_entries: int
    ) -> Pattern:
        cap = self.max_neighbors
        limits = (MAX_NODES, 0) if cap is None else (cap, self._draw_seed())
        arrays = sample_khop(neighbors.view, self.k, *limits, max_entries)
        return Pattern(arrays, neighbors.row_count, cap is None and neighbors.is_symmetric)


@dataclass(frozen=True)
class RandomWalk(BuiltInSampler):
    """SP++: every node that a node's walks visit (equation 9 of the paper).

    Args:
        length: steps per walk. A walk ends early at a dead end.
        walks: walks per node.
        symmetric: also put i in j's row when j is in i's.
        direction, seed, max_bytes: as for `KHop`.
        weight: step in proportion to this key of `edata`, or with True to a SciPy matrix's values.
            Parallel edges add up. In "both", a link listed both ways takes the larger sum.
    """

    length: int = Settings.walk_length
    walks: int = Settings.walks
    direction: str = Settings.walk_direction
    symmetric: bool = True
    seed: int | None = None
    max_bytes: float | None = None
    weight: WeightName | None = None

    _size_hint = "give RandomWalk fewer or shorter walks, use KHop with max_neighbors"

    def __post_init__(self) -> None:
        check_count("length", self.length, 0, MAX_HOPS)
        check_count("walks", self.walks, 0, MAX_STEPS_PER_NODE)
        if self.length * self.walks > MAX_STEPS_PER_NODE:
            raise InputError(f"length times walks must be at most {MAX_STEPS_PER_NODE:,}")
        check_weight_name("weight", self.weight)
        self._validate_options()

    def _sample_pattern(
        self, neighbors: Pattern, weights: np.ndarray | None, max_entries: int
    ) -> Pattern:
        symmetric = bool(self.symmetric)
        plan = self.length, self.walks, self._draw_seed(), symmetric
        arrays = sample_random_walks(neighbors.view, weights, *plan, max_entries)
        return Pattern(arrays, neighbors.row_count, symmetric)


def _format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:,.0f} bytes"
