"""Detects and parses columns of dates and times."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...columns import map_codes
from .column_roles import TIME_UNITS, get_base_name, infer_role, is_id_name, is_time_name
from .features import is_numeric_column, read_numbers
from .normalization import MISSING_NUMBERS, quote
from .table import TEXT, Table, Times, count_true, is_numeric, sample_values

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = (
    r"(?i)^(?:[a-z]{3,9},? )?(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|{_DAY}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} {_DAY},? \d{{4}})(?:[T, ]+\d\d?:\d\d[^,]{{0,24}})?$"
)
# Forms such as 2026-01 and 20260131T1200, which are dates only in a known time column.
_SHORT_ISO = r"^\d{4}-\d\d$|^\d{8}(?:T[\d:.Z+-]+)?$"
_MS_PER_DAY = 86_400_000
# Timestamps are converted this many at a time, which avoids two copies of a long column.
_BLOCK_ROWS = 2**16
_YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.]"


def is_date_column(table: Table, name: str) -> bool:
    """Return whether the column has a date type, or text of which at least half is dates."""
    cells = table.columns[name]
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return True
    if not table.may_be_text(name):
        return False
    dates = count_true(pc.match_substring_regex(sampled := sample_values(cells), _DATE))
    return dates > 0 and 2 * dates >= len(sampled) - count_true(_is_missing(sampled))


def looks_like_times(table: Table, name: str) -> bool:
    """Return whether the column has dates, or numbers whose name or range suggests times."""
    sample = Table(table.name, {name: sample_values(table.columns[name])})
    if pa.types.is_dictionary(sample.columns[name].type):
        sample.columns[name] = sample.get_text(name)
    if not len(sample) or is_date_column(sample, name):
        return bool(len(sample))
    is_named = is_time_name(get_base_name(name))
    if not is_numeric_column(sample, name):
        is_text = is_named and sample.columns[name].type == TEXT
        return (
            is_text and pc.all(pc.match_substring_regex(sample.get_text(name), _SHORT_ISO)).as_py()
        )
    if is_named or is_id_name(get_base_name(name)):
        return is_named
    numbers = pd.to_numeric(sample.get_text(name).to_numpy(), errors="coerce")
    return infer_role(name, numbers.astype(np.float64)) == "a time"


def read_times(table: Table, name: str, hint: str = "name another with --time-column") -> Times:
    """Return a column that is known to hold times. `hint` ends a parse error."""
    dtype = table.columns[name].type
    if not pa.types.is_timestamp(dtype) and not pa.types.is_date(dtype):
        cells = table.columns[name] if is_numeric(dtype) else table.get_text(name)
        table = replace(table, columns={name: cells})
        if is_numeric_column(table, name):
            numbers = read_numbers(table, name)
            if (days := convert_to_days(numbers)) is None:
                return Times(name, numbers, are_dates=False)
            if (invalid := np.isnan(days) & ~np.isnan(numbers)).any():
                row = int(invalid.argmax())
                raise table.make_error(name, row, f"{numbers[row]:.15g} is not a date: correct it")
            return Times(name, days, are_dates=True)
    return Times(name, read_days(table, name, hint), are_dates=True)


def convert_to_days(numbers: np.ndarray) -> np.ndarray | None:
    """Return days since 1970 if the median is like 20260131 or a Unix timestamp, else None."""
    sampled = numbers[:: len(numbers) // 10_000 + 1]
    sampled = numbers if np.isnan(sampled).all() else sampled
    sampled = np.sort(sampled[~np.isnan(sampled)])
    median = sampled[len(sampled) // 2] if len(sampled) else 0
    for unit in TIME_UNITS:
        if 3e8 <= median / unit < 4.2e9:
            return np.floor(numbers * 1000 if unit == 1 else numbers / (unit / 1000)) / _MS_PER_DAY
    for pattern, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        day = median // scale
        if 1900_01_01 <= day <= 2100_12_31 and 1_01 <= day % 10_000 <= 12_31:
            codes, values = pd.factorize(numbers)
            texts = pd.Series(values.astype(np.int64).astype(str))
            days = _pandas_to_days(pd.to_datetime(texts, format=pattern, errors="coerce", utc=True))
            return map_codes(days, codes, np.nan)
    return None


def parse_iso_days(texts: pd.Series) -> np.ndarray:
    return _pandas_to_days(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True))


def read_days(table: Table, name: str, hint: str) -> np.ndarray:
    """Return days since 1970 in UTC, with NaN for missing values. A naive time is taken as UTC."""
    cells = table.columns[name]
    if cells.type != TEXT:
        return _arrow_to_days(cells)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # Cast a sample first, because a failing cast still processes every value.
            sample_values(cells).cast(pa.timestamp("us", zone))
            return _arrow_to_days(cells.cast(pa.timestamp("us", zone)))
    return _parse_date_text(table, name, hint)


def _parse_date_text(table: Table, name: str, hint: str) -> np.ndarray:
    """Return `read_days` of text that Arrow cannot cast. It infers the day and month order."""
    encoded = table.columns[name].combine_chunks().dictionary_encode()
    texts, codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()

    def make_error(code: int, problem: str) -> InputError:
        row = int((codes == code).argmax())
        return table.make_error(name, row, f"{quote(texts[code])} {problem}")

    parts = pc.extract_regex(texts, _YEAR_LAST)
    year_last = parts.is_valid().to_numpy(zero_copy_only=False)
    first, separator, second = parts.drop_null().flatten()
    first, second = (field.cast(pa.int64()).to_numpy() for field in (first, second))
    is_dotted = count_true(pc.equal(separator, ".")) > 0
    day_first = bool((first > 12).any() or (is_dotted and second.max() <= 12))
    order_hint = f"write year-month-day, or {hint}"
    if not day_first and (first != second).any() and second.max() <= 12:
        code = np.flatnonzero(year_last)[(first != second).argmax()]
        raise make_error(code, f"could have the day or the month first: {order_hint}")
    if (first > 12).any() and (second > 12).any():
        one, other = (np.flatnonzero(year_last)[(field > 12).argmax()] for field in (first, second))
        problem = f"has the month first, and {quote(texts[one])} the day"
        raise make_error(other, f"{problem}: {order_hint}")

    order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    ordered = pc.replace_substring_regex(texts, r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", order)
    is_date = pc.match_substring_regex(texts, f"{_DATE}|{_SHORT_ISO}")
    days = parse_iso_days(pc.if_else(is_date, ordered, None).to_pandas())
    # The slow mixed-format parser gets only the values that are not ISO 8601.
    for rest, dmy in ((year_last, day_first), (~year_last, False)):
        rest = rest & np.isnan(days)
        slow = texts.filter(pc.and_(is_date, pa.array(rest))).to_pandas()
        with warnings.catch_warnings(action="ignore"):
            times = pd.to_datetime(slow, format="mixed", dayfirst=dmy, errors="coerce", utc=True)
        days[rest & is_date.to_numpy(zero_copy_only=False)] = _pandas_to_days(times)
    invalid = np.isnan(days) & ~_is_missing(texts).to_numpy(zero_copy_only=False)
    if invalid.any():
        raise make_error(int(invalid.argmax()), f"is not a date: correct it, or {hint}")
    return map_codes(days, codes, np.nan)


def _arrow_to_days(cells: pa.ChunkedArray) -> np.ndarray:
    days = np.empty(len(cells))
    for start in range(0, len(cells), _BLOCK_ROWS):
        times = cells[start : start + _BLOCK_ROWS].to_numpy().astype("datetime64[ms]", copy=False)
        block = np.divide(times.view(np.int64), _MS_PER_DAY, out=days[start : start + _BLOCK_ROWS])
        block[np.isnat(times)] = np.nan
    return days


def _is_missing(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(cells), pa.array([*MISSING_NUMBERS, "nat"], TEXT))


def _pandas_to_days(times: pd.Series) -> np.ndarray:
    values = times.dt.tz_localize(None).to_numpy("datetime64[ms]")
    return (values - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
