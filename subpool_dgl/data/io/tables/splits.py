"""Reads the train, validation and test split from a `split` column or from mask columns."""

import re

import numpy as np

from ...container import MASK_KEYS
from .column_roles import get_base_name
from .features import read_enum, read_numbers
from .non_data_rows import make_row_error
from .table import Table

# A split code is an index into the mask keys, or UNASSIGNED (missing) or EXCLUDED (in no mask).
UNASSIGNED, EXCLUDED = -1, len(MASK_KEYS)
_TRAIN, _TEST = MASK_KEYS.index("train_mask"), MASK_KEYS.index("test_mask")
_SPLIT_CODES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}
_MASK = re.compile(rf"(?:is[\W_]?)?({'|'.join(_SPLIT_CODES)})[\W_]?mask|is[\W_]?(train|val|test)")


def find_split_columns(names: list[str]) -> list[str]:
    masks = [name for name in names if _MASK.fullmatch(get_base_name(name))]
    # Alone, `is_test` more likely marks a test account.
    if len(masks) == 1 and "mask" not in masks[0]:
        masks = []
    return [name for name in names if name == "split"] + masks


def read_split(table: Table, columns: list[str]) -> np.ndarray | None:
    """Return each row's split code, or None if no row is in a split. `columns` must agree."""
    splits = np.full(len(table), UNASSIGNED)
    if "split" in columns:
        splits = read_enum(table, "split", _SPLIT_CODES, "train, val or test")
    for column in columns:
        if match := _MASK.fullmatch(get_base_name(column)):
            code, values = _SPLIT_CODES[match[1] or match[2]], read_numbers(table, column)
            if (invalid := np.nan_to_num(values) != (values == 1)).any():
                hint = "correct it, or leave it out with --ignore-column"
                problem = f"a mask is true or false: {hint}"
                raise make_row_error(table, column, int(invalid.argmax()), problem)
            if (conflicts := (values == 1) & ~np.isin(splits, (UNASSIGNED, EXCLUDED, code))).any():
                other = MASK_KEYS[splits[conflicts.argmax()]].removesuffix("_mask")
                problem = f"the node is also in {other}, so scores would not be held out: keep one"
                raise table.make_error(column, int(conflicts.argmax()), problem)
            splits[values == 1] = code
            splits[(values == 0) & (splits == UNASSIGNED)] = EXCLUDED
    train, val, test = ((splits == code).sum() for code in range(len(MASK_KEYS)))
    for column in columns:
        table.add_note(column, f"split, {train:,} train, {val:,} val, {test:,} test")
    return splits if train + val + test else None


def assign_missing_splits(splits: np.ndarray, is_labeled: np.ndarray) -> list[str]:
    """Assign the labeled nodes that are UNASSIGNED to train or test, in place. Returns notes."""
    # With training rows and no test rows, the unmarked rows are the held-out set.
    held_out = (splits == _TRAIN).any() and not (splits == _TEST).any()
    missing, unused = (is_labeled & (splits == code) for code in (UNASSIGNED, EXCLUDED))
    splits[missing] = _TEST if held_out else _TRAIN
    counts = {
        f"have a blank split, so they {'are the test set' if held_out else 'train'}": missing.sum(),
        "are in no mask, so they are not used": unused.sum(),
    }
    return [f"{count:,} labels {text}" for text, count in counts.items() if count]
