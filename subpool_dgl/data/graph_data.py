"""Converts any supported in-memory graph to a GraphData, for models and samplers."""

import sys
from dataclasses import replace
from typing import Any

import dgl

from ..errors import InputError
from .container import MASK_KEYS, GraphData
from .io.heterographs import merge_types, split_by_type
from .io.pyg import from_pyg
from .table_options import TableOptions
from .tensors import find_feature_keys, standardize_tensors
lazy from .io.tables.graph import build_graph
lazy from .io.tables.networkx_tables import convert_to_tables, has_one_vector

__all__ = ["MASK_KEYS", "GraphData", "as_graph_data", "check_feature_keys", "is_networkx"]


def as_graph_data(graph: object) -> GraphData:
    """Return `graph` as a homogeneous GraphData with the standard `ndata` keys. Idempotent.

    `graph` is a GraphData, or a DGL, PyG or NetworkX graph, and is not modified. With one node
    type, its tensors are shared, not copied.
    """
    if isinstance(graph, GraphData):
        data = graph
    elif isinstance(graph, dgl.DGLGraph):
        data = GraphData(graph)
    elif hasattr(graph, "edge_types") or hasattr(graph, "edge_index"):
        data = from_pyg(graph, GraphData.name)
    elif is_networkx(graph):
        data = _from_networkx(graph)
    else:
        raise InputError(
            f"expected a GraphData, or a DGL, PyG or NetworkX graph, not {type(graph).__name__}"
        )
    if not data.graph.is_homogeneous:
        joined = merge_types(*split_by_type(data.graph), data.name)
        if joined.node_kinds is None:
            data = replace(data, graph=joined.graph)
        else:
            data = replace(joined, class_names=data.class_names)
    added, notes = standardize_tensors(data.graph.ndata, infer_features=data.columns is None)
    if not added:
        return data
    copy = data.graph.local_var()
    copy.ndata.update(added)
    return replace(data, graph=copy, notes=(*data.notes, *(f"{data.name}: {n}" for n in notes)))


def is_networkx(graph: object) -> bool:
    return "networkx" in sys.modules and isinstance(graph, sys.modules["networkx"].Graph)


def check_feature_keys(data: GraphData) -> None:
    """Raise InputError if the graph has no features only because several tensors could be them."""
    has_features = data.columns is not None or "feat" in data.graph.ndata
    if not has_features and (keys := find_feature_keys(data.graph.ndata)):
        raise InputError(
            f"{data.name}: any of {', '.join(map(repr, keys))} could hold the features: put "
            'them in ndata["feat"] (x in PyG), or train with --features structural'
        )


def _from_networkx(graph: Any) -> GraphData:
    tables = convert_to_tables(graph, GraphData.name)
    # Keep a single vector attribute as a tensor, so that models can mix DGL, PyG and NetworkX.
    if has_one_vector(tables.nodes[0]):
        data = build_graph(tables, TableOptions(edge_summaries=("none",)))
        return replace(data, columns=None, table_options=None)
    return build_graph(tables, TableOptions())
