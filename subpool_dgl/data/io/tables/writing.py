"""Writes a table of results as CSV, TSV or Parquet."""

import csv
import gzip
import io
from pathlib import Path
from typing import IO, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ....errors import InputError
from ....files import PathLike, atomic_write
from .normalization import NUMBER

# Also matches after apostrophes, so that escaping is reversible.
_FORMULA_START = r"^'*(?:\s*[=+\-@]|[\t\r])"


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write Parquet, TSV or CSV by the path's suffix, gzipped if that is `.gz`, without the index.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    table = pa.Table.from_pandas(frame, preserve_index=False)
    name = Path(path).name.lower()
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    try:
        with atomic_write(path) as temporary, temporary.open("wb") as file:
            if name.endswith((".parquet", ".pq")):
                pq.write_table(table, file)
            elif name.endswith(".gz"):
                # Omit the name and the time, so that equal tables give equal files.
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as gzip_file:
                    _write_delimited(table, gzip_file, separator)
            else:
                _write_delimited(table, file, separator)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _write_delimited(table: pa.Table, file: IO[bytes] | gzip.GzipFile, separator: str) -> None:
    columns = []
    needs_quotes = False
    for cells in table.columns:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.type in (pa.string(), pa.large_string()):
            cells = _escape_formulas(cells)
            # A spreadsheet may split at any of these, and then run what follows.
            needs_quotes |= bool(pc.any(pc.match_substring_regex(cells, r'[",;\t\r\n]')).as_py())
        columns.append(cells)

    names = _escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    is_plain = not any(char in name for name in names for char in ",;\t\r")
    header = io.StringIO()
    quoting: Literal[0, 1] = csv.QUOTE_MINIMAL if is_plain else csv.QUOTE_ALL
    csv.writer(header, delimiter=separator, lineterminator="\n", quoting=quoting).writerow(names)
    file.write(header.getvalue().encode())
    # Arrow quotes either all text or none.
    options = pyarrow.csv.WriteOptions(
        include_header=False,
        delimiter=separator,
        quoting_style="needed" if needs_quotes else "none",
    )
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), file, options)


def is_formula(cells: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Return the mask of the cells that a spreadsheet would evaluate, excluding plain numbers."""
    matches = pc.match_substring_regex(cells, _FORMULA_START)
    if not pc.any(matches).as_py():
        return matches
    return pc.and_not(matches, pc.match_substring_regex(cells, f"^'*{NUMBER}$"))


def _escape_formulas(cells: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    formula = is_formula(cells)
    if not pc.any(formula).as_py():
        return cells
    return pc.if_else(formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
