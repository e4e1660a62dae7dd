"""Load balancing for the kernels that reduce over each row's entries.

Long rows are split into segments, and all segments are sorted by length, so that those of one
program finish together and a hub does not serialize the launch. The segments of a split row write
partial results into slots, which a second launch merges in a fixed order.

A program handles SEGMENTS segments with LANES lanes each. A lane is one row of the program's tile,
and takes every LANES-th entry of its segment.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..pattern import Pattern
from ..tensors import upload_array
from .launch import divide_up, launch_kernel, round_up_to_power_of_2

# Bounds on the entries of a segment.
MIN_SEGMENT_LENGTH, MAX_SEGMENT_LENGTH = 32, 1024
# Rows are split until there are about this many segments, which fill a large GPU.
TARGET_SEGMENT_COUNT = 2**14
# Tables are padded to a multiple of this, the most segments that a program may have.
MAX_PROGRAM_SEGMENTS = 128
# From this mean segment length on, several lanes share a segment and their index loads coalesce.
MIN_SHARED_LENGTH = 16
# Wider rows of embeddings are processed in column tiles, each of which stays in the L2 cache.
MAX_TILE_BYTES = 256


class SegmentTable(NamedTuple):
    """`table` has an int64 row (start, length, matrix row, slot) per segment.

    The slot is -1 for a segment that is a whole row. The matrix row is -1 for padding.
    """

    table: Tensor
    segment_count: int
    is_long: bool


@dataclass(frozen=True)
class Segments:
    """`merge` has a segment for each split row, whose entries are that row's slots."""

    main: SegmentTable
    merge: SegmentTable | None
    slot_count: int
    indices: Tensor

    def allocate_partials(self, width: int, dtype: torch.dtype) -> Tensor | None:
        if self.merge is None:
            return None
        return self.indices.new_empty(self.slot_count, width, dtype=dtype)


def get_segments(pattern: Pattern, device: torch.device) -> Segments:
    return pattern.get_or_compute(("segments", device), lambda: _build_segments(pattern, device))


def launch_on_segments(
    kernel: Any,
    segments: SegmentTable,
    *args: Any,
    head_count: int = 1,
    head_width: int,
    item_size: int,
    is_tiled: bool = True,
    **constants: Any,
) -> None:
    """Launch `kernel(table, *args)` for every segment, head and column tile.

    Args:
        item_size: the bytes per gathered element.
        is_tiled: False gives each program a whole head, for kernels that reduce over its columns.
    """
    tile = _choose_tile(head_width, item_size, is_tiled, segments.is_long)
    tile_count = head_count * divide_up(head_width, tile["BLOCK_WIDTH"])
    grid = divide_up(segments.segment_count, tile["SEGMENTS"]), tile_count
    shape = {"HEADS": head_count, "HEAD_WIDTH": head_width}
    launch_kernel(kernel, grid, segments.table, *args, **shape, **tile, **constants)


@triton.jit
def load_lanes(table, SEGMENTS: tl.constexpr, LANES: tl.constexpr):
    """Return each lane's first entry, remaining entry count and row, and the longest length."""
    table += tl.program_id(0).to(tl.int64) * (SEGMENTS * 4)
    lane = tl.arange(0, SEGMENTS * LANES)[:, None]
    record = table + lane // LANES * 4
    start = tl.load(record) + lane % LANES
    remaining = tl.load(record + 1).to(tl.int32) - lane % LANES
    return start, remaining, tl.maximum(tl.load(record + 2), 0), tl.load(table + 1).to(tl.int32)


@triton.jit
def load_targets(table, SEGMENTS: tl.constexpr):
    """Return each segment's row and slot."""
    segment = tl.program_id(0).to(tl.int64) * SEGMENTS + tl.arange(0, SEGMENTS)[:, None]
    return tl.load(table + segment * 4 + 2), tl.load(table + segment * 4 + 3)


