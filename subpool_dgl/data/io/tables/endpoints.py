"""Detects an edges table's header and its two endpoint columns."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...table_options import TableOptions
from .column_roles import find_types, get_base_name, is_edge_type_name, is_id_name
from .datetimes import is_date_column
from .delimited import EdgePredicate, looks_like_data
from .ids import is_all_digits
from .normalization import normalize_name, normalize_value, parse_number, quote
from .table import TEXT, Table, count_true, is_list

_ENDPOINT_NAME_PAIRS = [
    *((start, end) for start in ("src", "source") for end in ("dst", "dest", "target", "tgt")),
    *(("source", "destination"), ("origin", "destination"), ("orig", "dest"), ("from", "to")),
    *(("start_id", "end_id"), ("sender", "receiver"), ("sender", "recipient"), ("payer", "payee")),
]
# What may accompany such a name in an endpoint column, as in `source_node_id`.
_ENDPOINT_AFFIX = re.compile(r"([\W_]|node|vertex|account|user|address|name|index|idx|id|key)*")
_NON_ENDPOINT = re.compile(r"time(stamp)?|date(time)?|day|step|weight|amount|.+[\W_](type|kind)")
_EDGE_ID_NAME = re.compile(r"(edge|tx|txn|transaction|event|payment)?[\W_]?id")


def make_edge_predicate(ids: Sequence[pa.ChunkedArray], options: TableOptions) -> EdgePredicate:
    """Return a predicate for whether a file's first row is an edge rather than a header.

    Args:
        ids: the candidate id columns of the nodes tables, if there are any.
    """
    columns = [normalize_name(name) for name in options.edge_columns or ()]

    def get_endpoints(row: Sequence[str]) -> list[str]:
        return [row[int(name) - 1] for name in columns or ("1", "2") if 0 < int(name) <= len(row)]

    def is_edge(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
        if columns and not all(name.isdigit() and int(name) for name in columns):
            return False
        if not row[0] or not (pair := get_endpoints(row)):
            return False
        if len(row) > 1 and options.edge_header != "auto":
            return options.edge_header == "no"
        # One known endpoint suffices, so that an edge to an unknown node is not taken for a header.
        if any(pc.index(cells, pa.scalar(id_, TEXT)).as_py() >= 0 for cells in ids for id_ in pair):
            return True
        are_integers = all(normalize_value(value).isdigit() for value in pair)
        if are_integers and all(map(is_all_digits, ids[-1:])):
            return True
        if below and looks_like_data(["", *row]):
            return True
        others = [value for lower_row in below for value in get_endpoints(lower_row)]
        return not ids and _resembles_rows(pair, others, row[2:])

    return is_edge


def find_endpoints(table: Table, node_types: Sequence[str], options: TableOptions) -> list[str]:
    """Return the [src, dst] column names: from the options, by standard name, or by position."""
    requested = options.edge_columns
    if requested and (not table.info.name or normalize_name(requested[0]) in table.columns):
        if normalize_name(requested[0]) == normalize_name(requested[1]):
            raise InputError(f"--edge-columns names {quote(requested[0])} twice")
        return [table.require_column(name, "--edge-columns") for name in requested]
    if table.info.id_columns:
        return [table.require_column(name, "meta.yaml") for name in table.info.id_columns]
    names = table.named_columns
    _check_not_matrix(table)
    if len(names) < 2:
        raise InputError(f"{table.name}: has one column, and an edge needs two ends")
    if options.columns_by_position:
        return names[:2]
    pairs = [pair for pair in _find_named_pairs(names) if not is_date_column(table, pair[0])]
    if pairs:
        return next((pair for pair in pairs if {*pair} == {*names[:2]}), pairs[0])
    candidates = [n for n in names if not _NON_ENDPOINT.fullmatch(n) and not is_edge_type_name(n)]
    typed = [name for name in candidates if find_types(name, node_types)]
    ids = [name for name in candidates if is_id_name(name) and not _EDGE_ID_NAME.fullmatch(name)]
    if len(typed) == 2:
        return typed
    if len(ids) >= 2 and _EDGE_ID_NAME.fullmatch(candidates[0]):
        return ids[:2]
    return (candidates if len(candidates) >= 2 else names)[:2]


def check_header(table: Table, header: list[str], ids: Sequence[pa.Array]) -> None:
    """Raise InputError if the inferred header names a node, and so may be the first edge.

    Without a nodes table, this is only detectable after all the edges are read.
    """
    if not table.has_header or _find_named_pairs(header):
        return
    if any(count_true(pc.is_in(pc.utf8_lower(cells), pa.array(header, TEXT))) for cells in ids):
        raise InputError(
            f"{table.name}: the first row, {quote(' '.join(header))}, names a node and could be "
            "an edge or a header: pass --edge-header no or yes"
        )


def _find_named_pairs(names: list[str]) -> list[list[str]]:
    """Return the [src, dst] pairs among `names` that are conventional endpoint names."""
    by_base_name = {get_base_name(name): name for name in names}
    return [
        [by_base_name[name], by_base_name[name.replace(src, dst)]]
        for src, dst in _ENDPOINT_NAME_PAIRS
        for name in by_base_name
        if src in name
        and name.replace(src, dst) in by_base_name
        and _ENDPOINT_AFFIX.fullmatch(name.replace(src, ""))
    ]


def _resembles_rows(endpoints: list[str], others: list[str], rest: Sequence[str]) -> bool:
    """Return whether a row with `endpoints` and `rest` looks like rows with endpoints `others`."""
    if not others:
        return False
    if {*endpoints} & {*others} or any(parse_number(cell) is not None for cell in rest):
        return True
    patterns = {re.sub(r"\d+", "0", value) for value in others}
    return all(re.sub(r"\d+", "0", value) in patterns for value in endpoints)


def _check_not_matrix(table: Table) -> None:
    """Raise InputError if the table looks like an adjacency matrix rather than an edge list."""
    names = table.named_columns
    is_square = len(names) >= 3 and abs(len(names) - len(table)) <= 1
    if not is_square or any(is_list(cells.type) for cells in table.columns.values()):
        return
    row_names = set(map(normalize_name, table.get_text(next(iter(table.columns))).to_pylist()))
    if not all(name.isdigit() or name in row_names for name in names[1:]):
        return
    columns = [table.get_text(name) for name in names[1:50]]
    zeros = sum(count_true(pc.match_substring_regex(c, r"^0([.,]0*)?(e\+00)?$")) for c in columns)
    if len(names) >= 10 or 3 * zeros >= len(columns) * len(table):
        raise InputError(
            f"{table.name}: looks like an adjacency matrix: list the edges, one a row, or save the "
            "matrix in an .npz file as adj, with features and labels"
        )
