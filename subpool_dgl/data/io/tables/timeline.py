"""Finds the edges' time column, and filters the edges to a period."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ....errors import InputError
from ...periods import TIMING_COLUMNS, Period
from ...table_options import TableOptions
from .datetimes import convert_to_days, looks_like_times, parse_iso_days, read_times
from .directory import TableSet
from .endpoints import find_endpoints
from .normalization import normalize_name, parse_number, quote
from .table import Table, Times

TIME_FLAG = "--time-column"


@dataclass(frozen=True)
class Timeline:
    """A graph's time column and period [start, end). With `are_dates`, in days since 1970."""

    column: str
    are_dates: bool
    is_period: bool = False
    start: float = -math.inf
    end: float = math.inf

    @classmethod
    def from_times(cls, times: Times, period: Period | None, name: str) -> Timeline:
        if period is None:
            return cls(times.column, times.are_dates)
        start = _parse_bound(period.start, times, name) if period.start else -math.inf
        end = _parse_bound(period.end, times, name) if period.end else math.inf
        return cls(times.column, times.are_dates, True, start, end)

    def contains(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.start) & (times < self.end)

    def check_same_unit(self, table: Table, times: Times) -> None:
        if times.are_dates != self.are_dates:
            actual, expected = ("dates", "plain numbers")[:: 1 if times.are_dates else -1]
            raise InputError(
                f"{table.name}: column {quote(times.column)} holds {actual}, and the edges' "
                f"{quote(self.column)} holds {expected}: write both alike"
            )


def apply_timeline(
    tables: TableSet[Table], options: TableOptions
) -> tuple[TableSet[Table], Timeline | None]:
    """Return copies of the tables with the edges' times and only the period's edges.

    If no option, period or model needs times, returns `tables` itself and None.
    """
    uses_timing = bool({*TIMING_COLUMNS} & {*(options.feature_columns or ())})
    is_needed = tables.period is not None or uses_timing
    is_named = any(normalize_name(options.time_column or "") in t.columns for t in tables.edges)
    if not is_needed and not is_named:
        return tables, None
    for table in tables.edges:
        if table.times is None and (column := find_time_column(table, tables, options)):
            table.times = read_times(table, column)
    dated = [(table, table.times) for table in tables.edges if table.times is not None]
    if not dated and any(map(len, tables.edges)):
        raise _make_no_time_error(tables, options)
    dated = [pair for pair in dated if not np.isnan(pair[1].values).all()]
    if not dated:
        raise InputError(f"{tables.edges[0].name}: has no edge with a time")
    timeline = Timeline.from_times(dated[0][1], tables.period, tables.name)
    for table, times in dated:
        timeline.check_same_unit(table, times)
    edges = [_filter_edges(table, timeline, options) for table in tables.edges]
    if not any(map(len, edges)):
        raise _make_empty_error(tables.name, timeline, np.concatenate([t.values for _, t in dated]))
    nodes, labels = ([table.copy() for table in group] for group in (tables.nodes, tables.labels))
    return replace(tables, nodes=nodes, edges=edges, labels=labels, notes=[*tables.notes]), timeline


def find_time_column(table: Table, tables: TableSet[Table], options: TableOptions) -> str | None:
    """Return an edges table's time column, or None. With several tables, the names may differ."""
    if options.time_column is not None:
        if normalize_name(options.time_column) in table.columns:
            return normalize_name(options.time_column)
        if not table.info.name:
            return None
    endpoints = find_endpoints(table, [nodes.info.name for nodes in tables.nodes], options)
    reserved = [*endpoints, *options.ignore_columns]
    return infer_time_column(table, reserved, f"name one with {TIME_FLAG}")


def infer_time_column(table: Table, reserved: list[str], hint: str) -> str | None:
    """Return the only time-like column outside `reserved`, or None. Several are an InputError."""
    excluded = set(map(normalize_name, reserved))
    names = [n for n in table.named_columns if n not in excluded and looks_like_times(table, n)]
    if len(names) > 1:
        raise InputError(
            f"{table.name}: {' or '.join(map(quote, names))} could be the time: {hint}"
        )
    return names[0] if names else None


def note_missing_times(table: Table, column: str, count: int) -> None:
    if count:
        table.add_note(column, f"blank for {count:,} edges, which are in no period")


def _filter_edges(table: Table, timeline: Timeline, options: TableOptions) -> Table:
    """Return a copy of an edges table with only the period's rows, and without the time column."""
    table, times = table.copy(), table.times
    if times is None:
        table.notes.append(f"{table.name}: has no time column, so its edges are in no period")
        return table.filter_rows(np.full(len(table), not timeline.is_period))
    if times.column in map(normalize_name, options.edge_features):
        raise InputError(f"{table.name}: {quote(times.column)} is the time, so no --edge-feature")
    del table.columns[times.column]
    table.add_note(times.column, "the edge's time, from which each node's timing is made")
    note_missing_times(table, times.column, int(np.isnan(times.values).sum()))
    return table.filter_rows(timeline.contains(times.values)) if timeline.is_period else table


def _parse_bound(text: str, times: Times, name: str) -> float:
    """Return a period's bound in the unit of `times`."""
    number = parse_number(text)
    if not times.are_dates:
        if number is None or math.isnan(number):
            raise InputError(
                f"{name}: column {quote(times.column)} holds plain numbers, so a period's bounds "
                f"are numbers too, and {quote(text)} is none"
            )
        return number
    if number is None or len(text) == len("2026"):
        days = parse_iso_days(pd.Series([text])) if text[0].isdigit() else None
    else:
        days = convert_to_days(np.array([number])) if number else np.zeros(1)
    if days is None or np.isnan(days[0]):
        raise InputError(
            f"{name}: {quote(text)} is not a date such as 2026, 2026-01, 2026-01-31 or "
            "2026-01-31T12:00"
        )
    return float(days[0])


def _make_no_time_error(tables: TableSet[Table], options: TableOptions) -> InputError:
    table, name = tables.edges[0], options.time_column
    missing = f"no column {quote(name)}" if name else "no time column"
    problem = f"{table.name}: has {missing}, but {', '.join(map(quote, table.named_columns[:12]))}"
    if tables.period is not None:
        return InputError(f"{problem}: a period needs the edges' times; name them with {TIME_FLAG}")
    return InputError(
        f"{problem}: the model reads the edges' times; name them with {TIME_FLAG}, or train it "
        "with --ignore-column timing"
    )


def _make_empty_error(name: str, timeline: Timeline, times: np.ndarray) -> InputError:
    first, last = (
        str(np.datetime64(round(time * 86_400), "s")).removesuffix("T00:00:00")
        if timeline.are_dates
        else f"{time:.15g}"
        for time in (np.nanmin(times), np.nanmax(times))
    )
    problem = "has no edges" if timeline.start < timeline.end else "must start before it ends"
    return InputError(
        f"{name}: the period {problem} (its end is excluded): the log's {quote(timeline.column)} "
        f"runs from {first} to {last}"
    )
