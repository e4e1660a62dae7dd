"""File readers and checks that the named datasets and the array files have in common."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
lazy import scipy.io

from ...errors import InputError

_READ_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, zlib.error, BadZipFile)


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Convert a reader's exceptions to a one-line InputError that names `path`."""
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        # A reader may quote a line of a binary file.
        cause = "".join(filter(str.isprintable, " ".join(cause.split())))
        raise InputError(f"cannot read {path}: {cause}") from error


def read_integers(path: Path, column_count: int, **options: Any) -> np.ndarray:
    """Return a plain or gzipped table of integers, with shape (column_count, row_count)."""
    with translate_errors(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        table = np.loadtxt(path, np.int64, ndmin=2, **options)
        if not table.size:
            raise ValueError("it has no rows")
        if table.shape[1] != column_count:
            raise ValueError(f"it has {table.shape[1]} columns, not {column_count}")
    return np.ascontiguousarray(table.T)


def read_matlab(path: Path) -> dict[str, Any]:
    with translate_errors(path):
        try:
            return scipy.io.loadmat(path, spmatrix=False)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from error
        except NotImplementedError as error:
            raise ValueError("it is in MATLAB's format 7.3: save it with -v7") from error


def check_range(subject: str, ids: np.ndarray, count: int) -> None:
    """Raise ValueError unless all `ids` are in [0, count). `subject` starts the message."""
    if ids.size and not 0 <= ids.min() <= ids.max() < count:
        raise ValueError(f"{subject} run from {ids.min()} to {ids.max()}, outside 0 to {count - 1}")


def to_text(ids: np.ndarray) -> np.ndarray:
    """Return `ids` as an object array of strings."""
    return ids.astype(str).astype(object)
