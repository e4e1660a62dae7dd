"""Computes node features from the times of each node's edges, without any absolute time."""

import math
from collections.abc import Sequence

import numpy as np

from ...periods import AFTER_LAST, BEFORE_FIRST, BUNCHING, BUSIEST_DAY


def compute_timing_features(
    endpoints: Sequence[np.ndarray], times: np.ndarray, node_count: int, are_dates: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the timing features by name, and each node's last edge time (else the graph's).

    Fractions of the period are relative to the span from the graph's first edge to its last, which
    is finite for an open period too.
    """
    if (missing := np.isnan(times)).any():
        endpoints, times = [ids[~missing] for ids in endpoints], times[~missing]
    names = [BEFORE_FIRST, AFTER_LAST, BUNCHING, *[BUSIEST_DAY] * are_dates]
    columns = dict(zip(names, np.full((len(names), node_count), np.nan), strict=True))
    if not len(times):
        return columns, np.full(node_count, np.nan)

    # Sort once, by keys with the node above 32 bits of time. A day has 2**day_bits ticks.
    origin = math.floor(times.min()) if are_dates else times.min()
    day_bits = 31 - max(math.frexp(times.max() - origin)[1], 0 if are_dates else -64)
    ticks = np.ldexp(times - origin, day_bits).astype(np.int64)
    keys = np.concatenate([ids << 32 | ticks for ids in endpoints])
    keys.sort()
    counts = sum(np.bincount(ids, minlength=node_count) for ids in endpoints)
    active = np.flatnonzero(counts)
    count = np.asarray(counts)[active]
    starts = count.cumsum() - count
    first, last = (keys[indices] & 2**32 - 1 for indices in (starts, starts + count - 1))
    span = max(1, last.max() - first.min())
    columns[BEFORE_FIRST][active] = (first - first.min()) / span
    columns[AFTER_LAST][active] = (last.max() - last) / span

    # Greenwood's statistic, rescaled: 0 for uniform times, 1 for simultaneous ones. It uses the
    # node's own time span, because a short-lived node would look bursty in a long period.
    gaps = np.diff(keys, prepend=0).astype(np.float64)
    gaps[starts] = 0
    squares, expected = np.add.reduceat(np.square(gaps, out=gaps), starts), 2 / count
    squares = np.where(last > first, squares / np.maximum(last - first, 1.0) ** 2, 1)
    columns[BUNCHING][active] = (squares - expected) / np.where(count > 2, 1 - expected, np.nan)
    if are_dates:
        keys >>= max(day_bits, 0)
        days = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        day_counts = np.diff(days, append=len(keys))
        columns[BUSIEST_DAY][active] = np.maximum.reduceat(day_counts, days.searchsorted(starts))
    latest = np.full(node_count, times.max())
    latest[active] = origin + np.ldexp(last.astype(np.float64), -day_bits)
    return columns, latest
