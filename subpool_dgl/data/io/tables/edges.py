"""Reads the edges tables, and matches their endpoints to nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...columns import Column, get_type_prefix, scatter_column
from ...table_options import ROW_NUMBER, TableOptions
from .column_roles import find_types
from .edge_columns import EdgeColumns, read_edge_columns
from .endpoints import check_header, find_endpoints
from .ids import choose_id_column, read_ids, strip_decimals
from .node_types import RowsByType, find_endpoint_types, find_type_columns, group_endpoint_rows
from .nodes import NodeGroup, NodeGroups, read_node_columns
from .references import IdColumn, check_no_nulls, resolve_ids
from .table import TEXT, Table
from .timeline import Timeline


@dataclass
class MatchedEdges:
    """One edges table's endpoints, its other columns, and an index of the rows that are kept."""

    endpoints: list[IdColumn]
    columns: EdgeColumns
    rows: np.ndarray | slice


def read_nodes_and_edges(
    node_tables: Sequence[Table],
    edge_tables: Sequence[Table],
    options: TableOptions,
    timeline: Timeline | None,
) -> tuple[dict[str, NodeGroup], list[MatchedEdges]]:
    """Return the nodes by type, and the edges of each table.

    They are read together, because the endpoints determine the id column and the node types. A
    single node type may be named "". For a period, the nodes' columns are not read yet, because the
    nodes without an edge in it must be dropped first.
    """
    tables = {table.info.name: table for table in node_tables}
    endpoints = [find_endpoints(table, list(tables), options) for table in edge_tables]
    for table, names in zip(edge_tables, endpoints, strict=True):
        directions = ("start", "end") if options.directed else ("end", "other end")
        for name, direction in zip(names, directions, strict=True):
            table.add_note(name, f"the edge's {direction}")
            check_no_nulls(table, name, "end")
    if "" in tables:
        tables = {_infer_node_type(tables[""], options): tables[""]}
    declared = [
        find_endpoint_types(table, names, list(tables), options)
        for table, names in zip(edge_tables, endpoints, strict=True)
    ]
    types = sorted({*tables, *(name for pair in declared for name in pair or ())}) or [""]

    nodes = {node_type: NodeGroup(None, pa.array([], TEXT)) for node_type in types}
    first_ids = [edge_tables[0].get_text(name) for name in endpoints[0]]
    for node_type, table in tables.items():
        first_types = declared[0] or [node_type if len(types) == 1 else None] * 2
        referenced = [first_ids[i] for i in range(2) if first_types[i] == node_type]
        column = choose_id_column(table, referenced, options)
        ids = read_ids(table, column).combine_chunks()
        prefix = get_type_prefix(node_type) if len(types) > 1 else ""
        nodes[node_type] = NodeGroup(table, ids, len(ids), column, prefix)
        if not (timeline and timeline.is_period):
            read_node_columns(nodes[node_type], options, timeline)
        if column == ROW_NUMBER and _is_one_based(referenced, len(table)):
            nodes[node_type].ids = pa.array(np.arange(1, len(table) + 1)).cast(TEXT)
            table.notes.append(f"{table.name}: the edges count its rows from 1")

    groups, columns = [], []
    for table, names, pair in zip(edge_tables, endpoints, declared, strict=True):
        rows: list[RowsByType] = [
            {pair[i]: slice(None)} if pair else group_endpoint_rows(table, names, i, nodes)
            for i in range(2)
        ]
        groups.append([IdColumn(table, names[i], rows[i]) for i in range(2)])
        used = {*names, *filter(None, find_type_columns(table, names) if len(types) > 1 else ())}
        table_options = options if len(edge_tables) == 1 else _restrict_options(options, table)
        columns.append(read_edge_columns(table, used, table_options))
    kept_rows = resolve_ids(groups, nodes, options)
    if not tables and options.edge_header == "auto" and not options.edge_columns:
        for table, names in zip(edge_tables, endpoints, strict=True):
            check_header(table, names, [group.ids for group in nodes.values()])
    return nodes, [MatchedEdges(*parts) for parts in zip(groups, columns, kept_rows, strict=True)]


def concatenate_edges(
    parts: Sequence[MatchedEdges], nodes: NodeGroups
) -> tuple[list[np.ndarray], EdgeColumns]:
    """Return the global [src, dst] node indices, and the columns (missing if a table lacks one)."""
    pairs = [[column.to_global(nodes)[part.rows] for column in part.endpoints] for part in parts]
    edges = [ids[0] if len(ids) == 1 else np.concatenate(ids) for ids in zip(*pairs, strict=True)]
    bounds = np.cumsum([0, *(len(src) for src, _ in pairs)])

    def concat_column(columns: Sequence[Column | None]) -> Column | None:
        pieces = zip(parts, columns, bounds, bounds[1:], strict=False)
        blocks = [(slice(a, b), cells[p.rows]) for p, cells, a, b in pieces if cells is not None]
        return scatter_column(bounds[-1], blocks) if blocks else None

    tables = [part.columns for part in parts]
    names = dict.fromkeys(name for columns in tables for name in columns.numbers)
    return edges, EdgeColumns(
        {n: np.asarray(concat_column([table.numbers.get(n) for table in tables])) for n in names},
        sorted({name for columns in tables for name in columns.aggregated}),
        concat_column([columns.types for columns in tables]),
        concat_column([columns.times for columns in tables]),
    )


def _restrict_options(options: TableOptions, table: Table) -> TableOptions:
    """Return `options` with only the `edge_features` that `table` has."""
    present = tuple(name for name in options.edge_features if name.lower() in table.columns)
    summaries = ("none",) if options.edge_features and not present else options.edge_summaries
    return replace(options, edge_features=present, edge_summaries=summaries)


def _infer_node_type(table: Table, options: TableOptions) -> str:
    """Return the type of a table named `nodes`: the one its first column names, else the first."""
    types = [node_type.lower() for node_type in options.edge_kinds or ()]
    return (find_types(table.named_columns[0], types) or types or [""])[0]


def _is_one_based(endpoints: list[pa.ChunkedArray], row_count: int) -> bool:
    """Return whether the endpoints refer to row numbers from 1 rather than from 0."""
    ids = {text for cells in endpoints for text in strip_decimals(cells).unique().to_pylist()}
    return "0" not in ids and str(row_count) in ids
