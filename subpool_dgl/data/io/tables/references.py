"""Resolves the ids in an edges or labels table to node indices."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...table_options import ROW_NUMBER, TableOptions
from .ids import argsort_ids, strip_decimals, unescape_formulas
from .node_types import RowsByType
from .nodes import NodeGroup, NodeGroups
from .non_data_rows import detect_non_data_row, make_row_error
from .normalization import quote
from .table import TEXT, Table, find_first


@dataclass
class IdColumn:
    """A column that refers to nodes by id.

    Attributes:
        rows_by_type: the rows that refer to each node type.
        indices: each row's node index within its type, or -1 if it is unknown. Set by `look_up`.
        unknown_ids: for each node type, the ids of the rows whose index is -1.
    """

    table: Table
    column: str
    rows_by_type: RowsByType
    indices: np.ndarray = field(init=False)
    unknown_ids: dict[str, pa.ChunkedArray] = field(default_factory=dict)

    def look_up(self, nodes: NodeGroups) -> None:
        cells = self.table.get_text(self.column)
        self.indices = np.empty(len(cells), np.int64)
        for node_type, rows in self.rows_by_type.items():
            ids = cells if isinstance(rows, slice) else cells.take(rows)
            ids, indices = _find_indices(ids, nodes[node_type].ids)
            self.indices[rows] = indices.fill_null(-1).to_numpy()
            if indices.null_count:
                self.unknown_ids[node_type] = ids.filter(indices.is_null())

    def to_global(self, nodes: NodeGroups) -> np.ndarray:
        """Return each row's global node index. It offsets `indices` in place, so call it once."""
        for node_type, rows in self.rows_by_type.items():
            if nodes[node_type].offset:
                self.indices[rows] += nodes[node_type].offset
        return self.indices


def check_no_nulls(table: Table, column: str, subject: str) -> None:
    cells = table.get_text(column)
    if cells.null_count:
        row = find_first(cells.is_null())
        raise make_row_error(table, column, row, f"the {subject} is blank: fill it in")


def resolve_ids(
    groups: Sequence[Sequence[IdColumn]], nodes: NodeGroups, options: TableOptions
) -> list[np.ndarray | slice]:
    """Look up every id, add nodes where allowed, and return an index of each table's kept rows.

    Unknown ids become nodes if their type has no table, or if `unknown_nodes` is "add".

    Args:
        groups: for each table, its two endpoint columns or its one id column.
    """
    columns = [column for group in groups for column in group]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda column: column.look_up(nodes), columns))
    for group in groups:
        _check_any_match(group, nodes, options)
    for node_type, node_group in nodes.items():
        if node_group.table is None or options.unknown_nodes == "add":
            _add_unknown_nodes(node_type, node_group, columns)
    return [_select_known_rows(group, nodes, options) for group in groups]


def resolve_period_ids(column: IdColumn, nodes: NodeGroups, options: TableOptions) -> np.ndarray:
    """Return the mask of the rows whose node exists in the period. No node is added.

    An unknown id is an error only with a nodes table; otherwise it may belong to another period.
    """
    column.look_up(nodes)
    if all(nodes[node_type].table is not None for node_type in column.unknown_ids):
        if options.unknown_nodes == "error":
            _select_known_rows([column], nodes, options)
        _check_any_match([column], nodes, options)
    return column.indices >= 0


