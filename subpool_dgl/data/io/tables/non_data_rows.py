"""Detects the rows of units and totals that spreadsheets put before and after the data."""

import math

from ....errors import InputError
from .normalization import parse_number
from .table import Table, is_list

TOTAL_NAMES = ("total", "totals", "grand total", "sum")


def detect_non_data_row(table: Table, row: int) -> InputError | None:
    """Return an error if `row` is a first row of units or a last row of totals, else None."""
    if len(table) < 3 or (table.get_row_number(row) > 1 and row < len(table) - 1):
        return None
    names = [name for name in table.named_columns[:50] if not is_list(table.columns[name].type)]
    content = "units" if not row else "totals"
    if not (_has_totals_row(table, names) if row else _has_units_row(table, names)):
        return None
    number = table.get_row_number(row)
    return InputError(f"{table.name}: data row {number} looks like a row of {content}: remove it")


def make_row_error(table: Table, column: str, row: int, problem: str) -> InputError:
    """Return the error for an invalid cell, or for its whole row if that is not data."""
    return detect_non_data_row(table, row) or table.make_error(column, row, problem)


def _parse_cell(cell: object) -> float | None:
    return math.nan if cell is None else parse_number(str(cell).replace(",", "."))


def _has_units_row(table: Table, names: list[str]) -> bool:
    """Return whether the first row has text, and no number, above the numeric columns."""
    columns = [list(map(_parse_cell, table.columns[name][:20].to_pylist())) for name in names]
    first_cells = [first for first, *below in columns if None not in below]
    has_number = any(first is not None and not math.isnan(first) for first in first_cells)
    return None in first_cells and not has_number


def _has_totals_row(table: Table, names: list[str]) -> bool:
    """Return whether a cell of the last row says "total", or equals the sum of its column."""
    for name in names:
        cell = table.columns[name][-1].as_py()
        if str(cell).lower().rstrip(":") in TOTAL_NAMES:
            return True
        if (last := _parse_cell(cell)) and not math.isnan(last):
            above = map(_parse_cell, table.columns[name][:-1].to_pylist())
            if math.isclose(last, sum(x for x in above if x and not math.isnan(x)), rel_tol=1e-4):
                return True
    return False