@triton.jit
def get_columns(HEAD_WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr):
    """Return the program's head, its columns within that head, and their mask."""
    TILES: tl.constexpr = (HEAD_WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    column = tl.program_id(1) % TILES * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    return tl.program_id(1) // TILES, column, column < HEAD_WIDTH


@triton.jit
def load_index(indices, entry, mask):
    """Return the entries' columns. Without `indices`, an entry is its own column."""
    if indices is None:
        index = entry
    else:
        index = tl.load(indices + entry, mask, 0).to(tl.int64)
    return index


@triton.jit
def group_lanes(values, LANES: tl.constexpr):
    """Reshape a tile to (segment, lane, column)."""
    return tl.reshape(values, (values.shape[0] // LANES, LANES, values.shape[1]))


@triton.jit
def sum_lanes(values, LANES: tl.constexpr):
    if LANES > 1:
        values = tl.sum(group_lanes(values, LANES), 1)
    return values


@triton.jit
def store_segments(out, partials, values, row, slot, column, mask, WIDTH: tl.constexpr):
    """Store whole rows in `out`, and the other segments in their slots of `partials`."""
    tl.store(out + row * WIDTH + column, values, mask & (row >= 0) & (slot < 0))
    if partials is not None:
        tl.store(partials + slot * WIDTH + column, values, mask & (slot >= 0))


@triton.jit
def upcast_tile(values):
    """Return the half types as float32, and float64 unchanged."""
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def create_accumulator(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Return zeros in the dtype in which the elements of `pointer` are summed."""
    DTYPE: tl.constexpr = tl.float64 if pointer.dtype.element_ty == tl.float64 else tl.float32
    return tl.zeros((ROWS, COLUMNS), DTYPE)


@cache
def _choose_tile(head_width: int, item_size: int, is_tiled: bool, is_long: bool) -> dict[str, int]:
    """Each thread loads 16 bytes of one lane per step."""
    block_width = round_up_to_power_of_2(head_width)
    if is_tiled:
        block_width = min(block_width, MAX_TILE_BYTES // item_size)
    threads_per_lane = max(1, block_width * item_size // 16)
    warp_count = min(16, max(4, threads_per_lane // 32))
    lane_count = max(1, 32 * warp_count // threads_per_lane)
    lanes = min(8, max(1, 32 // threads_per_lane)) if is_long else 1
    return {
        "SEGMENTS": lane_count // lanes,
        "LANES": lanes,
        "BLOCK_WIDTH": block_width,
        "UNROLL": 4 if threads_per_lane <= 512 else 1,
        "num_warps": warp_count,
    }


def _build_segments(pattern: Pattern, device: torch.device) -> Segments:
    sizes, indices = pattern.row_sizes, pattern.get_indices(device)
    max_size = int(sizes.max(initial=0))
    # The square root balances a hub's longest segment against the length of its merge.
    limit = max(pattern.entry_count // TARGET_SEGMENT_COUNT, math.isqrt(max_size))
    limit = min(max(limit, MIN_SEGMENT_LENGTH), MAX_SEGMENT_LENGTH)
    whole_rows, split_rows = np.flatnonzero(sizes <= limit), np.flatnonzero(sizes > limit)
    slot_counts = (sizes[split_rows] + limit - 1) // limit
    first_slots = slot_counts.cumsum() - slot_counts
    slot_rows = np.repeat(split_rows, slot_counts)
    slots = np.arange(len(slot_rows))
    offsets = (slots - np.repeat(first_slots, slot_counts)) * limit
    main = _upload_table(
        np.concatenate([pattern.indptr[slot_rows] + offsets, pattern.indptr[whole_rows]]),
        np.concatenate([np.minimum(sizes[slot_rows] - offsets, limit), sizes[whole_rows]]),
        np.concatenate([slot_rows, whole_rows]),
        len(slots),
        device,
    )
    merge = _upload_table(first_slots, slot_counts, split_rows, 0, device) if len(slots) else None
    return Segments(main, merge and merge._replace(is_long=True), len(slots), indices)


def _upload_table(
    starts: np.ndarray, lengths: np.ndarray, rows: np.ndarray, slot_count: int, device: torch.device
) -> SegmentTable:
    """Sort by descending length. Each of the first `slot_count` segments has its index as slot."""
    count, max_length = len(lengths), lengths.max(initial=0)
    # NumPy sorts keys of up to 16 bits in linear time.
    order = (max_length - lengths).astype(np.min_scalar_type(max_length)).argsort(kind="stable")
    table = np.empty((divide_up(count, MAX_PROGRAM_SEGMENTS) * MAX_PROGRAM_SEGMENTS, 4), np.int64)
    fields = starts[order], lengths[order], rows[order], np.where(order < slot_count, order, -1)
    np.stack(fields, axis=1, out=table[:count])
    table[count:] = 0, 0, -1, -1
    is_long = bool(lengths.sum() >= MIN_SHARED_LENGTH * count)
    return SegmentTable(upload_array(table, device), count, is_long)
