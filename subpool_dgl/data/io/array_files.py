"""Reads a graph from a NumPy `.npz` or MATLAB `.mat` file, by conventional key names."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import scipy.sparse
import torch

from ...errors import InputError
from ..container import GraphData
from ..tensors import as_tensor
from .readers import check_range, read_matlab, to_text, translate_errors

_EDGE_KEYS = ("edges", "edge_index", "edge_list", "edgelist")
_ADJACENCY_KEYS = ("adj", "adj_matrix", "adjacency", "network", "a", "homo", "w", "")
_FEATURE_KEYS = (
    *("node_features", "node_feat", "features", "feature", "feat", "x"),
    *("attr", "attr_matrix", "attrb", "attributes"),
)
_LABEL_KEYS = ("node_labels", "node_label", "labels", "label", "y", "group", "gnd")
_WEIGHT_KEYS = ("edge_weight", "edge_weights", "weights", "weight")
_SPLIT_NAMES = {"train_mask": ("train",), "val_mask": ("val", "valid"), "test_mask": ("test",)}
# Up to this fraction of the nodes may have several classes, as in published graphs; the first wins.
_MAX_MULTILABEL_FRACTION = 0.1


def read_array_file(path: Path) -> GraphData:
    is_matlab = path.suffix.lower() == ".mat"
    with translate_errors(path):
        contents = read_matlab(path) if is_matlab else _read_npz(path)
        arrays = {key.lower(): contents[key] for key in contents if not key.startswith("__")}
        return _build_graph(arrays, str(path), is_matlab)


def _read_npz(path: Path) -> dict[str, Any]:
    """Return the arrays by key, with sparse matrices reassembled. A pickled array is None."""
    arrays: dict[str, Any] = {}
    with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
        for key in file:
            arrays[key] = None
            with suppress(ValueError):
                arrays[key] = file[key]
    for prefix in [key.removesuffix("indptr") for key in arrays if key.endswith("indptr")]:
        parts = tuple(arrays.pop(prefix + part) for part in ("data", "indices", "indptr"))
        is_csc = arrays.pop(f"{prefix}format", None) == b"csc"
        matrix_class = scipy.sparse.csc_array if is_csc else scipy.sparse.csr_array
        matrix = matrix_class(parts, tuple(arrays.pop(f"{prefix}shape")))
        matrix.check_format()
        arrays[prefix[:-1]] = matrix
    if "format" in arrays:
        arrays = {"": scipy.sparse.load_npz(path)}
    return arrays


def _pop_first(arrays: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Remove and return the array of the first of `keys` that is present, or return None."""
    key = next((key for key in keys if key in arrays), None)
    if key is not None and arrays[key] is None:
        raise ValueError(f"{key} is pickled or damaged, and is not opened: save plain arrays")
    return None if key is None else arrays.pop(key)


def _build_graph(arrays: dict[str, Any], name: str, is_matlab: bool) -> GraphData:
    """Return the graph in `arrays`, whose keys are lowercase. Recognized keys are removed."""
    keys = ", ".join(arrays)
    features, labels = _pop_first(arrays, _FEATURE_KEYS), _pop_first(arrays, _LABEL_KEYS)
    labels = None if labels is None else _to_dense_rows(labels)
    row_counts = [values.shape[0] for values in (features, labels) if values is not None]
    is_edge_index = "edge_index" in arrays and "edges" not in arrays
    if (edges := _pop_first(arrays, _EDGE_KEYS)) is not None:
        edges, weights = _to_edge_index(edges, is_edge_index), _pop_first(arrays, _WEIGHT_KEYS)
        # MATLAB indices are 1-based.
        if is_matlab and edges.all():
            edges = edges - 1
        node_count = row_counts[0] if row_counts else int(edges.max(initial=-1)) + 1
        check_range("the edges' node ids", edges, node_count)
    elif (adjacency := _pop_first(arrays, _ADJACENCY_KEYS)) is not None:
        matrix = scipy.sparse.coo_array(scipy.sparse.csr_array(adjacency))
        matrix.eliminate_zeros()
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"an adjacency matrix must be square, not of shape {matrix.shape}")
        edges, node_count = np.stack([matrix.row, matrix.col]), matrix.shape[0]
        weights = None if (matrix.data == 1).all() else matrix.data
    else:
        raise InputError(
            f"{name}: has no edges (its keys are {keys}): save them as edges or edge_index, or a "
            "matrix as adj or network"
        )
    if any(rows != node_count for rows in row_counts):
        raise ValueError(f"the features and labels have {row_counts} rows, for {node_count} nodes")

    graph = dgl.graph(tuple(torch.from_numpy(edges).long().contiguous()), num_nodes=int(node_count))
    if weights is not None:
        graph.edata["weight"] = torch.tensor(weights.reshape(edges.shape[1]), dtype=torch.float32)
    if features is not None:
        if (feat := as_tensor(features)) is None:
            raise ValueError("the features are not numbers")
        graph.ndata["feat"] = feat.float()
    notes: list[str] = []
    class_names = None
    if labels is not None:
        graph.ndata["label"], class_names = _encode_labels(labels, notes)
    _add_masks(graph, arrays, notes)
    ids = arrays.pop("node_names", arrays.pop("node_ids", None))
    for key, values in arrays.items():
        # Without a conventional feature key, any per-node array may hold the features.
        shape = getattr(values, "shape", ())
        is_per_node = shape[:1] == (node_count,) and shape != (node_count, node_count)
        if features is None and is_per_node and (tensor := as_tensor(values)) is not None:
            graph.ndata[key] = tensor
        else:
            notes.append(f"{key!r}: ignored")
    return GraphData(
        graph,
        node_ids=to_text(ids) if np.shape(ids) == (node_count,) else None,
        class_names=class_names,
        name=name,
        notes=tuple(f"{name}: {note}" for note in notes),
    )


