"""Reads the edges of any supported graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
lazy import dgl

from ..errors import InputError, check_count
from ..ops import Pattern, build_adjacency
lazy from ..data.graph_data import as_graph_data

DIRECTIONS = ("both", "in", "out")
MAX_NODES = 2**31 - 1


@dataclass(frozen=True)
class EdgeArrays:
    src: np.ndarray
    dst: np.ndarray
    node_count: int
    device: torch.device

    def build_pattern(self, direction: str, add_loops: bool = False) -> Pattern:
        """Return the pattern whose row i lists the distinct neighbors of i in `direction`."""
        rows, columns = (self.dst, self.src) if direction == "in" else (self.src, self.dst)
        is_symmetric = direction == "both"
        try:
            arrays = build_adjacency(rows, columns, self.node_count, is_symmetric, add_loops)
        except ValueError as error:
            raise InputError(str(error)) from None
        return Pattern(arrays, self.node_count, is_symmetric)


def read_edges(graph: Any, num_nodes: int | None = None) -> EdgeArrays:
    """Read a SciPy adjacency (row to column), a 2 x E edge index, or any graph that models take."""
    device = torch.device("cpu")
    if scipy.sparse.issparse(graph):
        node_count = graph.shape[0]
        if graph.shape != (node_count, node_count):
            raise InputError(f"an adjacency matrix must be square, not of shape {graph.shape}")
        endpoints = graph.tocoo().nonzero()  # CSC's `nonzero` would sort them first
    elif is_edge_index(graph):
        device = graph.device if isinstance(graph, torch.Tensor) else device
        endpoints, node_count = _read_edge_index(graph), num_nodes
        if node_count is None:
            raise InputError(
                "an edge index needs num_nodes=, since the last nodes may have no edge"
            )
    elif is_pyg_data(graph):
        endpoints, node_count = _read_edge_index(graph.edge_index), graph.num_nodes
    else:
        graph = as_graph_data(graph).graph
        endpoints, node_count, device = get_endpoints(graph), graph.num_nodes(), graph.device
    check_count("num_nodes", node_count, 0, MAX_NODES)
    if num_nodes not in (None, node_count):
        raise InputError(f"num_nodes is {num_nodes}, but the graph has {node_count} nodes")
    dtype = np.int32 if all(ids.dtype == np.int32 for ids in endpoints) else np.int64
    src, dst = (np.ascontiguousarray(ids, dtype) for ids in endpoints)
    return EdgeArrays(src, dst, int(node_count), device)


def get_endpoints(graph: dgl.DGLGraph) -> list[np.ndarray]:
    """Return the source and destination nodes, in the order of the edge ids."""
    # A graph that is restricted to CSR or CSC cannot list its edges in that order.
    if not any("coo" in formats for formats in graph.formats().values()):
        graph = graph.formats("coo")
    return [ids.cpu().numpy() for ids in graph.edges()]


def is_edge_index(graph: Any) -> bool:
    return isinstance(graph, torch.Tensor | np.ndarray | list | tuple)


def is_pyg_data(graph: Any) -> bool:
    """Return whether `graph` has one node type, and its edges in `edge_index`."""
    return not hasattr(graph, "edge_types") and getattr(graph, "edge_index", None) is not None


def to_integer_array(values: Any, name: str) -> np.ndarray:
    """Return `values` as an array, or raise an InputError that calls them `name`."""
    try:
        array = np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} must be a dense array of integers with a regular shape"
        ) from error
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must have an integer dtype, not {array.dtype}")
    return array


def _read_edge_index(edge_index: Any) -> Any:
    edge_index = to_integer_array(edge_index, "an edge index")
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(f"an edge index must have shape 2 x E, not {edge_index.shape}")
    return edge_index
