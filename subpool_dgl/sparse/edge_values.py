"""Maps values on a graph's edges to the entries of its merged adjacency pattern."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from ..data.io.tables.normalization import normalize_name
from ..errors import InputError
from ..ops import Pattern
from .adjacency import EdgeArrays, is_edge_index, is_pyg_data
lazy from ..data.graph_data import as_graph_data

# A key of a graph's edata, or True for the values of a SciPy matrix.
type WeightName = str | bool


def check_weight_name(name: str, value: object) -> None:
    if not (value is None or value is True or isinstance(value, str)):
        raise InputError(
            f"{name} must be a key of edata, or True for a SciPy matrix's values, "
            f"not {type(value).__name__}"
        )


def read_edge_weights(graph: Any, name: WeightName) -> np.ndarray:
    """Return each edge's finite, non-negative weight as float64, in the order of `read_edges`."""
    if scipy.sparse.issparse(graph):
        if name is not True:
            raise InputError(f"a SciPy matrix has no {name!r}: True names its values as the weight")
        values, label = graph.tocoo().data, "the matrix's weight"
        values = values[values != 0]
    elif is_edge_index(graph):
        raise InputError("an edge index has no weights: give a DGLGraph or a SciPy matrix")
    else:
        edata, label = _get_edge_data(graph), f"the weight {name!r}"
        name = name if name in edata else normalize_name(name)
        if name not in edata:
            raise InputError(f"{label} is not among the edges' data: {', '.join(edata) or 'none'}")
        tensor = torch.as_tensor(edata[name]).detach().cpu()
        values = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if values.size != len(values) or values.dtype.kind == "c":
        raise InputError(f"{label} must be one real number to an edge")
    values = values.ravel().astype(np.float64, copy=False)
    is_valid = (values >= 0) & (values <= np.finfo(np.float32).max)
    if not is_valid.all():
        edge = is_valid.argmin()
        description = "blank" if np.isnan(values[edge]) else f"{values[edge]:g}"
        raise InputError(
            f"{label} is {description} on edge {edge}, but weights must be finite and not "
            "negative: use that column as an edge feature"
        )
    return values


def compute_entry_values(
    edges: EdgeArrays, values: np.ndarray, pattern: Pattern, direction: str, symmetric: bool = True
) -> np.ndarray:
    """Return, for each entry of `pattern`, the sum of `values` over its parallel edges.

    A self-loop that no edge gives gets its row's mean, unless the values are integers.

    Args:
        values: a row per edge.
        pattern: from `edges.build_pattern(direction)`, with or without added loops.
        symmetric: in the direction "both", a link that is listed both ways gets the larger of its
            two sums. Otherwise it gets the sum of the edges that arrive at the row.
    """
    endpoints = edges.src, edges.dst
    oriented = endpoints if direction == "out" else endpoints[::-1]
    sums, has_edge = _sum_by_entry(pattern, oriented, values)
    if direction == "both":
        reverse_sums, has_reverse_edge = _sum_by_entry(pattern, endpoints, values)
        if symmetric:
            sums = np.maximum(sums, reverse_sums)
        else:
            sums = np.where(has_edge, sums.T, reverse_sums.T).T
        has_edge |= has_reverse_edge
    if values.dtype.kind == "f" and not has_edge.all():
        loops = np.flatnonzero(~has_edge)
        nodes = pattern.indices[loops]
        totals = np.add.reduceat(sums, pattern.indptr[:-1])[nodes]
        means = (totals.T / (pattern.row_sizes[nodes] - 1).clip(min=1)).T
        # A node that receives nothing else must still keep its own features.
        is_zero = ~means.reshape(len(loops), -1).any(1)
        means[is_zero] = sums.sum(0) / has_edge.sum() if has_edge.any() else 1
        sums[loops] = means
    return sums


def _get_edge_data(graph: Any) -> Any:
    if not is_pyg_data(graph):
        return as_graph_data(graph).graph.edata
    items = graph.to_dict() if hasattr(graph, "to_dict") else vars(graph)
    edge_shape = np.shape(graph.edge_index)[1:]
    return {key: v for key, v in items.items() if getattr(v, "shape", ())[:1] == edge_shape}


def _sum_by_entry(
    pattern: Pattern, coordinates: tuple[np.ndarray, ...], values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's sum, and whether any of the (row, column) `coordinates` names it."""
    entry_indices = pattern.locate_entries(*coordinates)
    sums = np.zeros((pattern.entry_count, *values.shape[1:]), values.dtype)
    np.add.at(sums, entry_indices, values)
    has_edge = np.zeros(len(sums), bool)
    has_edge[entry_indices] = True
    return sums, has_edge
