"""A graph in the form that the built-in backbones pass messages on."""

from collections.abc import Mapping

import dgl
import numpy as np
import torch
from torch import Tensor

from ..cache import Cache
from ..data.graph_data import as_graph_data
from ..data.types import EdgesLike
from ..ops import Pattern
from ..sampling import BuiltInSampler
from ..sparse.adjacency import read_edges
from ..sparse.edge_values import (
    WeightName,
    check_weight_name,
    compute_entry_values,
    read_edge_weights,
)
from ..sparse.matrix import PoolingMatrix
from ..sparse.product import SparseMatrix

# If a result depends on a larger fraction of the nodes, skipping the others saves no time.
MAX_ACTIVE_FRACTION = 0.85


class MessageGraph(Cache):
    """A private copy of a graph: parallel edges merged, one loop per node, and symmetrized
    unless `directed`. Row i of `matrix` lists the nodes that send to i.

    `edge_weight` is a key of `edata`, or True for a SciPy matrix's values. Parallel edges add up.
    Unless `directed`, a link that is listed both ways takes the larger of its two sums. An added
    loop weighs the mean of its node's other in-edges, or of all edges if those weigh nothing.
    """

    # These have a row for each entry of `pattern`.
    edge_weights: np.ndarray | None = None
    _edata: Mapping[str, Tensor] = {}
    # For each column, its weighted in-degree and its weighted out-degree.
    _weighted_degrees: tuple[np.ndarray, ...] = ()

    def __init__(
        self,
        graph: EdgesLike,
        directed: bool = False,
        num_nodes: int | None = None,
        edge_weight: WeightName | None = None,
    ) -> None:
        check_weight_name("edge_weight", edge_weight)
        edges, direction = read_edges(graph, num_nodes), "in" if directed else "both"
        pattern = edges.build_pattern(direction, add_loops=True)
        self.matrix, self._direction = PoolingMatrix(pattern), direction
        self._out_degrees = np.bincount(pattern.indices, minlength=pattern.row_count)
        if edge_weight is not None:
            weights = read_edge_weights(graph, edge_weight)
            self.edge_weights = weights = compute_entry_values(edges, weights, pattern, direction)
            key = edge_weight if isinstance(edge_weight, str) else "weight"
            self._edata = {key: torch.from_numpy(weights).float()}
            self._weighted_degrees = tuple(
                np.bincount(ids, weights, pattern.row_count)
                for ids in (pattern.compute_entry_rows(), pattern.indices)
            )

    @property
    def pattern(self) -> Pattern:
        return self.matrix.pattern

    def get_neighbors(self, direction: str) -> Pattern:
        """Return the pattern whose row i lists i and its neighbors in `direction`."""
        if direction == "both":
            return self.pattern.symmetrized
        return self.pattern if direction == "in" else self.pattern.transposed

    def sample_matrix(self, sampler: BuiltInSampler, graph: EdgesLike) -> PoolingMatrix:
        """Return the sampler's matrix over these edges, with weights from the original `graph`."""
        neighbors, weights = self.get_neighbors(sampler.direction), None
        if sampler.weight is not None:
            direction = "both" if self._direction == "both" else sampler.direction
            edges = read_edges(graph, neighbors.row_count)
            weights = read_edge_weights(graph, sampler.weight)
            weights = compute_entry_values(edges, weights, neighbors, direction)
        return sampler.sample_neighbors(neighbors, weights=weights)

    def attach_edata(self, graph: EdgesLike) -> MessageGraph:
        """Return a copy that carries all numeric `edata` of the original `graph`.

        Parallel edges add up. An added reverse edge copies its original. An added loop has the
        mean of its node's other in-edges, or 0 in integers.
        """
        edges, edata = read_edges(graph, self.pattern.row_count), {}
        for name, tensor in as_graph_data(graph).graph.edata.items():
            if name in (dgl.EID, *self._edata) or tensor.is_complex():
                continue
            is_float = tensor.is_floating_point()
            values = tensor.detach().to("cpu", torch.float64 if is_float else torch.int64).numpy()
            sums = compute_entry_values(edges, values, self.pattern, self._direction, False)
            dtype = torch.float32 if is_float else torch.int64
            edata[name] = torch.from_numpy(sums).to(
                torch.bool if tensor.dtype == torch.bool else dtype
            )
        result = self.copy_without_cache()
        result._edata = edata | dict(self._edata)
        return result

    def copy_edata(self) -> dict[str, Tensor]:
        """Return copies of the edges' data, in the order of `pattern` and of `to_dgl()`."""
        return {name: values.clone() for name, values in self._edata.items()}

    def normalize_weights(self) -> MessageGraph:
        """Return a copy whose weights average 1, with unchanged `edata`.

        DGL's GCN and SAGE layers do not divide by the weights' sums, so their outputs would grow
        with the weights' unit.
        """
        if self.edge_weights is None or not self.edge_weights.any():
            return self
        scaled, mean = self.copy_without_cache(), self.edge_weights.mean()
        scaled.edge_weights = self.edge_weights / mean
        scaled._weighted_degrees = tuple(degrees / mean for degrees in self._weighted_degrees)
        return scaled

    def get_normalized(self, normalization: str) -> SparseMatrix:
        """Return the propagation matrix of DGL's layers, multiplied by the edge weights.

        Args:
            normalization: "mean"; "gcn", by the destination's in-degree and the source's
                out-degree; or "sgc", by both in-degrees or, with weights, by weighted degrees.
        """

        def build_matrix() -> SparseMatrix:
            if normalization == "gcn":
                factors = self.matrix.compute_normalized("gcn", self._out_degrees)
            elif normalization == "sgc" and self._weighted_degrees:
                in_degrees, out_degrees = (np.where(d > 0, d, 1) for d in self._weighted_degrees)
                factors = self.matrix.compute_normalized("gcn", out_degrees, in_degrees)
            else:
                factors = self.matrix.get_normalized("gcn" if normalization == "sgc" else "mean")
            # With few entries per row, reading a value for each beats scaling a copy of the input.
            values = factors.compute_values()
            if self.edge_weights is not None:
                values *= self.edge_weights
            return SparseMatrix(self.pattern, values)

        return self.get_or_compute(normalization, build_matrix)

    def select_block(
        self, ids: np.ndarray, fanout: int | None = None, generator: torch.Generator | None = None
    ) -> MessageGraph:
        """Return these nodes' in-edges, or a sample of `fanout`, with the whole graph's degrees."""
        block = self.copy_without_cache()
        block.matrix = self.matrix.rows(ids, fanout, generator=generator)
        if self._edata:
            rows = np.repeat(np.asarray(ids, np.int32), block.pattern.row_sizes)
            entries = self.pattern.locate_entries(rows, block.pattern.indices)
            block._edata = {name: v[torch.from_numpy(entries)] for name, v in self._edata.items()}
            block.edge_weights = None if self.edge_weights is None else self.edge_weights[entries]
        return block

    def compact_columns(self) -> tuple[MessageGraph, np.ndarray]:
        """Return a block that reads a row for each of its source nodes only, and those nodes."""
        block = self.copy_without_cache()
        block.matrix, src_ids = self.matrix.compact_columns()
        block._out_degrees = self._out_degrees[src_ids]
        block._weighted_degrees = tuple(degrees[src_ids] for degrees in self._weighted_degrees)
        return block, src_ids

    def build_blocks(self, ids: np.ndarray, hop_count: int) -> list[MessageGraph]:
        """Return a block per hop that computes only what the nodes `ids` depend on.

        The first block reads a row for every node.
        """
        block = self.select_block(ids)
        compact, src_ids = block.compact_columns()
        if hop_count == 1 or len(src_ids) > MAX_ACTIVE_FRACTION * self.pattern.row_count:
            return [*[self] * (hop_count - 1), block]
        return [*self.build_blocks(src_ids, hop_count - 1), compact]

    def to_dgl(self, idtype: torch.dtype = torch.int64) -> dgl.DGLGraph:
        graph = self.matrix.to_dgl().astype(idtype)
        graph.edata.update(self.copy_edata())
        return graph
