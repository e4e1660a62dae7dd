"""Reads and validates a label column."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ....errors import InputError
from ...table_options import TableOptions
from .features import read_categories
from .ids import unescape_formulas
from .limits import MAX_CLASS_NAMES, check_limit
from .normalization import (
    MISSING_NUMBERS,
    fold_spelling,
    normalize_name,
    normalize_value,
    parse_number,
    quote,
)
from .table import Table, is_list

_MISSING_MARKERS = {
    *MISSING_NUMBERS,
    *("-1", "-99", "-999", "-9999", "-", "--", "?"),
    *("unknown", "unk", "unlabelled", "unlabeled", "missing", "undefined"),
}
_MULTILABEL_ERROR = "holds several labels, and this library takes one label per node: keep one"


def read_labels(
    table: Table, column: str, options: TableOptions, coverage: float = 1
) -> pd.Categorical:
    """Return each row's class, or NaN if it is unlabeled.

    Args:
        coverage: the fraction of the nodes that have a row in `table`.
    """
    if is_list(table.columns[column].type):
        raise InputError(f"{table.name}: column {quote(column)} {_MULTILABEL_ERROR}")
    cells = unescape_formulas(table.get_text(column))
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    labels = read_categories(Table(table.name, {column: cells}), column)
    unlabeled = {normalize_value(value) for value in options.unlabelled}
    labels = labels.set_categories([name for name in labels.categories if name not in unlabeled])
    classes = list(labels.categories)
    exempt = {normalize_value(value) for value in options.keep_classes}
    if column not in map(normalize_name, options.categorical) and not options.columns_by_position:
        checked = [n for n in classes if n not in exempt and n.lower() not in _MISSING_MARKERS]
        fraction = coverage * (~labels.isna()).sum() / max(1, len(labels))
        _check_classes(table, column, labels.set_categories(checked), fraction)
    check_limit(f"{table.name}: column {quote(column)}", len(classes), MAX_CLASS_NAMES, "classes")

    spellings: dict[str, str] = {}
    for name in classes:
        if name in exempt:
            continue
        other = spellings.setdefault(fold_spelling(name), name)
        if name.lower() in _MISSING_MARKERS:
            problem = f"looks like a missing label: pass --unlabelled={quote(name)} or"
        elif other != name:
            problem = f"looks like another spelling of {quote(other)}: correct one, or pass"
        else:
            continue
        row = int(np.argmax(labels == name))
        raise table.make_error(column, row, f"{quote(name)} {problem} --keep-class={quote(name)}")

    unlabeled_count = f"{labels.isna().sum():,} of {len(labels):,}"
    table.add_note(column, f"label, {len(classes):,} classes, {unlabeled_count} unlabelled")
    return labels


def _check_classes(table: Table, column: str, labels: pd.Categorical, fraction: float) -> None:
    """Raise InputError if `labels` are continuous values, label sets or names.

    Args:
        fraction: the fraction of the nodes that have a label.
    """
    names = list(labels.categories)
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(names))
    numbers = [parse_number(name.replace(",", ".")) for name in names]
    # With few labels, each may legitimately be a different class.
    is_unique = fraction >= 0.5 and len(names) >= 10 and len(names) > 0.8 * counts.sum()
    hint = f"If they are classes, pass --categorical {quote(column)}"
    where = f"{table.name}: column {quote(column)} has {len(names):,} distinct values"
    if names and None not in numbers:
        values = np.array(numbers, float)
        is_sparse = (
            len(names) > 50 and np.ptp(values) > 2 * len(names) and (counts == 1).mean() > 0.25
        )
        if is_unique or is_sparse or (len(names) > 10 and (values % 1 > 0).any()):
            raise InputError(
                f"{where}, which look continuous, and this library classifies: bin them into a "
                f"few classes. {hint}"
            )
        return
    if multilabel := _find_multilabel(names):
        row = int(np.argmax(labels == multilabel))
        raise table.make_error(column, row, f"{quote(multilabel)} {_MULTILABEL_ERROR}. {hint}")
    if is_unique:
        raise InputError(
            f"{where} in {counts.sum():,} cells, so these are names, not classes: name the class "
            f"column with --label-column, or leave this out with --ignore-column. {hint}"
        )


def _find_multilabel(names: list[str]) -> str | None:
    """Return a name that is a list of other classes or a reordering of another list, or None."""
    split = {name: re.split(r"\s*[|;,+]\s*", name.strip("[]{}()")) for name in names}
    sets = {name: frozenset(s.strip("'\"") for s in items) - {""} for name, items in split.items()}
    singletons = {item for items in sets.values() if len(items) == 1 for item in items}
    set_counts = Counter(sets.values())
    counts = Counter(item for items in sets.values() for item in items)
    for name, items in sets.items():
        is_list_like = ("|" in name or name.endswith("']")) and any(counts[s] > 1 for s in items)
        if len(items) > 1 and (items <= singletons or set_counts[items] > 1 or is_list_like):
            return name
    return None