def _find_indices(cells: pa.ChunkedArray, ids: pa.Array) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Return `cells` normalized to match the most `ids`, and their indices in `ids`."""
    if not len(ids):
        return strip_decimals(cells), pa.chunked_array([pa.nulls(len(cells), pa.int32())])
    indices = pc.index_in(cells, ids)
    for normalize in (strip_decimals, unescape_formulas):
        if indices.null_count and (normalized := normalize(cells)) is not cells:
            retry = pc.index_in(normalized, ids)
            if retry.null_count <= indices.null_count:
                cells, indices = normalized, retry
    return cells, indices


def _add_unknown_nodes(node_type: str, group: NodeGroup, columns: list[IdColumn]) -> None:
    """Append the unknown ids of `columns` to `group` in sorted order, and update their indices."""
    if not (columns := [column for column in columns if node_type in column.unknown_ids]):
        return
    chunks = [chunk for column in columns for chunk in column.unknown_ids[node_type].chunks]
    encoded = pa.chunked_array(chunks, TEXT).dictionary_encode().combine_chunks()
    known_count, ids = len(group.ids), pa.concat_arrays([group.ids, encoded.dictionary])
    order = argsort_ids(ids)
    order = order[order >= known_count]
    group.ids = pa.concat_arrays([group.ids, ids.take(order)])
    indices = (known_count + np.argsort(order))[encoded.indices.to_numpy()]
    for column in columns:
        rows, count = column.rows_by_type[node_type], len(column.unknown_ids.pop(node_type))
        current = column.indices[rows]
        current[current < 0], indices = indices[:count], indices[count:]
        column.indices[rows] = current
    subject = f"{len(order):,} {f'{node_type} ' if node_type else ''}nodes"
    table = columns[0].table
    table.notes.append(f"{table.name}: added {subject} that no nodes table lists")


def _check_any_match(group: Sequence[IdColumn], nodes: NodeGroups, options: TableOptions) -> None:
    """Raise InputError if no id matches a listed node: adding them would duplicate the graph."""
    listed = [c for c in group if all(nodes[node_type].row_count for node_type in c.rows_by_type)]
    if len(group) == 1 and all(len(nodes[node_type].ids) for node_type in group[0].rows_by_type):
        listed = [group[0]]
    if not listed or not len(listed[0].indices) or any(c.indices.max() >= 0 for c in listed):
        return
    if error := detect_non_data_row(listed[0].table, 0):
        raise error
    flags = "--id-column and --edge-columns" if len(group) == 2 else "--id-column"
    by_row = f" (--id-column {quote(ROW_NUMBER)} counts the rows from 0)"
    example = quote(nodes[next(iter(listed[0].unknown_ids))].ids[0])
    cause = "no edge joins two of its ids" if len(group) == 2 else "it has none of these ids"
    cause += f" (they look like {example}); check {flags}"
    hint = by_row if listed[0].table.get_text(listed[0].column)[0].as_py().isdigit() else ""
    raise _make_unknown_error(listed[0], 0, nodes, cause + hint)


def _select_known_rows(
    group: Sequence[IdColumn], nodes: NodeGroups, options: TableOptions
) -> np.ndarray | slice:
    """Return an index of the rows whose ids are all known. Others are an error, unless dropped."""
    if not any(column.unknown_ids for column in group):
        return slice(None)
    is_known = np.all([column.indices >= 0 for column in group], axis=0)
    table, noun = group[0].table, "edges" if len(group) == 2 else "labels"
    if options.unknown_nodes == "drop" and is_known.any():
        table.notes.append(f"{table.name}: dropped {(~is_known).sum():,} {noun} to unknown nodes")
        return is_known
    row = int(is_known.argmin())
    column = next(column for column in group if column.indices[row] < 0)
    hint = f"pass --unknown-nodes drop|add for the {(~is_known).sum():,} such {noun}"
    if not is_known.any():
        hint = f"none of the {noun} has only known ids; check --id-column"
        if len(group) == 2:
            hint += " and --edge-columns, or pass --edge-kinds if the ends are two kinds of node"
    raise detect_non_data_row(table, row) or _make_unknown_error(column, row, nodes, hint)


def _make_unknown_error(column: IdColumn, row: int, nodes: NodeGroups, hint: str) -> InputError:
    types = (t for t, rows in column.rows_by_type.items() if isinstance(rows, slice) or row in rows)
    where = table.name if (table := nodes[next(types)].table) is not None else "the edges"
    cell = quote(column.table.get_text(column.column)[row])
    return column.table.make_error(column.column, row, f"{cell} is not a node in {where}: {hint}")
