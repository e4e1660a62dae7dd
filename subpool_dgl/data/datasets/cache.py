"""A disk cache of parsed datasets, in safetensors files whose checksum is verified on each read."""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
import safetensors
import safetensors.numpy

from ...errors import InputError
from ...files import atomic_write
from ..types import Arrays

# Increment this whenever a parser's output changes, so that older entries are rebuilt.
FORMAT = 1
# The tensor that holds an entry's checksum. Existing entries have this name.
_CHECKSUM_KEY = "seal"
# A younger file's hash is not cached: timestamps are coarse, and could miss a second edit.
MIN_FILE_AGE_NS = 2_000_000_000

_hash_cache: dict[tuple[int, ...], str] = {}


def get_cache_directory() -> Path:
    directory = os.environ.get("SUBPOOL_CACHE") or platformdirs.user_cache_dir("subpool_dgl")
    return Path(directory).expanduser()


def hash_files(paths: Iterable[Path]) -> str:
    """Return a cache key from the files' contents, since an edit can preserve size and mtime."""
    return " ".join(map(_get_or_compute_hash, paths))


def has_entry(name: str, key: str) -> bool:
    """Return whether `name` has an entry written under `key`, without verifying its arrays."""
    try:
        with safetensors.safe_open(_get_entry_path(name), "numpy") as entry:
            return entry.get_tensor(_CHECKSUM_KEY).tobytes().startswith(_hash_key(key))
    except OSError, safetensors.SafetensorError:
        return False


def read_entry(name: str, key: str) -> Arrays | None:
    """Return the arrays written under `key`, or None if the entry is absent, stale or corrupt."""
    try:
        # One read, since safetensors opens a path twice and another process may replace it.
        arrays = safetensors.numpy.load(_get_entry_path(name).read_bytes())
        checksum = arrays.pop(_CHECKSUM_KEY).tobytes()
    except OSError, KeyError, safetensors.SafetensorError:
        return None
    return arrays if checksum == _compute_checksum(key, arrays) else None


def write_entry(name: str, key: str, arrays: Arrays) -> None:
    """Store `arrays` under `key`. Errors are ignored: a full or read-only cache only costs time."""
    arrays = {array_name: np.ascontiguousarray(array) for array_name, array in arrays.items()}
    arrays[_CHECKSUM_KEY] = np.frombuffer(_compute_checksum(key, arrays), np.uint8)
    with suppress(OSError, InputError, safetensors.SafetensorError):
        _get_entry_path(name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(_get_entry_path(name)) as temporary_path:
            safetensors.numpy.save_file(arrays, temporary_path)


def _get_or_compute_hash(path: Path) -> str:
    """Return a file's hash, cached per process. Any edit changes ctime, even after `utime`."""
    now, status = time.time_ns(), path.stat()
    state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if now - status.st_ctime_ns < MIN_FILE_AGE_NS:
        return _hash_file(path)
    if state not in _hash_cache:
        _hash_cache[state] = _hash_file(path)
    return _hash_cache[state]


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_entry_path(name: str) -> Path:
    return get_cache_directory() / "graphs" / f"{name}.safetensors"


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(f"{FORMAT} {key}".encode()).digest()


def _compute_checksum(key: str, arrays: Arrays) -> bytes:
    """Return the hash of `key`, followed by the hash of `arrays`."""
    hasher = hashlib.sha256()
    for array_name, array in sorted(arrays.items()):
        hasher.update(f"{array_name} {array.dtype} {array.shape}".encode())
        hasher.update(array.data)
    return _hash_key(key) + hasher.digest()
