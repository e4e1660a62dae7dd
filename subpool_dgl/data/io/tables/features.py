"""Infers whether a column is numeric, categorical or free text, and reads it."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import Column, map_codes
from .non_data_rows import make_row_error
from .normalization import (
    BOOLEAN_VALUES,
    MISSING_NUMBERS,
    NUMBER,
    fold_spelling,
    normalize_value,
    quote,
)
from .table import SAMPLE_SIZE, TEXT, Table, count_true, find_first, is_numeric, sample_values

_INFINITE = r"[+-]?inf(?:inity)?"
# Numbers with units or separators, like $5, 1,234.5, (3), 40% or 5 kg, which are never categories.
FORMATTED_NUMBER = (
    r"^[-+\x{2212}(]?\p{Sc}? ?-?\d+(?:[.,'\p{Zs}]\d{3})*(?:[.,]\d+)?"
    r"(?:\p{Zs}?[%\p{Sc}]|\p{Zs}\pL{1,3})?[-)]?$"
)
_ANY_NUMBER = f"^\\x{{2212}}?(?:{NUMBER}|{_INFINITE})$|{FORMATTED_NUMBER}"
# A standalone word, optionally followed by digits, which excludes paths and e-mail addresses.
_WORD = re.compile(r"(?<!\S)[(\"']?([^\W\d_]+\d*(?:['-][^\W\d_]+)*)[.,;:!?)\"']*(?!\S)")
# From this many distinct values, a column may be free text even if its values repeat.
_MAX_CATEGORIES = 1000


def read_feature(table: Table, name: str) -> Column:
    """Return float64 values if at least half of the non-null cells are numbers, else categories."""
    if not is_numeric_column(table, name):
        return read_categories(table, name)
    hint = "correct it, or name the column in --categorical or --ignore-column"
    return read_numbers(table, name, hint)


def is_numeric_column(table: Table, name: str) -> bool:
    dtype = table.columns[name].type
    if is_numeric(dtype):
        return True
    return (dtype == TEXT or pa.types.is_decimal(dtype)) and not _is_text(table.get_text(name))


def is_free_text(cells: pd.Series | pd.Categorical) -> bool:
    """Return whether the values are sentences or titles: several words each, mostly distinct."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    cells = pd.Categorical(cells)
    codes = cells.codes[cells.codes >= 0]
    used = np.flatnonzero(np.bincount(codes))
    if 2 * len(used) <= len(codes) and len(used) < _MAX_CATEGORIES:
        return False
    # The categories are sorted, so the rows' order does not matter.
    texts = [_WORD.findall(str(text)) for text in cells.categories[used[:: len(used) // 200 + 1]]]
    words = [word for text in texts for word in text]
    # People's names and street addresses are short and capitalized, and are not free text.
    lowercase = sum(not word[0].isupper() for word in words)
    return len(words) >= 6 * len(texts) or min(len(words) / 2.5, lowercase / 1.5) >= len(texts)


def read_numbers(table: Table, name: str, hint: str = "correct it") -> np.ndarray:
    """Return a column as float64 with NaN for missing values. `hint` ends a parse error."""
    cells = table.columns[name]
    if not is_numeric(cells.type):
        cells = _normalize_numbers(table, name, hint)
    numbers = cells.cast(pa.float64(), safe=False).to_numpy()
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax())
        problem = f"{quote(cells[row])} is infinite: correct it, or blank it"
        raise table.make_error(name, row, problem)
    return numbers


def read_categories(table: Table, name: str) -> pd.Categorical:
    """Return a column as normalized text, with sorted categories."""
    encoded = table.get_text(name).combine_chunks().dictionary_encode()
    names = [normalize_value(text) for text in encoded.dictionary.to_pylist()]
    categories = pd.Index(sorted(set(names)), dtype=object)
    codes = map_codes(categories.get_indexer(names), encoded.indices.fill_null(-1).to_numpy())
    return pd.Categorical.from_codes(codes, categories)


def read_enum(table: Table, column: str, codes: dict[str, int], expected: str) -> np.ndarray:
    """Return each row's value in `codes`, ignoring case, or -1. `expected` describes the keys."""
    values = read_categories(table, column)
    for name in values.categories:
        if name.lower() not in codes:
            problem = f"{quote(name)} is not {expected}: correct it, or pass --ignore-column"
            raise table.make_error(column, int(np.argmax(values == name)), f"{problem} {column}")
    return np.array([*(codes[name.lower()] for name in values.categories), -1])[values.codes]


def describe_feature(values: Column) -> str:
    """Return a feature's type and missing count, as text for the reader's notes."""
    missing = pd.isna(values)
    if isinstance(values, pd.Categorical):
        text = "free text" if is_free_text(values) else "text feature"
        text = f"{text}, {len(values.categories):,} distinct"
        spellings: dict[str, str] = {}
        for name in values.categories if len(values.categories) < _MAX_CATEGORIES else ():
            if (other := spellings.setdefault(fold_spelling(name), name)) != name:
                pair = f"{quote(other)} and {quote(name)}"
                text += f" ({pair} are two: correct one if they are not)"
                break
    elif missing.all():
        return "feature, all blank"
    else:
        is_binary = ((values == 0) | (values == 1) | missing).all()
        text = "0/1 feature" if is_binary else "numeric feature"
    return f"{text}, {missing.sum():,} blank" if missing.any() else text


def find_text_columns(frames: Sequence[pd.DataFrame]) -> list[str]:
    """Return the columns that are text in any of `frames`, or entirely missing in all of them."""
    columns = [(name, cells) for frame in frames for name, cells in frame.items()]
    text = {name for name, cells in columns if cells.dtype == "category"}
    non_null = {name for name, cells in columns if cells.notna().any()}
    return sorted({name for name, _ in columns if name in text or name not in non_null})


def _is_text(cells: pa.ChunkedArray) -> bool:
    """Return whether a text column is categorical: zero-padded codes, or under half numbers."""
    non_null = len(cells) - cells.null_count
    if pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py():
        # Codes such as 007, whose zeros a number would lose.
        padded = pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))
        return count_true(padded) > 0
    # For a long column, a sample decides if it has only numbers or only words.
    if non_null > 2 * SAMPLE_SIZE:
        sampled = sample_values(cells)
        if not count_true(_is_non_numeric(sampled)):
            return False
        sampled = pc.ascii_lower(sampled)
        markers = pc.is_in(sampled, pa.array([*MISSING_NUMBERS, *BOOLEAN_VALUES], TEXT))
        if not count_true(pc.or_(markers, pc.match_substring_regex(sampled, _ANY_NUMBER))):
            return True
    lower = pc.ascii_lower(cells)
    non_null -= count_true(pc.is_in(lower, pa.array(MISSING_NUMBERS, TEXT)))
    if non_null and non_null == count_true(pc.is_in(lower, pa.array(list(BOOLEAN_VALUES), TEXT))):
        return False
    number_count = count_true(pc.match_substring_regex(lower, _ANY_NUMBER))
    return not number_count or 2 * number_count < non_null


