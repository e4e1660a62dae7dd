"""Flattens several node types and edge types into one homogeneous graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import dgl
import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ..container import MASK_KEYS, GraphData
from ..tensors import find_feature_keys, standardize_tensors
lazy from ..columns import (
    NODE_TYPE_COLUMN,
    build_type_column,
    get_type_prefix,
    scatter_column,
    split_matrix,
    stack_columns,
)


@dataclass
class NodeSet:
    """The nodes of one type."""

    count: int
    tensors: dict[str, Tensor]


@dataclass
class EdgeSet:
    """The edges of one type. Each endpoint is an index within its node type."""

    node_types: tuple[str, str]
    endpoints: tuple[Tensor, Tensor]
    tensors: dict[str, Tensor]


def split_by_type(graph: dgl.DGLGraph) -> tuple[dict[str, NodeSet], list[EdgeSet]]:
    """Return a DGL heterograph's node sets by type, and its edge sets."""
    graph = graph.cpu()
    nodes = {k: NodeSet(graph.num_nodes(k), dict(graph.nodes[k].data)) for k in graph.ntypes}
    return nodes, [
        EdgeSet((key[0], key[2]), graph.edges(etype=key), dict(graph.edges[key].data))
        for key in graph.canonical_etypes
    ]


def merge_types(nodes: Mapping[str, NodeSet], edges: list[EdgeSet], name: str) -> GraphData:
    """Return one graph with the nodes grouped by type, in name order.

    `edata["_TYPE"]` indexes `edges`. Scalar edge tensors are kept, with NaN where a type lacks one.
    """
    nodes = dict(sorted(nodes.items()))
    bounds = np.cumsum([0, *(group.count for group in nodes.values())]).tolist()
    offsets = dict(zip(nodes, bounds, strict=False))
    empty = torch.zeros(0, dtype=torch.int64)
    endpoints = (
        torch.cat([empty, *(e.endpoints[i].long() + offsets[e.node_types[i]] for e in edges)])
        for i in range(2)
    )
    graph = dgl.graph(tuple(endpoints), num_nodes=bounds[-1])
    sizes = torch.tensor([len(group.endpoints[0]) for group in edges], dtype=torch.int64)
    graph.edata[dgl.ETYPE] = types = torch.repeat_interleave(sizes)
    for edge_type, edge_set in enumerate(edges):
        for key, values in edge_set.tensors.items():
            if values.shape[1:].numel() == 1 and not key.startswith("_"):
                if key not in graph.edata:
                    graph.edata[key] = torch.full(types.shape, torch.nan, dtype=torch.float32)
                graph.edata[key][types == edge_type] = values.detach().flatten().float()
    if len(nodes) == 1:
        graph.ndata.update(next(iter(nodes.values())).tensors)
        return GraphData(graph, name=name)
    return _merge_node_data(graph, nodes, offsets, name)


def _merge_node_data(
    graph: dgl.DGLGraph, nodes: Mapping[str, NodeSet], offsets: Mapping[str, int], name: str
) -> GraphData:
    """Return `graph` with each node type's features as prefixed columns, and one type's labels."""
    types = build_type_column({node_type: group.count for node_type, group in nodes.items()})
    columns, notes, labeled = {NODE_TYPE_COLUMN: types}, [], []
    for node_type, group in nodes.items():
        added, type_notes = standardize_tensors(group.tensors, infer_features=True)
        tensors = group.tensors | added
        rows = slice(offsets[node_type], offsets[node_type] + group.count)
        notes += [f"{name}: {node_type}: {note}" for note in type_notes]
        # Each node type has separate columns, so all candidate tensors can be features.
        for key in ["feat"] if "feat" in tensors else find_feature_keys(tensors):
            values = tensors[key].detach().to_dense().double()
            matrix = values.reshape(group.count, values.shape[1:].numel()).numpy()
            for column, cells in split_matrix(get_type_prefix(node_type) + key, matrix).items():
                columns[column] = scatter_column(len(types), [(rows, cells)])
        if "label" in tensors and not (tensors["label"] == -1).all():
            labeled.append(node_type)
            for key in filter(tensors.__contains__, ("label", *MASK_KEYS)):
                values = tensors[key].long() if tensors[key].element_size() == 1 else tensors[key]
                merged = values.new_full((len(types), *values.shape[1:]), -(key == "label"))
                merged[rows] = values
                graph.ndata[key] = merged if key == "label" else merged.to(tensors[key].dtype)
    if len(labeled) > 1:
        raise InputError(
            f"{name}: both {labeled[0]} and {labeled[1]} nodes have labels: keep those of the "
            "kind that is to be classified"
        )
    frame, feat = stack_columns(columns)
    if feat is not None:
        graph.ndata["feat"] = feat
    ids = np.concatenate([np.arange(group.count) for group in nodes.values()])
    return GraphData(
        graph,
        node_ids=ids.astype(str).astype(object),
        columns=frame,
        name=name,
        notes=tuple(notes),
        node_kinds=np.asarray(types, object),
    )
