"""Finds, normalizes and validates the node id column."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...table_options import ROW_NUMBER, TableOptions
from .column_roles import find_types, get_base_name, is_id_name, is_node_id_name
from .non_data_rows import make_row_error
from .normalization import NUMBER, normalize_name, quote
from .table import TEXT, Table, count_true, find_first, is_list, sample_values
from .writing import is_formula

# The exponent form is that of `numpy.savetxt`. A spreadsheet's 1.45E+11 has lost digits.
_INTEGER = r"^-?(?:\d+(?:\.0*)?|\d\.\d{18}e\+(?:0\d|1[0-4]))$"


def is_all_digits(ids: pa.Array) -> bool:
    return pc.all(pc.ascii_is_decimal(ids), min_count=0).as_py()


def argsort_ids(ids: pa.Array) -> np.ndarray:
    """Return the permutation that sorts `ids`: numerically if all are digits, else as text."""
    keys = {"id": ids}
    if is_all_digits(ids):
        # Shorter first, which puts 2 before 10.
        keys = {"length": pc.binary_length(ids), **keys}
    order = pc.sort_indices(pa.table(keys), sort_keys=[(key, "ascending") for key in keys])
    return order.to_numpy().astype(np.int64)


def strip_decimals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `7.0` as `7` if every cell is an integer, and otherwise `cells` itself."""
    for subset in (cells[:100], cells):
        if not pc.all(pc.match_substring_regex(subset, _INTEGER)).as_py():
            return cells
        if subset is not cells and not count_true(pc.match_substring(cells, ".")):
            return cells
    if count_true(pc.match_substring(cells, "e")):
        numbers = cells.cast(pa.float64())
        has_fractions = count_true(pc.not_equal(numbers, pc.floor(numbers)))
        return cells if has_fractions else _format_integers(numbers)
    return pc.replace_substring_regex(cells, r"\.0*$", "")


def unescape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo `write_table`'s formula escaping, unless an unescaped formula shows another writer."""
    if not count_true(pc.starts_with(cells, "'")):
        return cells
    inner = pc.utf8_slice_codeunits(cells, 1)
    is_escaped = pc.and_(pc.starts_with(cells, "'"), is_formula(inner))
    if count_true(pc.and_not(is_formula(cells), pc.starts_with(cells, "'"))):
        return cells
    return pc.if_else(is_escaped, inner, cells)


def list_id_candidates(table: Table, options: TableOptions) -> list[str]:
    """Return the columns that may hold the ids, most likely first. ROW_NUMBER may be one."""
    requested = options.id_column
    # With several node types, `id_column` need only exist in some of their tables.
    if requested and (not table.info.name or normalize_name(requested) in table.columns):
        by_row = normalize_name(requested) == ROW_NUMBER
        return [ROW_NUMBER if by_row else table.require_column(requested, "--id-column")]
    if table.info.id_columns:
        return [table.require_column(table.info.id_columns[0], "meta.yaml")]
    ignored = options.ignored_names
    names = [name for name in table.named_columns if name not in ignored] or table.named_columns
    if options.columns_by_position:
        return names[:1]
    reserved = {options.label_name, *map(normalize_name, options.feature_columns or ())}
    available = [n for n in names if n not in reserved and not is_list(table.columns[n].type)]
    standard = [n for n in available if is_node_id_name(n) or _is_type_name(table, n)]
    first = [name for name in names[:1] if name in available]
    if first and first == standard[:1]:
        return first
    candidates = [*standard, *first, *filter(is_id_name, available)]
    if not standard and not (first and _could_be_ids(table, first[0])):
        index = sorted(table.columns.keys() - table.named_columns)
        candidates += [n for n in available + index if _could_be_ids(table, n)] + [ROW_NUMBER]
    return list(dict.fromkeys(candidates))


def read_ids(table: Table, column: str) -> pa.ChunkedArray:
    """Return a column as normalized ids, or the row indices if `column` is ROW_NUMBER."""
    if column not in table.columns:
        return _format_integers(pa.chunked_array([np.arange(len(table))]))
    original = unescape_formulas(table.get_text(column))
    cells = strip_decimals(original)
    return cells if cells is original or len(cells.unique()) == len(original.unique()) else original


def choose_id_column(table: Table, endpoints: list[pa.ChunkedArray], options: TableOptions) -> str:
    """Return the first candidate that contains most of `endpoints`, or else the most likely one."""
    candidates = list_id_candidates(table, options)
    chunks = [chunk for ids in endpoints for chunk in strip_decimals(sample_values(ids)).chunks]
    sampled = pa.chunked_array(chunks, TEXT).unique()
    for column in candidates if len(candidates) > 1 and len(sampled) else ():
        cells = read_ids(table, column)
        coverage = len(cells.filter(pc.is_in(cells, sampled)).unique()) / len(sampled)
        # A non-unique column needs more coverage, because small integers match by chance.
        if coverage > (0.5 if column == ROW_NUMBER or _could_be_ids(table, column) else 0.9):
            return column
    return candidates[0]


def check_ids(table: Table, column: str, ids: pa.Array, options: TableOptions) -> None:
    """Raise InputError if `ids` has a missing or duplicate value, or is the label column."""
    if column == options.label_name:
        raise InputError(
            f"{table.name}: column {quote(column)} would be both the id and the label: name the "
            "id with --id-column"
        )
    hint = "or name the id column with --id-column"
    if ids.null_count:
        row = find_first(ids.is_null())
        raise make_row_error(table, column, row, f"the id is blank: fill it in, {hint}")
    if pc.count_distinct(ids).as_py() < len(ids):
        first_rows = pc.index_in(ids, ids).to_numpy()
        row = int(np.argmax(first_rows != np.arange(len(ids))))
        problem = f"the id {quote(ids[row])} repeats row {table.get_row_number(first_rows[row])}"
        raise table.make_error(column, row, f"{problem}: keep one, {hint}")


def _format_integers(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    return numbers.cast(pa.int64()).cast(TEXT)


def _is_type_name(table: Table, name: str) -> bool:
    """Return whether `name` is like `user` or `user_id` in the table `nodes_user`."""
    stem = re.sub(r"[\W_]*id$", "", get_base_name(name))
    return stem.isalpha() and bool(table.info.name and find_types(stem, [table.info.name]))


def _could_be_ids(table: Table, name: str) -> bool:
    """Return whether a sample of the column is nearly unique, and mostly not reals or vectors."""
    if is_list(table.columns[name].type):
        return False
    cells = strip_decimals(table.sample_text(name))
    is_real = pc.match_substring_regex(cells, rf"^{NUMBER}(?:[\s,;]+{NUMBER})*$|^\[")
    is_real = pc.and_(is_real, pc.match_substring_regex(cells, r"[.,;\s]"))
    return 0.9 * len(cells) < len(cells.unique()) and 2 * count_true(is_real) < len(cells)
