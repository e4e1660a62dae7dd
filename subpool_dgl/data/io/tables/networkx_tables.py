"""Converts a NetworkX graph or a GraphML file to tables."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd

from ....errors import InputError
from .directory import TableInfo, TableSet
from .reading import read_frame
from .splits import find_split_columns
from .table import Table, is_list

_ID, _SRC, _DST = "the node", "the start", "the end"


def read_graphml(path: Path) -> TableSet[Table]:
    try:
        graph = nx.read_graphml(path)
    except (OSError, EOFError, ParseError, nx.NetworkXError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not a readable GraphML file: {error}") from error
    return convert_to_tables(graph, str(path))


def convert_to_tables(graph: nx.Graph, name: str) -> TableSet[Table]:
    """Return a nodes table and an edges table. An undirected edge is listed in both directions."""
    node_defaults = graph.graph.get("node_default", {})
    edge_defaults = graph.graph.get("edge_default", {})
    rows = [{**node_defaults, **data, _ID: str(node)} for node, data in graph.nodes.items()]
    nodes = _build_frame(rows, _ID)
    edges = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(v, u, data) for u, v, data in edges if u != v]
    rows = [{**edge_defaults, **data, _SRC: str(u), _DST: str(v)} for u, v, data in edges]
    # `y` is PyG's name for the label, unless a scalar `x` makes it a coordinate.
    if "label" not in nodes and "y" in nodes and np.ndim(next(iter(nodes.get("x", [[]])))):
        nodes = nodes.rename(columns={"y": "label"})
    node_table = read_frame(nodes, f"{name}, nodes")
    edge_table = read_frame(_build_frame(rows, _SRC, _DST), f"{name}, edges")
    node_table.info, edge_table.info = TableInfo("", (_ID,)), TableInfo("", (_SRC, _DST))
    return TableSet(name, [node_table], [edge_table], unlabelled=("-1",))


def has_one_vector(nodes: Table) -> bool:
    """Return whether the only feature column is a vector."""
    roles = (_ID, "label", *find_split_columns(nodes.named_columns))
    features = [name for name in nodes.named_columns if name not in roles]
    return len(features) == 1 and is_list(nodes.columns[features[0]].type)


def _build_frame(rows: list[dict[Any, Any]], *keys: str) -> pd.DataFrame:
    """Return `rows` with tensors as Python values. Without rows, `keys` are the columns."""
    plain = [{k: v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()} for row in rows]
    return pd.DataFrame(plain) if rows else pd.DataFrame(columns=list(keys))
