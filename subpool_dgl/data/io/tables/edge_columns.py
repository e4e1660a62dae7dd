"""Reads the columns of an edges table other than its endpoints."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ....errors import InputError
from ...table_options import TableOptions
from .column_roles import get_base_name, infer_role, is_edge_type_name, is_id_name, is_time_name
from .features import is_numeric_column, read_categories, read_numbers
from .normalization import normalize_name, quote
from .table import Table, is_list


@dataclass
class EdgeColumns:
    """The attributes of the edges, each with one value per edge.

    Attributes:
        numbers: the numeric columns by name.
        aggregated: the names of those that are aggregated into node features.
    """

    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    aggregated: list[str] = field(default_factory=list)
    types: pd.Categorical | None = None
    times: np.ndarray | None = None


def read_edge_columns(table: Table, skipped: Collection[str], options: TableOptions) -> EdgeColumns:
    """Return the columns of `table`, except the `skipped` endpoints, and note the role of each."""
    requested = {table.require_column(name, "--edge-feature") for name in options.edge_features}
    by_default = not requested and options.feature_columns is None and bool(options.summaries)
    # A fitted model's aggregates are named like `amount sum in`.
    aggregates = [name for name in options.feature_columns or () if name.endswith((" in", " out"))]
    requested |= {normalize_name(name).rsplit(" ", 2)[0] for name in aggregates}
    ignored = options.ignored_names - requested
    columns = EdgeColumns(times=None if table.times is None else table.times.values)
    if table.info.name:
        columns.types = pd.Categorical.from_codes(np.zeros(len(table), int), [table.info.name])
    for name, cells in table.columns.items():
        if name in skipped:
            if name in map(normalize_name, options.edge_features):
                raise InputError(
                    f"{table.name}: column {quote(name)} would be an end of the edge and also "
                    "summarised at each node: name the ends with --edge-columns"
                )
            continue
        if name in ignored:
            table.add_note(name, "ignored, as asked")
            continue
        if is_edge_type_name(name) and name not in requested and not is_list(cells.type):
            columns.types = read_categories(table, name)
            table.add_note(name, f"the edge's type, {len(columns.types.categories):,} distinct")
            continue
        read = read_numbers if name in requested else partial(_try_read, is_required=by_default)
        if isinstance(values := read(table, name), str):
            table.add_note(name, f"ignored, {values}")
            continue
        columns.numbers[name] = values
        if name in requested or (by_default and not _leaks_labels(name, options)):
            columns.aggregated.append(name)
        else:
            table.add_note(name, "kept in edata, and not summarised")
    return columns


def _try_read(table: Table, name: str, is_required: bool) -> np.ndarray | str:
    """Return the column as float64, or the reason that it is not a numeric quantity."""
    if name not in table.named_columns:
        return "an unnamed index or empty column"
    if is_id_name(get_base_name(name)):
        return "named like an id"
    if is_time_name(get_base_name(name)):
        return "named like a time"
    if not is_numeric_column(table, name):
        return "not numbers"
    try:
        numbers = read_numbers(table, name, "correct it, or name the column in --ignore-column")
    except InputError:
        if is_required:
            raise
        return "not all plain numbers"
    if len(numbers) and np.isnan(numbers).all():
        return "all blank"
    role = infer_role(name, numbers)
    return f"looks like {role}" if role else numbers


def _leaks_labels(name: str, options: TableOptions) -> bool:
    """Return whether the column is an edge label or mask, which would leak the nodes' labels."""
    return name in ("label", "class", "y", options.label_name) or name.endswith("_mask")
