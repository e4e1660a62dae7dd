"""Reads a labels table: node ids, labels, and optionally times, splits and audit flags."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...table_options import TableOptions
from .column_roles import find_types, is_node_id_name, is_time_name
from .datetimes import is_date_column, looks_like_times, read_times
from .features import read_enum
from .labels import read_labels
from .node_types import group_label_rows
from .nodes import NodeGroups, find_label_column
from .normalization import MISSING_NUMBERS, normalize_name, normalize_value, quote
from .references import IdColumn, check_no_nulls, resolve_ids, resolve_period_ids
from .splits import UNASSIGNED, find_split_columns, read_split
from .table import TEXT, Table
from .timeline import Timeline, infer_time_column

UNDATED_NOTE = "its labels have no time, so they count in every period"
# The columns that a review queue adds, which are never the label.
_QUEUE_COLUMNS = ("probability", "reasons", "neighbours", "audit")
_AUDIT_CODES = {
    **dict.fromkeys(("true", "1", "yes", "y", "t"), 1),
    **dict.fromkeys(("false", "0", "no", "n", "f"), 0),
    **dict.fromkeys(MISSING_NUMBERS, -1),
}


@dataclass
class LabelRecords:
    """The labels of one labels table.

    Attributes:
        ids: the table's id column.
        rows: indexed by table row. For each node, its latest label from before the period and its
            latest since. The columns are `node`, `label` (an index in `classes`), `time` (NaN if
            unknown), `is_earlier`, `audit` and `split`.
    """

    ids: IdColumn
    classes: pd.Index
    rows: pd.DataFrame


def read_label_table(
    table: Table, nodes: NodeGroups, options: TableOptions, timeline: Timeline | None
) -> LabelRecords | None:
    """Return the table's labels, or None if none was known by the period's end."""
    ignored = options.ignored_names
    names = [name for name in table.named_columns if name not in ignored]
    split, label = find_split_columns(names), find_label_column(table, options)
    rest = [name for name in names if name != label and name not in split]
    if not rest:
        raise InputError(f"{table.name}: needs a column of ids and one of labels")
    id_name, time_name = normalize_name(options.id_column or ""), timeline and timeline.column
    standard = [n for n in rest if n == id_name or is_node_id_name(n) or find_types(n, [*nodes])]
    column = (standard or [name for name in rest if name != time_name] or rest)[0]
    rest.remove(column)
    times = [n for n in rest if n == time_name]
    times += [
        n for n in rest if is_time_name(n) or is_date_column(table, n) or looks_like_times(table, n)
    ]
    if label is None:
        unused = [name for name in rest if name not in times and name not in _QUEUE_COLUMNS]
        is_unique = len(unused) == 1 and options.label_column is None
        label = (
            unused[0] if is_unique else table.require_column(options.label_name, "--label-column")
        )

    period = timeline if timeline and timeline.is_period else None
    if period:
        table = _filter_by_time(table, label, [column, *ignored], period, options)
        if not len(table):
            return None
    check_no_nulls(table, column, "id")
    table.add_note(column, "node id")
    ids = IdColumn(table, column, group_label_rows(table, column, nodes, is_period=bool(period)))
    node_count = min(len(group.ids) for group in nodes.values())
    labels = read_labels(table, label, options, len(table) / max(1, node_count))
    keep_mask = np.zeros(len(table), bool)
    if period:
        keep_mask = resolve_period_ids(ids, nodes, options)
    else:
        keep_mask[resolve_ids([[ids]], nodes, options)[0]] = True

    # A key that is unique across node types. The caller replaces it with the global node index.
    node = ids.indices.copy()
    for code, type_rows in enumerate(ids.rows_by_type.values()):
        node[type_rows] = node[type_rows] * len(ids.rows_by_type) + code
    splits = read_split(table, split)
    columns = {
        "node": node,
        "label": labels.codes,
        "time": np.nan if table.times is None else table.times.values,
        "audit": _read_audit_flags(table) if "audit" in rest and label != "audit" else -1,
        "split": UNASSIGNED if splits is None else splits,
    }
    rows = pd.DataFrame(columns)[keep_mask & ~labels.isna()]
    has_conflicts = rows.drop_duplicates(["node", "label", "audit"]).duplicated("node").any()
    if times and has_conflicts and not period:
        table.add_note(times[0], "of a node's labels, the latest counts")
        values = read_times(table, times[0], "keep one label for each node").values
        rows = rows.assign(time=np.nan_to_num(values[rows.index], nan=-np.inf))
    rows = rows.assign(is_earlier=rows["time"] < (period.start if period else -np.inf))
    return LabelRecords(ids, labels.categories, _keep_latest(rows, ids))


def _filter_by_time(
    original: Table, label: str, reserved: list[str], period: Timeline, options: TableOptions
) -> Table:
    """Return the labeled rows from before the period's end. The result shares `original.notes`."""
    cells = original.get_text(label)
    markers = pa.array([*options.unlabelled, *map(normalize_value, options.unlabelled)], TEXT)
    table = original.filter_rows(pc.and_not(cells.is_valid(), pc.is_in(cells, markers)).to_numpy())
    column: str | None = period.column
    if column not in table.columns or table.columns[period.column].null_count == len(table):
        hint = f"call the one at which a label became known {quote(period.column)}"
        column = infer_time_column(table, [label, *reserved], hint)
    if column is None:
        table.notes.append(f"{table.name}: {UNDATED_NOTE}")
    else:
        table.times = times = read_times(table, column)
        period.check_same_unit(table, times)
        if (missing := np.isnan(times.values)).any():
            problem = "the label has no time, and others have: fill in when it became known"
            raise table.make_error(column, int(missing.argmax()), problem)
        table = table.filter_rows(times.values < period.end)
        table.add_note(column, "when the label became known")
    original.notes = table.notes
    return table


def _keep_latest(rows: pd.DataFrame, ids: IdColumn) -> pd.DataFrame:
    """Return the latest row per (node, is_earlier). Raises InputError if those conflict."""
    keys = ["node", "is_earlier"]
    if not rows.duplicated(keys).any():
        return rows
    rows = rows[~(rows["time"] < rows.groupby(keys)["time"].transform("max"))]
    rows = rows.assign(audit=rows.groupby(keys)["audit"].transform("max"))
    rows = rows.drop_duplicates([*keys, "label"])
    if (conflicts := rows.duplicated(keys)).any():
        row, table = int(conflicts.idxmax()), ids.table
        node = quote(table.get_text(ids.column)[row])
        problem = f"{node} has another label above, and a node takes one"
        hint = "keep one, or add a date to say which is later"
        raise table.make_error(ids.column, row, f"{problem}: {hint}")
    return rows


def _read_audit_flags(table: Table) -> np.ndarray:
    codes = read_enum(table, "audit", _AUDIT_CODES, "true or false")
    table.add_note("audit", "whether a queue drew the node at random")
    return codes