def _normalize_numbers(table: Table, name: str, hint: str) -> pa.ChunkedArray:
    """Return the column as numbers, or as text that Arrow can cast to float64."""
    original = cells = table.get_text(name)
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    cells = pc.replace_substring(pc.ascii_lower(cells), "\N{MINUS SIGN}", "-")
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING_NUMBERS, TEXT)), None, cells)
    booleans = pc.index_in(cells, pa.array(list(BOOLEAN_VALUES), TEXT))
    if booleans.null_count == cells.null_count:
        return pc.take(pa.array(list(BOOLEAN_VALUES.values())), booleans)
    if table.decimal_comma and _has_decimal_commas(cells):
        cells = pc.replace_substring(cells, ",", ".")
    invalid = _is_non_numeric(cells)
    if count_true(invalid):
        row = find_first(invalid)
        problem = f"{quote(original[row])} is not a plain number: {hint}"
        raise make_row_error(table, name, row, problem)
    return pc.ascii_ltrim(cells, "+")


def _is_non_numeric(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(pc.match_substring_regex(cells, f"^(?:{NUMBER}|{_INFINITE})$"))


def _has_decimal_commas(cells: pa.ChunkedArray) -> bool:
    """Return whether no cell has a period, and some comma cannot be a thousands separator."""
    commas = count_true(pc.match_substring(cells, ","))
    thousands = count_true(pc.match_substring_regex(cells, r"^[+-]?[1-9]\d{0,2}(?:,\d{3})+$"))
    return commas > thousands and not count_true(pc.match_substring(cells, "."))
