"""Reads a column that has a numeric vector in each cell."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .features import FORMATTED_NUMBER
from .normalization import MISSING_NUMBERS, NUMBER, quote
from .table import TEXT, Table, count_true, find_first, is_list, is_numeric, sample_values

_ITEM = rf"(?:\x{{2212}}?{NUMBER}|(?i:nan)|\.\.\.)"
_NEXT = rf"(?:\s*[,;]\s*|\s+){_ITEM}"
_VECTOR = rf"^(?:\[\s*{_ITEM}(?:{_NEXT})*\s*\]|\(?{_ITEM}(?:{_NEXT})+\)?)$"
_HINT = "correct it, or name the column in --ignore-column"
_MISSING_MARKERS = pa.array(MISSING_NUMBERS, TEXT)
# The rows that one thread parses at a time.
_BLOCK_ROWS = 2048


def is_vector_column(table: Table, name: str) -> bool:
    """Return whether the column has numeric lists, or mostly text like `[1, 2]` or `1;2`."""
    cells = table.columns[name]
    if is_list(cells.type):
        return is_numeric(cells.type.value_type)
    if not table.may_be_text(name):
        return False
    sampled = sample_values(cells, 50)
    vectors = sampled.filter(pc.match_substring_regex(sampled, _VECTOR))
    # 1,5 and 1 234 are single numbers.
    scalar_count = count_true(pc.match_substring_regex(vectors, FORMATTED_NUMBER))
    if 2 * len(vectors) <= len(sampled) or scalar_count == len(vectors):
        return False
    # Phone numbers are space-separated digits too, but vary in their number of groups.
    only_spaces = not count_true(pc.match_substring_regex(vectors, r"[,;\[.]"))
    lengths = pc.list_value_length(_split_items(vectors)).to_numpy()
    return not only_spaces or bool(np.bincount(lengths).max() >= 0.9 * len(lengths))


def read_vectors(table: Table, name: str) -> np.ndarray:
    """Return the column as float64 of shape (row_count, width), with NaN rows for missing cells."""
    cells = table.columns[name]
    if cells.type == TEXT:
        missing = pc.is_in(pc.ascii_lower(pc.utf8_slice_codeunits(cells, 0, 6)), _MISSING_MARKERS)
        cells = pc.if_else(missing, None, cells) if count_true(missing) else cells
    lengths = pc.list_value_length(_split_items(sample_values(cells, 50))).to_numpy()
    width = int(np.bincount(lengths, minlength=1).argmax())
    matrix = np.empty((len(cells), width))

    def parse_block(start: int) -> None:
        lists = _split_items(cells.slice(start, _BLOCK_ROWS))
        invalid = pc.not_equal(pc.list_value_length(lists), width)
        if count_true(invalid):
            row = find_first(invalid)
            problem = f"has {len(lists[row])} numbers, and other cells have {width}"
            raise table.make_error(name, start + row, f"the vector {problem}: {_HINT}")
        rows = matrix[start : start + len(lists)]
        non_null = lists.is_valid().to_numpy()
        rows[~non_null] = np.nan
        rows[non_null] = _parse_items(table, name, lists, start).reshape(non_null.sum(), width)

    with ThreadPoolExecutor() as pool:
        list(pool.map(parse_block, range(0, len(cells), _BLOCK_ROWS)))
    return matrix


def _split_items(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type != TEXT:
        return cells
    cells = pc.ascii_trim(cells, "[]() \t\r\n")
    for separator in ",;":
        if cells.null_count < len(cells) and pc.all(pc.match_substring(cells, separator)).as_py():
            # Semicolons may separate numbers that have decimal commas.
            if separator == "," and count_true(pc.match_substring(cells[:5], ";")):
                return pc.split_pattern(pc.replace_substring(cells, ",", "."), ";")
            return pc.split_pattern(cells, separator)
    return pc.split_pattern_regex(cells, r"\s*[,;]\s*|\s+")


def _parse_items(table: Table, name: str, lists: pa.ChunkedArray, start: int) -> np.ndarray:
    """Return the items of `lists` as flat float64. `start` is their first row, for errors."""
    items = pc.list_flatten(lists)
    if items.type == TEXT:
        items = pc.ascii_trim_whitespace(items)
    with suppress(pa.ArrowInvalid):
        numbers = items.cast(pa.float64(), safe=False).to_numpy()
        if not np.isinf(numbers).any():
            return numbers
    items = pc.replace_substring(items.cast(TEXT), "\N{MINUS SIGN}", "-")
    invalid = pc.invert(pc.match_substring_regex(items, f"^(?:{NUMBER}|(?i:nan))$"))
    if count_true(invalid):
        index = find_first(invalid)
        row = start + pc.list_parent_indices(lists.combine_chunks())[index].as_py()
        raise table.make_error(name, row, f"{quote(items[index])} is not a plain number: {_HINT}")
    return items.cast(pa.float64()).to_numpy()
