"""The memory available to this process, and the errors for exceeding it."""

import math
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

from .errors import TooLargeError

# Allocations up to this size are not checked, because the query costs more than the allocation.
MIN_CHECKED_BYTES = 2**24


def check_memory(byte_count: int, subject: str, hint: str) -> None:
    """Raise TooLargeError if `byte_count` exceeds the available memory.

    Args:
        subject: a plural noun phrase for what needs the memory, which starts the message.
        hint: how to need less, which ends the message.
    """
    if byte_count > MIN_CHECKED_BYTES and byte_count > (available := get_available_bytes()):
        raise TooLargeError(
            f"{subject} need about {byte_count / 1e9:.2f} GB, and {available / 1e9:.2f} GB of "
            f"memory are available: {hint}"
        )


@contextmanager
def translate_oom_errors() -> Iterator[None]:
    """Convert torch's allocation failures, which are RuntimeErrors, to TooLargeError."""
    try:
        yield
    except RuntimeError as error:
        if not any(s in str(error) for s in ("allocate memory", "out of memory", "bad_alloc")):
            raise
        raise TooLargeError(
            "out of memory: set batch_size (--batch-size), or lower hidden or walks"
        ) from error


def get_available_bytes() -> int:
    """Return the minimum of the free memory, and what the cgroup limit and `ulimit -v` leave."""
    usage = psutil.Process().memory_info()
    # Exclude memory-mapped files, such as features, whose pages the kernel can reclaim.
    limits = [psutil.virtual_memory().available, _read_cgroup_limit() - (usage.rss - usage.shared)]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - usage.vms)
    return max(0, int(min(limits)))


@cache
def _read_cgroup_limit(root: Path = Path("/")) -> float:
    """Return the lowest memory limit in bytes of this process's cgroups (v1, v2) and ancestors."""
    membership_file = root / "proc/self/cgroup"
    limits = [math.inf]
    for line in membership_file.read_text().splitlines() if membership_file.exists() else []:
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        group_path = Path(group.lstrip("/"))
        for directory in (group_path, *group_path.parents) if name else ():
            file = root / "sys/fs/cgroup" / controller / directory / str(name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)
