"""Reads a nodes table's timestamps, such as an account's opening date, relative to the edges'."""

import re

import numpy as np
import pandas as pd

from ...columns import map_codes
from .column_roles import infer_role
from .datetimes import looks_like_times, parse_iso_days, read_times
from .features import is_numeric_column, read_numbers
from .table import Table
from .timeline import Timeline

DATE_HINT = "name the column in --categorical or --ignore-column"
_EVENT_NAME = re.compile(r"open|creat|join|sign|regist|first|last|start|clos")


def get_age_name(name: str, timeline: Timeline | None) -> str:
    """Return the name of the feature that holds the time elapsed since column `name`."""
    return f"{'time' if timeline and not timeline.are_dates else 'days'} since {name}"


def is_timestamp_column(table: Table, name: str, timeline: Timeline) -> bool:
    """Return whether the column has timestamps. An empty one counts: they may be in the future."""
    if name == timeline.column or table.columns[name].null_count == len(table):
        return True
    if not looks_like_times(table, name) or not is_numeric_column(table, name):
        return looks_like_times(table, name)
    # Other numbers with a time in their name are durations or rates.
    numbers = read_numbers(table, name, f"correct it, or {DATE_HINT}")
    if infer_role(name, numbers[numbers > 0]) == "a time" or _are_years(name, numbers):
        return True
    is_event = _EVENT_NAME.search(name) and timeline.column in re.split(r"[\W_]", name)
    return bool(is_event) and not timeline.are_dates


def read_timestamps(table: Table, name: str, timeline: Timeline | None) -> np.ndarray | None:
    """Return the column in the edges' time unit, with NaN from the period's end on.

    Returns None if one of the two has dates and the other plain numbers.
    """
    times = read_times(table, name, DATE_HINT)
    values, are_dates = times.values, times.are_dates
    if not are_dates and _are_years(name, values) and (timeline is None or timeline.are_dates):
        codes, years = pd.factorize(values)
        days = parse_iso_days(pd.Series(years).map("{:.0f}".format))
        values, are_dates = map_codes(days, codes, np.nan), True
    if timeline is None or np.isnan(values).all():
        return values
    is_comparable = are_dates == timeline.are_dates
    return np.where(values < timeline.end, values, np.nan) if is_comparable else None


def compute_ages(days: np.ndarray) -> np.ndarray:
    """Return each value's distance from the maximum, ignoring NaN."""
    return np.fmax.reduce(days, initial=-np.inf) - days


def _are_years(name: str, numbers: np.ndarray) -> bool:
    non_null = numbers[~np.isnan(numbers)]
    return "year" in name and len(non_null) > 0 and bool(np.isin(non_null, range(1900, 2101)).all())
