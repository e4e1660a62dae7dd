"""Parses CSV, TSV and space-separated text, detecting the separator and the header."""

import csv
import gzip
import re
import statistics
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
lazy import networkx as nx

from ....errors import InputError
from .limits import MAX_COLUMNS, check_limit
from .normalization import parse_number, quote
from .table import TEXT, Table, make_table

# Whether a row is an edge rather than a header. The second argument is the rows below it.
type EdgePredicate = Callable[[Sequence[str], Sequence[Sequence[str]]], bool]

# How many lines are searched for the first non-comment, and then for the separator and the header.
_HEAD_LINES, _SAMPLE_LINES = 1000, 100
# In order of preference: the earlier ones occur less often inside a value.
_SEPARATORS = ["\t", ";", ",", "|"]
# A line from `networkx.write_edgelist`.
_NETWORKX_EDGE_LINE = re.compile(r"[^\s,;]+([\s,;])[^\s,;]+\1\{(?:'.*)?\}")


def read_delimited(path: Path, is_edge: EdgePredicate | None) -> Table:
    """Return a table of text columns.

    Args:
        is_edge: given for an edge list, whose header is optional and whose separator may be spaces.
    """
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    with (gzip.open if compression else open)(path, "rt", encoding="utf-8", newline="") as file:
        head = list(islice(file, _HEAD_LINES))
    lines = [line.lstrip("\ufeff").strip(" \r\n") for line in head]
    first = next((i for i, line in enumerate(lines) if not _is_comment(line, is_edge)), None)
    if first is None:
        raise InputError(f"{path}: the file is empty, or holds only comments")
    sample = lines[first : first + _SAMPLE_LINES]
    if is_edge and (edge := _NETWORKX_EDGE_LINE.fullmatch(sample[0])):
        return _read_networkx_edgelist(path, edge[1])
    separator = _detect_separator(sample) or (" " if is_edge else ",")
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    # A quoted cell can span lines, so row i is the lines from bounds[i] to bounds[i + 1].
    rows, bounds = [], [first]
    for row in reader:
        rows.append([cell.strip() for cell in row])
        bounds.append(first + reader.line_num)
    top = _find_first_row(rows)
    header = rows[top]
    check_limit(str(path), len(header), MAX_COLUMNS, "columns")

    is_data = is_edge(header, rows[top + 1 :]) if is_edge else looks_like_data(header)
    if is_data and top and any(rows[top - 1][1:]):
        raise InputError(
            f"{path}: {quote(lines[bounds[top - 1]])} has fewer cells than the rows below it: "
            "name every column, or start the line with # if it is a title"
        )
    if is_data and not is_edge:
        raise InputError(
            f"{path}: line {bounds[top] + 1}, {quote(lines[bounds[top]])}, looks like data: "
            "the table needs a header, which must not start with #"
        )
    start = bounds[top if is_data else top + 1]
    with pa.input_stream(path.resolve(), compression=compression) as stream:
        stream.read(len("".join(head[:start]).encode()))
        if any(lines[start:]) or len(head) == _HEAD_LINES:
            columns = _parse_rows(path, stream, separator, len(header))
        else:
            columns = [pa.chunked_array([], TEXT)] * len(header)

    # "0,1" is both pandas' default header and a likely first edge.
    ambiguous = is_edge and header == [str(index) for index in range(len(header))]
    table = make_table(str(path), range(1, len(header) + 1) if is_data else header, columns)
    table.decimal_comma, table.has_header = separator == ";", not is_data
    titles = [lines[bounds[i]] for i in range(top) if any(rows[i])]
    table.notes += [f"{path}: skipped the title {quote(title)}" for title in titles]
    if is_data:
        table.notes.append(f"{path}: no header, so the columns are named 1, 2, ...")
    if ambiguous:
        read_as, other = ("an edge", "yes") if is_data else ("a header", "no")
        table.notes.append(
            f"{path}: the first row, {quote(lines[bounds[top]])}, could be an edge or a header, "
            f"and was read as {read_as}: --edge-header {other} reads it the other way"
        )
    return table


