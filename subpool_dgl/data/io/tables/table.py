"""The in-memory table that every input format is parsed into, and helpers for Arrow columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from .directory import TableInfo
from .limits import MAX_COLUMNS, MAX_ROWS, check_limit
from .normalization import normalize_name, parse_number, quote

TEXT = pa.large_string()
# How many values of a column the type and role inference inspects.
SAMPLE_SIZE = 1000
_UNNAMED = re.compile(r"unnamed: \d+(\.\d+)*|__index_level_\d+__")


@dataclass(frozen=True)
class Times:
    """A time column as plain numbers or, with `are_dates`, as days since 1970. Missing is NaN."""

    column: str
    values: np.ndarray
    are_dates: bool

    def filter_rows(self, keep_mask: np.ndarray) -> Times:
        return replace(self, values=self.values[keep_mask])


@dataclass
class Table:
    """Arrow columns by normalized name, without empty rows. Text is trimmed; empty text is null.

    Attributes:
        name: the path or a description, for messages.
        decimal_comma: whether numbers may use a decimal comma.
        has_header: whether the first row of a text file was read as a header.
        rows: each row's index in the file, if some rows were filtered out.
        times: each row's time, once the time column is read.
    """

    name: str
    columns: dict[str, pa.ChunkedArray]
    decimal_comma: bool = False
    has_header: bool = False
    notes: list[str] = field(default_factory=list)
    info: TableInfo = field(default_factory=TableInfo)
    rows: np.ndarray | None = None
    times: Times | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def copy(self) -> Table:
        return replace(self, columns={**self.columns}, notes=[*self.notes])

    def filter_rows(self, keep_mask: np.ndarray) -> Table:
        """Return a copy with the rows where `keep_mask` is true."""
        table = self.copy()
        if not keep_mask.all():
            mask = pa.array(keep_mask)
            table.columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
            table.rows = np.flatnonzero(keep_mask) if self.rows is None else self.rows[keep_mask]
            table.times = self.times and self.times.filter_rows(keep_mask)
        return table

    def get_row_number(self, row: int) -> int:
        """Return the 1-based number of `row` among the file's data rows."""
        return 1 + (row if self.rows is None else int(self.rows[row]))

    @property
    def named_columns(self) -> list[str]:
        """The column names, except pandas' unnamed index and the one a trailing separator adds."""
        return [name for name in self.columns if not _UNNAMED.fullmatch(name)]

    def require_column(self, name: str, flag: str) -> str:
        """Return `name` normalized. If it is no column, raise an InputError that cites `flag`."""
        if normalize_name(name) not in self.columns:
            shown = ", ".join(map(quote, list(self.columns)[:12]))
            shown += ", ..." if len(self.columns) > 12 else ""
            raise InputError(f"{self.name}: no column {quote(name)} ({flag}); it has {shown}")
        return normalize_name(name)

    def get_text(self, name: str) -> pa.ChunkedArray:
        """Return a column as text, formatted as it would be in a CSV file."""
        cells = self.columns[name]
        try:
            if pa.types.is_dictionary(cells.type):
                cells = cells.cast(cells.type.value_type)
            if pa.types.is_boolean(cells.type):
                cells = pc.if_else(cells, "True", "False")
            elif pa.types.is_floating(cells.type):
                numbers = cells.to_numpy()
                numbers = numbers[~np.isnan(numbers)]
                # pandas stores integers as floats in a column with missing values.
                if (np.abs(numbers) <= 2**53).all() and (numbers % 1 == 0).all():
                    cells = cells.cast(pa.int64())
            return cells if self.columns[name].type == TEXT else normalize_column(cells.cast(TEXT))
        except pa.ArrowException as error:
            raise InputError(
                f"{self.name}: column {quote(name)} holds {cells.type}, not numbers or text: "
                "convert it, or leave it out with --ignore-column"
            ) from error

    def may_be_text(self, name: str) -> bool:
        """Return whether the first cells are not all numbers: a cheap filter before regexes."""
        if self.columns[name].type != TEXT:
            return False
        first = list(filter(None, self.columns[name][:10].to_pylist()))
        return not first or None in map(parse_number, first)

    def sample_text(self, name: str) -> pa.ChunkedArray:
        """Return a sample of a column's non-null values, as text."""
        return Table(self.name, {name: sample_values(self.columns[name])}).get_text(name)

    def make_error(self, column: str, row: int, problem: str) -> InputError:
        """Return the error for one cell."""
        where = f"column {quote(column)}, data row {self.get_row_number(row)}"
        return InputError(f"{self.name}: {where}: {problem}")

    def add_note(self, column: str, treatment: str) -> None:
        self.notes.append(f"{self.name}: {quote(column)}: {treatment}")


def make_table(name: str, header: Sequence[object], columns: Sequence[pa.ChunkedArray]) -> Table:
    """Return a Table with normalized names and values. Raises InputError for duplicate names."""
    check_limit(name, len(header), MAX_COLUMNS, "columns")
    by_name: dict[str, pa.ChunkedArray] = {}
    for index, (title, cells) in enumerate(zip(header, columns, strict=True)):
        check_limit(name, len(cells), MAX_ROWS, "rows")
        cells = normalize_column(cells)
        key = normalize_name(title)
        if not key and index and cells.null_count < len(cells):
            raise InputError(
                f"{name}: column {index + 1} has values but no name: name it, or start any "
                "lines above the header with #"
            )
        key = key or f"unnamed: {index}"
        if key in by_name and _UNNAMED.fullmatch(key):
            key = f"{key}.{index}"
        if key in by_name:
            raise InputError(f"{name}: two columns are named {quote(key)}: rename one")
        by_name[key] = cells
    table = Table(name, by_name)
    named = [by_name[key] for key in table.named_columns]
    if not named:
        raise InputError(f"{name}: has no named columns")
    if all(cells.null_count for cells in named):
        non_empty = np.logical_or.reduce([cells.is_valid().to_numpy() for cells in named])
        table.columns = {key: cells.filter(pa.array(non_empty)) for key, cells in by_name.items()}
    return table


def find_first(mask: pa.ChunkedArray) -> int:
    return int(pc.index(mask, True).as_py())


def count_true(mask: pa.ChunkedArray) -> int:
    return pc.sum(mask, min_count=0).as_py()


def is_numeric(dtype: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return any(test(dtype) for test in tests)


def is_list(dtype: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(dtype) for test in tests)


def sample_values(cells: pa.ChunkedArray, size: int = SAMPLE_SIZE) -> pa.ChunkedArray:
    """Return up to `size` non-null values, in ten runs spread evenly over the column."""
    cells = cells.drop_null() if cells.null_count else cells
    if len(cells) <= size:
        return cells
    # Slices avoid `take`, which would concatenate the chunks first.
    starts = np.linspace(0, len(cells) - size // 10, 10).astype(int)
    runs = [chunk for start in starts for chunk in cells.slice(start, size // 10).chunks]
    return pa.chunked_array(runs, cells.type)


def normalize_column(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `cells` with NaN as null, and text trimmed, as large_string, and null if empty."""
    if pa.types.is_float32(cells.type) or pa.types.is_float64(cells.type):
        return pc.if_else(pc.is_nan(cells), pa.scalar(None, cells.type), cells)
    if cells.type not in (pa.string(), TEXT):
        return cells
    cells = pc.utf8_trim_whitespace(cells.cast(TEXT))
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells
