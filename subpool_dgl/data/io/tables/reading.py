"""Parses a file or a DataFrame into a Table."""

import csv
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ....errors import InputError
from .delimited import EdgePredicate, read_delimited
from .limits import MAX_FILE_BYTES, MAX_ROWS, check_limit
from .table import Table, make_table

_PARSE_ERRORS = (csv.Error, pa.ArrowException, pd.errors.ParserError)


def read_file(path: Path, is_edge: EdgePredicate | None = None) -> Table:
    """Return the table in `path`. `is_edge` tells an edge list's first row from a header."""
    with translate_table_errors(path):
        check_limit(str(path), path.stat().st_size, MAX_FILE_BYTES, "bytes")
        if not is_parquet(path):
            return read_delimited(path, is_edge)
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(source)
            check_limit(str(path), file.metadata.num_rows, MAX_ROWS, "rows")
            return convert_parquet(file.read(), path)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


@contextmanager
def translate_table_errors(path: Path) -> Iterator[None]:
    """Convert a failure to read `path` to a one-line InputError."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text: save it as UTF-8") from error
    except (OSError, EOFError, zlib.error, *_PARSE_ERRORS) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"{path}: cannot be read: {cause}") from error


def read_frame(frame: pd.DataFrame, name: str) -> Table:
    """Return `frame` as a Table. A named index becomes the first columns, as in a CSV file."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{name} must be a pandas DataFrame, not {type(frame).__name__}")
    columns = [
        (level, frame.index.get_level_values(i).to_series())
        for i, level in enumerate(frame.index.names)
        if level is not None and level not in frame.columns
    ]
    columns += frame.items()
    return make_table(name, [title for title, _ in columns], [_to_arrow(c) for _, c in columns])


def convert_parquet(table: pa.Table, path: Path) -> Table:
    """Return the Arrow table of the file `path` as a Table, with pandas' named index first."""
    # pandas keeps its index last, or only in the metadata.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    if any(isinstance(level, str) or level["name"] is not None for level in index):
        return read_frame(table.to_pandas(integer_object_nulls=True), str(path))
    return make_table(str(path), table.column_names, table.columns)


def _to_arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    try:
        cells = pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:
        # Python objects of mixed types.
        cells = pa.array(column.astype(object).map(str, na_action="ignore"), from_pandas=True)
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