def _is_comment(line: str, is_edge: EdgePredicate | None) -> bool:
    if not line.lstrip('"').startswith("#"):
        return not line.strip()
    # Ids can be hashtags.
    return not (is_edge and is_edge(re.findall(r'[^\s,;|"]+', line)[:1], []))


def _detect_separator(sample: list[str]) -> str | None:
    """Return the separator of the line with the fewest candidates; None if most lines have none."""
    lines = re.sub(r'"[^"]*(?:"|\Z)', "_", "\n".join(filter(None, sample))).split("\n")
    candidates = ["".join(char for char in _SEPARATORS if char in line) for line in lines]
    if 2 * candidates.count("") > len(candidates):
        return None
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    # Search from the end, because a title line may have as few candidates.
    return sniffer.sniff(min(filter(None, reversed(candidates)), key=len)).delimiter


def _read_networkx_edgelist(path: Path, separator: str) -> Table:
    options = {"delimiter": separator.strip() or None, "encoding": "utf-8-sig"}
    try:
        graph = nx.read_edgelist(path, create_using=nx.MultiDiGraph, **options)
    except TypeError as error:
        raise InputError(f"{path}: not an edge list from NetworkX: {error}") from error
    frame = nx.to_pandas_edgelist(graph, "1", "2")
    frame = frame[["1", "2", *sorted(frame.columns[2:], key=str)]]
    cells = (frame[name].astype(object).map(str, na_action="ignore") for name in frame)
    columns = [pa.chunked_array([pa.array(values, TEXT, from_pandas=True)]) for values in cells]
    return make_table(str(path), list(frame), columns)


def _find_first_row(rows: list[list[str]]) -> int:
    """Return the index of the first row after any titles, which are narrower or fill one cell."""
    wide = [i for i, row in enumerate(rows) if any(row[1:])]
    if not wide:
        return 0
    width = statistics.mode(len(rows[i]) for i in wide)
    return next(i for i in wide if len(rows[i]) >= width)


def looks_like_data(row: Sequence[str]) -> bool:
    """Return whether `row` has numbers that are unlikely to be column names."""
    # Integers after the first cell can be names, such as years or embedding dimensions.
    numbers = [cell for cell in row if parse_number(cell) is not None]
    has_duplicates = len({*numbers}) < len(numbers)
    return row[0].isdigit() or has_duplicates or any("." in cell for cell in numbers)


def _parse_rows(path: Path, stream: pa.NativeFile, sep: str, width: int) -> list[pa.ChunkedArray]:
    """Return the `width` text columns in `stream`. Empty rows and comments are skipped."""
    if sep == " ":
        # Arrow cannot take a run of spaces as one separator.
        frame = pd.read_csv(stream, sep=r"\s+", header=None, dtype=str, na_filter=False)
        if frame.shape[1] != width:
            raise InputError(
                f"{path}: the header has {width} cells and the rows have {frame.shape[1]}: "
                "start any title line with #"
            )
        return pa.Table.from_pandas(frame, preserve_index=False).columns

    ragged = []

    def skip_if_empty(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.startswith("# ") or not row.text.replace(sep, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(index) for index in range(width)]
    try:
        columns = pyarrow.csv.read_csv(
            stream,
            # Threads would lose the row numbers.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=sep, newlines_in_values=True, invalid_row_handler=skip_if_empty
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        ).columns
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}: data row {row.number}, {quote(row.text)}, has {row.actual_columns} cells "
            f"and the header has {width}: check its separators and quotes"
        ) from error
    # Arrow reads an unclosed quote to the end of the file without an error.
    if len(columns[-1]) and columns[-1][-1].as_py().endswith(("\n", "\r")):
        raise InputError(f"{path}: data row {len(columns[-1])} opens a quote and never closes it")
    return columns
