"""Parses the period suffix of a dated log's path, as in `bank@2026-01..2026-02`."""

import os
from dataclasses import dataclass

from ..errors import InputError
from ..files import PathLike

# The names of the timing features. Model files store them.
BEFORE_FIRST, AFTER_LAST = "period share before first edge", "period share after last edge"
BUNCHING, BUSIEST_DAY = "edge bunching", "most edges in a day"
TIMING_COLUMNS = (BEFORE_FIRST, AFTER_LAST, BUNCHING, BUSIEST_DAY)
# Stands for all of them in `ignore_columns`.
TIMING_GROUP = "timing"


@dataclass(frozen=True)
class Period:
    """The bounds as text, which the time column's type interprets. An open bound is empty."""

    start: str = ""
    end: str = ""


def split_period(path: PathLike) -> tuple[PathLike, Period | None]:
    """Return the directory and the period of `DIRECTORY@START..END`, or else `path` and None."""
    text = os.fspath(path)
    directory, _, bounds = text.rpartition("@")
    if os.path.exists(text) or not os.path.isdir(directory):
        return path, None
    start, dots, end = bounds.partition("..")
    if not dots:
        raise InputError(
            f"{text}: a period is START..END, such as {directory}@2026-01..2026-02 for one January"
        )
    return directory, Period(start.strip(), end.strip())


def is_directory(path: PathLike) -> bool:
    """Return whether `path` is a directory, with or without a period suffix."""
    return os.path.isdir(split_period(path)[0])