def _to_dense_rows(values: Any) -> np.ndarray:
    """Return `values` as a dense array, flattened if it is a row or column vector."""
    values = values.toarray() if scipy.sparse.issparse(values) else values
    return values.ravel() if values.ndim == 2 and 1 in values.shape else values


def _to_edge_index(edges: np.ndarray, is_edge_index: bool) -> np.ndarray:
    """Return int64 edges of shape (2, edge_count). `is_edge_index` disambiguates a 2 x 2 input."""
    if edges.ndim != 2 or 2 not in edges.shape or (edges % 1).any():
        raise ValueError(f"the edges must be E x 2 or 2 x E whole numbers, not {edges.shape}")
    is_oriented = len(edges) == 2 and (is_edge_index or edges.shape[1] != 2)
    return (edges if is_oriented else edges.T).astype(np.int64)


def _encode_labels(labels: np.ndarray, notes: list[str]) -> tuple[Any, tuple[str, ...] | None]:
    """Return the label tensor and, for text labels, the class names. Appends to `notes`."""
    if labels.dtype.kind in "SU":
        names, codes = np.unique(np.char.strip(labels.astype(str)), return_inverse=True)
        offset = int("" in names)
        return torch.from_numpy(codes - offset), tuple(names[offset:].tolist())
    if labels.dtype.kind not in "biuf":
        raise ValueError("the labels are neither numbers nor text")
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all():
        multilabel_count = int((labels.sum(1) > 1).sum())
        if 0 < multilabel_count <= _MAX_MULTILABEL_FRACTION * len(labels):
            notes.append(f"{multilabel_count:,} nodes have several classes, and take the first")
            labels = np.where(labels.any(1), labels.argmax(1), -1)
    is_integral = labels.dtype.kind != "f" or not (labels % 1).any()
    return as_tensor(labels.astype(np.int64) if is_integral else labels), None


def _add_masks(graph: dgl.DGLGraph, arrays: dict[str, Any], notes: list[str]) -> None:
    """Move the splits, given as masks or as node indices, from `arrays` to `graph.ndata`."""
    node_count = graph.num_nodes()
    for mask, split_names in _SPLIT_NAMES.items():
        templates = ("{}_mask", "{}_masks", "{}_idx", "idx_{}")
        keys = tuple(template.format(split) for split in split_names for template in templates)
        if (values := _pop_first(arrays, keys)) is None:
            continue
        values = _to_dense_rows(values)
        if values.ndim > 1:
            notes.append(f"{mask}: ignored, as it holds several splits")
        elif len(values) == node_count and np.isin(values, (0, 1)).all():
            graph.ndata[mask] = torch.from_numpy(values.astype(bool))
        else:
            check_range(f"the nodes of {mask}", values, node_count)
            graph.ndata[mask] = torch.from_numpy(np.isin(np.arange(node_count), values))
