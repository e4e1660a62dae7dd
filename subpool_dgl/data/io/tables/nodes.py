"""Infers the role of each column of a nodes table, and reads it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import Column, scatter_column, split_matrix
from ...table_options import ROW_NUMBER, TableOptions
from .column_roles import MIN_ID_COUNT, get_base_name, is_id_name, is_name_or_email
from .datetimes import is_date_column, read_days
from .features import (
    describe_feature,
    is_free_text,
    is_numeric_column,
    read_categories,
    read_feature,
    read_numbers,
)
from .ids import check_ids
from .labels import read_labels
from .node_times import DATE_HINT, compute_ages, get_age_name, is_timestamp_column, read_timestamps
from .normalization import normalize_name, quote
from .splits import find_split_columns, read_split
from .table import Table
from .timeline import Timeline
from .vectors import is_vector_column, read_vectors


@dataclass
class NodeGroup:
    """The nodes of one type: the rows of its table, if any, then ids that only other tables have.

    Attributes:
        row_count: how many nodes are rows of `table`, which is the length of each column.
        prefix: of the column names in the graph. Options may name a column with or without it.
        offset: the global index of the first node.
        extra: columns that are not features here, but may be for a fitted model.
        timestamps: columns that become ages, once each node's last edge time is known.
    """

    table: Table | None
    ids: pa.Array
    row_count: int = 0
    id_column: str = ""
    prefix: str = ""
    offset: int = 0
    labels: pd.Categorical | None = None
    split: np.ndarray | None = None
    features: dict[str, Column] = field(default_factory=dict)
    extra: dict[str, Column] = field(default_factory=dict)
    timestamps: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def rows(self) -> slice:
        return slice(self.offset, self.offset + self.row_count)

    def filter_nodes(self, keep_mask: np.ndarray) -> None:
        """Keep only the nodes in `keep_mask`. Call this before `read_node_columns`."""
        ids = self.ids.filter(pa.array(keep_mask))
        if self.table is not None:
            rows = keep_mask[: self.row_count].copy()
            # Keep the duplicate rows of a kept id, so that `check_ids` reports them.
            rows[~rows] = pc.is_in(self.ids[: self.row_count].filter(~rows), ids).to_numpy(False)
            if rows.sum() > keep_mask[: self.row_count].sum():
                ids = self.ids[: self.row_count].filter(rows)
            self.table, self.row_count = self.table.filter_rows(rows), int(rows.sum())
        self.ids = ids


# By node type, in the order of the graph's nodes.
type NodeGroups = Mapping[str, NodeGroup]


def read_node_columns(nodes: NodeGroup, options: TableOptions, timeline: Timeline | None) -> None:
    """Fill the labels, split and features of `nodes` from its table, noting each column's role."""
    table, id_column, prefix = nodes.table, nodes.id_column, nodes.prefix
    if table is None:
        return

    def strip_prefix(names: Iterable[str]) -> set[str]:
        return {normalize_name(name).removeprefix(prefix) for name in names}

    ignored, categorical = strip_prefix(options.ignore_columns), strip_prefix(options.categorical)
    named, required = set(table.named_columns), None
    if options.feature_columns is not None:
        names = options.feature_columns
        required = strip_prefix(name for name in names if normalize_name(name).startswith(prefix))
    vectors = {name.rpartition("[")[0] for name in required or ()}
    reserved = ignored | categorical | (required or set()) | {id_column}
    split = find_split_columns([name for name in table.columns if name not in reserved])
    label = find_label_column(table, options)

    check_ids(table, id_column, nodes.ids[: nodes.row_count], options)
    if id_column not in table.columns:
        table.notes.append(f"{table.name}: no id column, so a node's id is its {ROW_NUMBER}")
    for name in table.columns:
        if name == id_column:
            table.add_note(name, "node id")
        elif name in ignored:
            table.add_note(name, "ignored, as asked")
        elif name == label:
            nodes.labels = read_labels(table, name, options)
        elif name in split:
            if name != "split":
                nodes.extra[name] = read_feature(table, name)
        elif name not in named:
            table.add_note(name, "ignored, an unnamed index or empty column")
        elif required and get_age_name(name, timeline) in required:
            _add_timestamps(nodes, table, name, timeline)
        elif required is not None and name not in required and name not in vectors:
            table.add_note(name, "ignored, not one of the model's features")
        elif name in categorical:
            nodes.features[name] = read_categories(table, name)
            table.add_note(name, describe_feature(nodes.features[name]))
        elif timeline and required is None and is_timestamp_column(table, name, timeline):
            _add_timestamps(nodes, table, name, timeline)
        else:
            _add_feature(nodes, table, name, timeline, is_required=required is not None)
    nodes.split = read_split(table, split)


