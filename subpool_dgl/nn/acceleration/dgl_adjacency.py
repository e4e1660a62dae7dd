"""The sparse matrices of a DGLGraph or block as it is, with its parallel edges and loops."""

from functools import cached_property

import dgl
import numpy as np
import torch
from torch import Tensor

from ...cache import Cache
from ...ops import Pattern, segment_max, upload_array
from ...sparse.adjacency import EdgeArrays, get_endpoints
from ...sparse.product import SparseMatrix, WeightedMatrix

# The exponents of the destination's in-degree and of the source's out-degree in a message's weight.
_EXPONENTS = {"sum": (0, 0), "mean": (-1, 0), "out_degree": (0, -1), "gcn": (-0.5, -0.5)}


class DglAdjacency(Cache):
    """Rows are the graph's destination nodes, and columns are its source nodes."""

    def __init__(self, graph: dgl.DGLGraph) -> None:
        self.src, self.dst = get_endpoints(graph)
        self.row_count, self.column_count = graph.num_dst_nodes(), graph.num_src_nodes()
        self.in_degrees = np.bincount(self.dst, minlength=self.row_count)
        self.has_empty_rows = not self.in_degrees.all()

    @staticmethod
    def from_graph(graph: dgl.DGLGraph) -> DglAdjacency:
        # DGL never changes a structure: a graph that is edited gets a new one, with a new cache.
        cache = graph._graph._cache
        if DglAdjacency not in cache:
            cache[DglAdjacency] = DglAdjacency(graph)
        return cache[DglAdjacency]

    @cached_property
    def in_edges(self) -> Pattern:
        """Row i lists the ids of the edges into i. Its entries are in the order of `pattern`."""
        return Pattern.create_selection(self.dst, self.row_count).transposed

    @cached_property
    def pattern(self) -> Pattern:
        """Has an entry per edge, so a row may be unsorted and have duplicates."""
        src_ids = self.src[self.in_edges.indices].astype(np.int32, copy=False)
        return Pattern((self.in_edges.indptr, src_ids), self.column_count, is_canonical=False)

    @cached_property
    def dst_selector(self) -> SparseMatrix | None:
        """Selects a block's destination nodes, which are its first source nodes."""
        if self.row_count == self.column_count:
            return None
        return SparseMatrix.create_selection(np.arange(self.row_count), self.column_count)

    def get_endpoints(self, device: torch.device) -> list[Tensor]:
        """Return the source and destination of each edge, as int64."""
        return self.get_or_compute(
            ("endpoints", device),
            lambda: [upload_array(ids, device).long() for ids in (self.src, self.dst)],
        )

    def get_in_degrees(self, device: torch.device) -> Tensor:
        return self.get_or_compute(
            ("degrees", device), lambda: upload_array(self.in_degrees, device)
        )

    def get_normalized(self, normalization: str) -> SparseMatrix:
        """Return the matrix of `MessageGraph.get_normalized`, or of "sum" or "out_degree".

        Parallel edges are merged into one entry, which makes the product faster.
        """

        def build_matrix() -> SparseMatrix:
            merged = self._merged_pattern
            values = SparseMatrix(
                merged, None, *self._compute_scales(normalization)
            ).compute_values()
            if merged.entry_count < len(self.src):
                values *= np.bincount(merged.locate_entries(self.dst, self.src))
            return SparseMatrix(merged, values)

        return self.get_or_compute(normalization, build_matrix)

    def get_unmerged(self, normalization: str) -> SparseMatrix:
        """Return `get_normalized` on `pattern`, whose entries can take a weight per edge."""
        return self.get_or_compute(
            ("unmerged", normalization),
            lambda: SparseMatrix(self.pattern, None, *self._compute_scales(normalization)),
        )

    def to_entry_order(self, values: Tensor) -> Tensor:
        """Permute a row per edge into a row per entry of `pattern`."""
        return values.index_select(0, self.in_edges.get_indices(values.device))

    def to_edge_order(self, values: Tensor) -> Tensor:
        """Permute a row per entry of `pattern` into a row per edge."""
        return values.index_select(0, self.in_edges.get_transpose_permutation(values.device))

    def add_endpoint_rows(self, dst_values: Tensor, src_values: Tensor) -> Tensor:
        """Return `dst_values[i] + src_values[j]` for each entry (i, j) of `pattern`."""
        dst_selector, src_selector = self._endpoint_selectors
        return dst_selector(dst_values[: self.row_count]).add_(src_selector(src_values))

    def normalize_edge_weights(self, weights: Tensor) -> Tensor:
        """Return `dgl.nn.EdgeWeightNorm("both")` of a weight per edge."""
        column = scaled = self.to_entry_order(weights)[:, None]
        for selector in self._endpoint_selectors:
            scaled = scaled * selector(selector.transposed(column)).rsqrt()
        return self.to_edge_order(scaled[:, 0])

    def aggregate_max(self, x: Tensor, weights: Tensor | None) -> Tensor:
        """Return the maximum of each node's messages, and 0 where it has none."""
        pattern = self.pattern
        if weights is not None:
            x = self._endpoint_selectors[1](x, self.to_entry_order(weights))
            pattern = self._endpoint_selectors[0].pattern.transposed
        if not self.has_empty_rows:
            return segment_max(pattern, x)
        non_empty = pattern.get_or_compute(
            "non_empty",
            lambda: Pattern(
                (np.unique(pattern.indptr), pattern.indices), pattern.column_count, False, False
            ),
        )
        selector = self.get_or_compute(
            "non_empty",
            lambda: SparseMatrix.create_selection(np.flatnonzero(self.in_degrees), self.row_count),
        )
        return selector.transposed(segment_max(non_empty, x))

    @cached_property
    def _merged_pattern(self) -> Pattern:
        node_count = max(self.row_count, self.column_count)
        square = EdgeArrays(self.src, self.dst, node_count, torch.device("cpu")).build_pattern("in")
        return Pattern((square.indptr[: self.row_count + 1], square.indices), self.column_count)

    @cached_property
    def _endpoint_selectors(self) -> tuple[SparseMatrix, SparseMatrix]:
        """Select the row, and the column, of each entry of `pattern`."""
        return (
            SparseMatrix.create_selection(self.pattern.compute_entry_rows(), self.row_count),
            SparseMatrix.create_selection(self.pattern.indices, self.column_count),
        )

    def _compute_scales(self, normalization: str) -> list[np.ndarray | None]:
        """Return the row scales and the column scales."""
        is_sgc = normalization == "sgc"
        out_degrees = np.bincount(self.src, minlength=self.column_count)
        degrees = self.in_degrees, self.in_degrees if is_sgc else out_degrees
        return [
            counts.clip(min=1) ** float(exponent) if exponent else None
            for counts, exponent in zip(
                degrees, _EXPONENTS["gcn" if is_sgc else normalization], strict=True
            )
        ]


class WeightedAdjacency:
    """Multiplies each message by its edge's weight, which gets a gradient."""

    def __init__(self, adjacency: DglAdjacency, weights: Tensor) -> None:
        self.adjacency, self.weights = adjacency, weights

    def get_normalized(self, normalization: str) -> SparseMatrix:
        adjacency, weights = self.adjacency, self.weights
        if normalization == "sgc":
            normalization, weights = "sum", adjacency.normalize_edge_weights(weights)
        return WeightedMatrix(
            adjacency.get_unmerged(normalization), adjacency.to_entry_order(weights)
        )


def attach_weights(
    adjacency: DglAdjacency, weights: Tensor | None
) -> DglAdjacency | WeightedAdjacency:
    return adjacency if weights is None else WeightedAdjacency(adjacency, weights)
