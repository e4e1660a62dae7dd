"""Atomic file writes: after a crash or a full disk, the path has the old content or the new."""

import json
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise InputError if `atomic_write` would fail on `path`. Call it before long computations."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {target.parent}: {error.strerror}") from error


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block raises no exception."""
    check_writable(path)
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(content: Any, path: PathLike) -> None:
    text = json.dumps(_replace_nan(content), indent=2, default=repr) + "\n"
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _replace_nan(value: Any) -> Any:
    """Return `value` with None for every nested NaN, which JSON cannot represent."""
    if isinstance(value, dict):
        return {key: _replace_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value
