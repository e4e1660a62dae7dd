"""A score per entry and head: the sampled dot product, and GATv2's score."""

import triton
import triton.language as tl
from torch import Tensor

from ..matrix import CsrMatrix
from ..pattern import Pattern
from ..tensors import get_accumulation_dtype
from .segments import (
    create_accumulator,
    get_columns,
    get_segments,
    launch_on_segments,
    load_index,
    load_lanes,
    load_targets,
    store_segments,
    sum_lanes,
    upcast_tile,
)
from .spmm import merge_sums


def compute_sddmm(matrix: CsrMatrix, left: Tensor, right: Tensor, head_count: int) -> Tensor:
    dots = _compute_scores(matrix.pattern, left, right, head_count, None, None)
    if matrix.is_binary:
        return dots
    return dots.mul_(matrix.get_values(dots.device, dots.dtype)[:, None])


def compute_gatv2_scores(
    pattern: Pattern, dst: Tensor, src: Tensor, heads: Tensor, slope: float
) -> Tensor:
    return _compute_scores(pattern, dst, src, len(heads), heads.contiguous(), slope)


def compute_gatv2_scores_backward(
    pattern: Pattern, dst: Tensor, src: Tensor, grad: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    dst, src, grad = dst.contiguous(), src.contiguous(), grad.contiguous()
    permutation = pattern.get_transpose_permutation(dst.device)
    return (
        _sum_derivatives(pattern, None, dst, src, grad, slope),
        _sum_derivatives(pattern.transposed, permutation, src, dst, grad, slope),
    )


def _compute_scores(
    pattern: Pattern,
    left: Tensor,
    right: Tensor,
    head_count: int,
    heads: Tensor | None,
    slope: float | None,
) -> Tensor:
    dtype, segments = get_accumulation_dtype(left.dtype), get_segments(pattern, left.device)
    if not left.shape[1]:
        return left.new_zeros(pattern.entry_count, head_count, dtype=dtype)
    scores = left.new_empty(pattern.entry_count, head_count, dtype=dtype)
    launch_on_segments(
        _score_kernel,
        segments.main,
        *(segments.indices, left.contiguous(), right.contiguous(), heads, scores),
        head_count=head_count,
        head_width=left.shape[1] // head_count,
        item_size=left.element_size(),
        is_tiled=False,
        SLOPE=slope,
    )
    return scores


def _sum_derivatives(
    pattern: Pattern,
    permutation: Tensor | None,
    left: Tensor,
    right: Tensor,
    grad: Tensor,
    slope: float,
) -> Tensor:
    segments, sums = get_segments(pattern, left.device), left.new_empty(left.shape)
    partials = segments.allocate_partials(left.shape[1], left.dtype)
    launch_on_segments(
        _derivative_kernel,
        segments.main,
        *(segments.indices, permutation, left, right, grad, sums, partials),
        head_count=grad.shape[1],
        head_width=left.shape[1] // grad.shape[1],
        item_size=left.element_size(),
        SLOPE=slope,
    )
    merge_sums(segments, partials, sums)
    return sums


@triton.jit
def _score_kernel(
    table, indices, left, right, heads, scores,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SEGMENTS: tl.constexpr, LANES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    """Write `dot(left, right)`, or with `heads`, `dot(heads, leaky_relu(left + right))`."""
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    start, remaining, row, max_length = load_lanes(table, SEGMENTS, LANES)
    head, column, is_column = get_columns(HEAD_WIDTH, BLOCK_WIDTH)
    column += head * HEAD_WIDTH
    left_tile = upcast_tile(tl.load(left + row * WIDTH + column, is_column, 0.0))
    if heads is not None:
        head_tile = tl.load(heads + column, is_column, 0.0)
    for base in range(0, max_length, UNROLL * LANES):
        for step in tl.static_range(UNROLL):
            entry, is_entry = start + base + step * LANES, base + step * LANES < remaining
            index = load_index(indices, entry, is_entry)
            tile = upcast_tile(tl.load(right + index * WIDTH + column, is_entry & is_column, 0.0))
            if heads is None:
                tile *= left_tile
            else:
                tile += left_tile
                tile = tl.where(tile > 0, tile, tile * SLOPE) * head_tile
            # A store of the tile's shape keeps its layout, so the loop needs no shared memory.
            is_first = tl.arange(0, BLOCK_WIDTH)[None, :] == 0
            score = tl.sum(tile, 1, keep_dims=True)
            offset = entry * HEADS + head + tl.arange(0, BLOCK_WIDTH)[None, :]
            tl.store(scores + offset, score, is_entry & is_first)


@triton.jit
def _derivative_kernel(
    table, indices, permutation, left, right, grad, out, partials,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SEGMENTS: tl.constexpr, LANES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    """Sum `grad` times the derivative of `leaky_relu(left + right)` over each row."""
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    start, remaining, lane_row, max_length = load_lanes(table, SEGMENTS, LANES)
    head, column, is_column = get_columns(HEAD_WIDTH, BLOCK_WIDTH)
    column += head * HEAD_WIDTH
    left_tile = tl.load(left + lane_row * WIDTH + column, is_column, 0.0)
    sums = create_accumulator(left, SEGMENTS * LANES, BLOCK_WIDTH)
    for base in range(0, max_length, UNROLL * LANES):
        for step in tl.static_range(UNROLL):
            entry, is_entry = start + base + step * LANES, base + step * LANES < remaining
            index = load_index(indices, entry, is_entry)
            tile = left_tile + tl.load(right + index * WIDTH + column, is_entry & is_column, 0.0)
            grad_index = load_index(permutation, entry, is_entry)
            term = tl.load(grad + grad_index * HEADS + head, is_entry, 0.0)
            sums += tl.where(tile > 0, term, term * SLOPE)
    row, slot = load_targets(table, SEGMENTS)
    store_segments(out, partials, sum_lanes(sums, LANES), row, slot, column, is_column, WIDTH)
