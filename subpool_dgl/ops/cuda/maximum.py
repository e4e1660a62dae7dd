"""The maximum over each row's entries, and its gradient.

The gradient is a scatter, which float atomics would round differently in every run. It is summed
in 64-bit fixed point instead, where addition is associative. A column's unit is its largest
gradient times 2^-60 times the row count, far below float32's rounding. float64 gets two words.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..pattern import Pattern
from ..tensors import get_accumulation_dtype
from .launch import divide_up, launch_kernel, round_up_to_power_of_2
from .segments import (
    Segments,
    create_accumulator,
    get_columns,
    get_segments,
    group_lanes,
    launch_on_segments,
    load_index,
    load_lanes,
    load_targets,
    store_segments,
    upcast_tile,
)

SCATTER_TILE_SIZE, SCATTER_TILE_WIDTH = 1024, 32
# The programs per column tile that find the largest gradients.
MAX_SCAN_PROGRAMS = 512


def compute_segment_max(pattern: Pattern, x: Tensor) -> tuple[Tensor, Tensor]:
    segments, shape = get_segments(pattern, x.device), (pattern.row_count, x.shape[1])
    out, argmax = x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)
    write_maxima(segments, segments.indices, x.contiguous(), out, argmax)
    return out, argmax


def write_maxima(
    segments: Segments, indices: Tensor | None, x: Tensor, out: Tensor, argmax: Tensor | None
) -> None:
    """Without `indices`, `x` has a row per entry, and `argmax` must be None."""
    width = x.shape[1]
    partials = segments.allocate_partials(width, x.dtype)
    partial_argmax = None if argmax is None else segments.allocate_partials(width, torch.int32)
    shape: dict[str, Any] = {"head_width": width, "item_size": x.element_size()}
    arguments = indices, x, None, out, argmax, partials, partial_argmax
    launch_on_segments(_max_kernel, segments.main, *arguments, **shape)
    if segments.merge is not None:
        merge_arguments = None, partials, partial_argmax, out, argmax, None, None
        launch_on_segments(_max_kernel, segments.merge, *merge_arguments, **shape)


def compute_segment_max_backward(pattern: Pattern, argmax: Tensor, grad: Tensor) -> Tensor:
    grad, (row_count, width) = grad.contiguous(), grad.shape
    word_count = get_accumulation_dtype(grad.dtype).itemsize // 4
    # The first row has each column's largest finite magnitude, as the bits of a float64.
    sums = grad.new_zeros(1 + pattern.column_count * word_count, width, dtype=torch.int64)
    grad_x = grad.new_empty(pattern.column_count, width)
    block_width = min(SCATTER_TILE_WIDTH, round_up_to_power_of_2(width))
    block_rows, column_blocks = SCATTER_TILE_SIZE // block_width, divide_up(width, block_width)
    shape = {"WIDTH": width, "BLOCK_ROWS": block_rows, "BLOCK_WIDTH": block_width}
    row_blocks = divide_up(row_count, block_rows)
    # The sum of `row_count` terms must fit beside the sign and two flags.
    bit_count = 60 - row_count.bit_length()
    grid = min(row_blocks, MAX_SCAN_PROGRAMS), column_blocks
    launch_kernel(_scan_kernel, grid, grad, sums, row_count, **shape)
    arguments = grad, argmax.contiguous(), sums, row_count, bit_count
    launch_kernel(
        _scatter_kernel, (row_blocks, column_blocks), *arguments, **shape, WORDS=word_count
    )
    grid = divide_up(len(grad_x), block_rows), column_blocks
    launch_kernel(
        _convert_kernel, grid, sums, grad_x, len(grad_x), bit_count, **shape, WORDS=word_count
    )
    return grad_x


@triton.jit
def _max_kernel(
    table, indices, x, x_argmax, out, argmax, partials, partial_argmax,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SEGMENTS: tl.constexpr, LANES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """The first of equal values wins, and NaN beats any number. A merge reads `x_argmax`."""
    start, remaining, _, max_length = load_lanes(table, SEGMENTS, LANES)
    _, column, is_column = get_columns(HEAD_WIDTH, BLOCK_WIDTH)
    best = create_accumulator(x, SEGMENTS * LANES, BLOCK_WIDTH) - float("inf")
    best_offset = tl.zeros((SEGMENTS * LANES, BLOCK_WIDTH), tl.int32)
    for base in range(0, max_length, UNROLL * LANES):
        for step in tl.static_range(UNROLL):
            offset = base + step * LANES
            is_entry = offset < remaining
            index = load_index(indices, start + offset, is_entry)
            tile = tl.load(x + index * HEAD_WIDTH + column, is_entry & is_column, float("-inf"))
            tile = upcast_tile(tile)
            is_greater = ~(tile <= best) & (best == best)
            best_offset = tl.where(is_greater, offset, best_offset)
            best = tl.where(is_greater, tile, best)
    if LANES > 1:
        best_offset += tl.arange(0, SEGMENTS * LANES)[:, None] % LANES
        lane_best, lane_offset = group_lanes(best, LANES), group_lanes(best_offset, LANES)
        is_nan = lane_best != lane_best
        has_nan = tl.max(is_nan.to(tl.int32), 1, keep_dims=True) > 0
        maximum = tl.max(tl.where(is_nan, float("-inf"), lane_best), 1, keep_dims=True)
        is_maximum = tl.where(has_nan, is_nan, lane_best == maximum)
        best_offset = tl.min(tl.where(is_maximum, lane_offset, 2**31 - 1), 1)
        best = tl.reshape(tl.where(has_nan, float("nan"), maximum), (SEGMENTS, BLOCK_WIDTH))
    row, slot = load_targets(table, SEGMENTS)
    store_segments(out, partials, best, row, slot, column, is_column, HEAD_WIDTH)
    if argmax is not None:
        first_entry, length, _, _ = load_lanes(table, SEGMENTS, 1)
        mask = is_column & (length > 0)
        if x_argmax is None:
            argmax_index = tl.load(indices + first_entry + best_offset, mask, 0)
        else:
            argmax_index = tl.load(
                x_argmax + (first_entry + best_offset) * HEAD_WIDTH + column, mask, 0
            )
        store_segments(
            argmax, partial_argmax, argmax_index, row, slot, column, is_column, HEAD_WIDTH
        )


@triton.jit
def _get_tile(block, row_count, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = block.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return row, column, (row < row_count) & (column < WIDTH)


@triton.jit
def _load_bound(sums, column, WIDTH: tl.constexpr):
    """Return a power of two, as float64, that is above half of each magnitude in the column."""
    exponent = tl.maximum(tl.load(sums + column, column < WIDTH, 0) >> 52, 1)
    return (exponent << 52).to(tl.float64, bitcast=True)


@triton.jit(do_not_specialize=["row_count"])
def _scan_kernel(
    grad, sums, row_count, WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr
):
    largest = create_accumulator(grad, BLOCK_ROWS, BLOCK_WIDTH)
    for first in range(0, tl.cdiv(row_count, BLOCK_ROWS), tl.num_programs(0)):
        block = first + tl.program_id(0)
        row, column, mask = _get_tile(block, row_count, WIDTH, BLOCK_ROWS, BLOCK_WIDTH)
        magnitude = tl.abs(upcast_tile(tl.load(grad + row * WIDTH + column, mask, 0.0)))
        largest = tl.maximum(largest, tl.where(magnitude < float("inf"), magnitude, 0.0))
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    bits = tl.max(largest, 0).to(tl.float64).to(tl.int64, bitcast=True)
    tl.atomic_max(sums + columns, bits, columns < WIDTH, sem="relaxed")


@triton.jit(do_not_specialize=["row_count", "bit_count"])
def _scatter_kernel(
    grad, argmax, sums, row_count, bit_count,
    WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr, WORDS: tl.constexpr,
):  # fmt: skip
    """The two lowest bits of a sum flag +inf and -inf. NaN sets both."""
    row, column, mask = _get_tile(tl.program_id(0), row_count, WIDTH, BLOCK_ROWS, BLOCK_WIDTH)
    term = upcast_tile(tl.load(grad + row * WIDTH + column, mask, 0.0))
    argmax_index = tl.load(argmax + row * WIDTH + column, mask, 0).to(tl.int64)
    target = sums + (1 + argmax_index * WORDS) * WIDTH + column
    is_finite = tl.abs(term) < float("inf")
    flags = tl.where(term < 0, 0, 1) | tl.where(term > 0, 0, 2)
    tl.atomic_or(target, flags.to(tl.int64), mask & ~is_finite, sem="relaxed")
    unit_count = (tl.full((), 1, tl.int64) << bit_count).to(tl.float64)
    remainder = tl.where(is_finite, term, 0.0).to(tl.float64) * (
        1 / _load_bound(sums, column, WIDTH)
    )
    for word in tl.static_range(WORDS):
        remainder *= unit_count
        units = remainder.to(tl.int64)
        tl.atomic_add(target + word * WIDTH, units * 4, mask & (units != 0), sem="relaxed")
        remainder -= units.to(tl.float64)


@triton.jit(do_not_specialize=["row_count", "bit_count"])
def _convert_kernel(
    sums, out, row_count, bit_count,
    WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr, WORDS: tl.constexpr,
):  # fmt: skip
    row, column, mask = _get_tile(tl.program_id(0), row_count, WIDTH, BLOCK_ROWS, BLOCK_WIDTH)
    unit = 1 / (tl.full((), 1, tl.int64) << bit_count).to(tl.float64)
    words = sums + (1 + row * WORDS) * WIDTH + column
    high = tl.load(words, mask, 0)
    total = (high >> 2).to(tl.float64)
    if WORDS > 1:
        total += (tl.load(words + WIDTH, mask, 0) >> 2).to(tl.float64) * unit
    total = total * unit * _load_bound(sums, column, WIDTH)
    total += tl.where(high & 1 != 0, float("inf"), 0.0) - tl.where(high & 2 != 0, float("inf"), 0.0)
    if WORDS == 1:
        total = total.to(tl.float32)
    tl.store(out + row * WIDTH + column, total, mask)