def scatter_columns(nodes: NodeGroups, count: int) -> list[dict[str, Column]]:
    """Return the features, extra columns and timestamps of all types, over all `count` nodes."""
    merged: list[dict[str, Column]] = [{}, {}, {}]
    for group in nodes.values():
        for i, columns in enumerate((group.features, group.extra, group.timestamps)):
            for name, values in columns.items():
                merged[i][group.prefix + name] = scatter_column(count, [(group.rows, values)])
    return merged


def find_label_column(table: Table, options: TableOptions) -> str | None:
    if options.label_name in table.columns:
        return options.label_name
    # Such as Neo4j's `label:string`. Its `:LABEL`, like Neptune's `~label`, is the node type.
    annotated = (name for name in table.columns if name.partition(":")[0] == options.label_name)
    return None if options.columns_by_position else next(annotated, None)


def _add_timestamps(nodes: NodeGroup, table: Table, name: str, timeline: Timeline | None) -> None:
    times, age = read_timestamps(table, name, timeline), get_age_name(name, timeline)
    if times is None:
        table.add_note(name, "ignored, times that cannot be compared with the edges'")
    elif timeline is None:
        nodes.features[age] = compute_ages(times)
        table.add_note(name, "times: the edges have none, so the days before the column's latest")
    elif np.isnan(times).all():
        nodes.timestamps[age] = nodes.extra[name] = times
        table.add_note(name, "all blank, up to the period's end")
    else:
        nodes.timestamps[age] = times
        # For a model that was fitted without the edges' times.
        raw = read_numbers(table, name) if is_numeric_column(table, name) else compute_ages(times)
        nodes.extra[name] = np.where(np.isnan(times), np.nan, raw)
        table.add_note(name, f"times, as the feature {quote(age)}: up to the node's last edge")


def _add_feature(
    nodes: NodeGroup, table: Table, name: str, timeline: Timeline | None, is_required: bool
) -> None:
    """Add column `name` as a vector, age or scalar feature. `is_required` keeps an id-like one."""
    if not is_id_name(get_base_name(name)) and is_vector_column(table, name):
        matrix = read_vectors(table, name)
        nodes.features |= split_matrix(name, matrix)
        table.add_note(name, f"a vector, {matrix.shape[1]:,} numeric features")
    elif is_date_column(table, name):
        days = read_days(table, name, DATE_HINT)
        if timeline and timeline.are_dates:
            days = np.where(days < timeline.end, days, np.nan)
        # Ages generalize to a later graph, unlike absolute dates.
        nodes.features[name] = compute_ages(days)
        nodes.extra[name] = read_categories(table, name)
        table.add_note(name, "times, as a numeric feature: the days before the column's latest")
    else:
        values = read_feature(table, name)
        if not is_required and _is_identifier(name, values):
            nodes.extra[name] = values
            hint = f"--categorical {quote(name)} keeps it"
            table.add_note(name, f"ignored, a second id or a name ({hint})")
        else:
            nodes.features[name] = values
            table.add_note(name, describe_feature(values))


def _is_identifier(name: str, values: Column) -> bool:
    """Return whether the column is nearly unique per node, like a second id or a person's name."""
    name = get_base_name(name)
    is_text = isinstance(values, pd.Categorical)
    has_id_name = is_id_name(name) or (is_text and is_name_or_email(name))
    if not (has_id_name or is_text):
        return False
    non_null = values[~pd.isna(values)]
    if len(non_null) < max(3 if has_id_name else MIN_ID_COUNT, len(values) / 2):
        return False
    if isinstance(values, pd.Categorical):
        # Names need a lower threshold, because people can share one.
        is_unique = len(values.categories) >= (0.8 if has_id_name else 0.95) * len(non_null)
        return is_unique and not is_free_text(values)
    return not (non_null % 1).any() and len(pd.unique(non_null)) >= 0.95 * len(non_null)
