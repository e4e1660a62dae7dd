"""Reads PyG's `Data` and `HeteroData`, without importing PyG."""

from typing import Any

import dgl
import numpy as np
from torch import Tensor

from ...errors import InputError
from ..container import MASK_KEYS, GraphData
from ..tensors import as_tensor
from .heterographs import EdgeSet, NodeSet, merge_types

_NDATA_KEYS = {"x": "feat", "y": "label", **{mask: mask for mask in MASK_KEYS}}


def from_pyg(data: Any, name: str) -> GraphData:
    if hasattr(data, "edge_types"):
        nodes = {key: _read_nodes(data[key], f"{key}: ") for key in data.node_types}
        for node_type in {name for key in data.edge_types for name in key[::2]} - {*nodes}:
            raise InputError(f"edges join {node_type} nodes, which have neither x nor num_nodes")
        edges = [_read_edges(data[key], key[::2], nodes) for key in data.edge_types]
        return merge_types(nodes, edges, name)
    node_set = _read_nodes(data, "")
    edge_set = _read_edges(data, ("", ""), {"": node_set})
    graph = dgl.graph(edge_set.endpoints, num_nodes=node_set.count)
    graph.ndata.update(node_set.tensors)
    graph.edata.update(edge_set.tensors)
    return GraphData(graph, name=name)


def _collect_tensors(store: Any) -> dict[str, Tensor]:
    """Return a PyG storage's numeric attributes that have at least one dimension, on the CPU."""
    items = store.to_dict() if hasattr(store, "to_dict") else vars(store)
    tensors = {key: as_tensor(values) for key, values in items.items() if key[:3] != "adj"}
    return {key: values for key, values in tensors.items() if values is not None and values.ndim}


def _read_nodes(store: Any, prefix: str) -> NodeSet:
    """Return the per-node tensors under DGL's names. `prefix` starts each error message."""
    tensors = {key: values for key, values in _collect_tensors(store).items() if "edge" not in key}
    count = store.num_nodes
    if count is None:
        raise InputError(f"{prefix}the PyG graph has neither x nor num_nodes")
    for key in _NDATA_KEYS:
        if key not in tensors and getattr(store, key, None) is not None:
            raise InputError(f"{prefix}{key} must be a tensor or a NumPy array of numbers")
        if key in tensors and len(tensors[key]) != count:
            raise InputError(f"{prefix}{key} has {len(tensors[key])} rows, for {count} nodes")
    per_node = {key: values for key, values in tensors.items() if len(values) == count}
    # PyG's standard names take precedence.
    renamed = {_NDATA_KEYS[key]: per_node.pop(key) for key in _NDATA_KEYS if key in per_node}
    return NodeSet(int(count), per_node | renamed)


def _read_edges(store: Any, node_types: tuple[str, str], nodes: dict[str, NodeSet]) -> EdgeSet:
    """Return the edges, with the attributes that hold one number per edge."""
    index = getattr(store, "edge_index", None)
    index = as_tensor(np.asarray(index) if isinstance(index, list | tuple) else index)
    if index is None or index.ndim != 2 or len(index) != 2 or index.is_floating_point():
        raise InputError("the PyG Data needs a 2 x E integer edge_index")
    for ids, count in zip(index, (nodes[name].count for name in node_types), strict=True):
        if len(ids) and not 0 <= ids.min() <= ids.max() < count:
            raise InputError(f"edge_index has node ids out of range for {count} nodes")
    count, is_ambiguous = index.shape[1], index.shape[1] == nodes[node_types[0]].count
    tensors = {
        key: values.flatten()
        for key, values in _collect_tensors(store).items()
        if len(values) == count == values.numel() and key != "edge_index"
        # If the node and edge counts are equal, only the name identifies an edge tensor.
        if "edge" in key or "weight" in key or node_types[0] or not is_ambiguous
    }
    index = index if index.element_size() >= 4 else index.long()
    return EdgeSet(node_types, (index[0], index[1]), tensors)
