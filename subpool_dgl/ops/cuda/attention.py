"""GAT's attention with an online softmax.

With the weights w and the leaky ReLU's derivatives d, both passes are two weighted sums per row,
by w and by w * d. Neither needs a dot product or any memory per entry.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..pattern import Pattern
from .launch import divide_up, launch_kernel, round_up_to_power_of_2
from .segments import (
    create_accumulator,
    get_columns,
    get_segments,
    group_lanes,
    launch_on_segments,
    load_index,
    load_lanes,
    load_targets,
    store_segments,
    sum_lanes,
)
from .spmm import merge_sums


def compute_attention(
    pattern: Pattern,
    x: Tensor,
    dst_scores: Tensor,
    src_scores: Tensor,
    slope: float,
    needs_jacobian: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    segments, (row_count, head_count) = get_segments(pattern, x.device), dst_scores.shape
    out, log_sums = x.new_empty(row_count, x.shape[1]), x.new_empty(row_count, head_count)
    jacobian = x.new_empty(row_count if needs_jacobian else 0, x.shape[1])
    partials = segments.allocate_partials(2 * x.shape[1] + 4 * head_count, x.dtype)
    outputs = out, jacobian if needs_jacobian else None, log_sums
    options: dict[str, Any] = {
        "head_count": head_count,
        "head_width": x.shape[1] // head_count,
        "item_size": x.element_size(),
        "SLOPE": slope,
    }
    inputs = segments.indices, x.contiguous(), dst_scores.contiguous(), src_scores.contiguous()
    launch_on_segments(_forward_kernel, segments.main, *inputs, *outputs, partials, **options)
    if segments.merge is not None:
        arguments = None, partials, None, None, *outputs, None
        launch_on_segments(_forward_kernel, segments.merge, *arguments, **options)
    return out, jacobian, log_sums


def compute_attention_backward(
    pattern: Pattern,
    x: Tensor,
    dst_scores: Tensor,
    src_scores: Tensor,
    out: Tensor,
    jacobian: Tensor,
    log_sums: Tensor,
    grad: Tensor,
    slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, (row_count, head_count) = grad.contiguous(), dst_scores.shape
    head_width = x.shape[1] // head_count
    grad_x, grad_dst, grad_src = (x.new_empty(t.shape) for t in (x, dst_scores, src_scores))
    statistics = x.new_empty(row_count * head_count, 4)
    block_width = round_up_to_power_of_2(head_width)
    block_rows = max(1, 1024 // block_width)
    launch_kernel(
        _statistics_kernel,
        (divide_up(len(statistics), block_rows),),
        *(grad, out, jacobian, dst_scores.contiguous(), log_sums, grad_dst, statistics),
        len(statistics),
        HEAD_WIDTH=head_width,
        BLOCK_ROWS=block_rows,
        BLOCK_WIDTH=block_width,
    )
    segments = get_segments(pattern.transposed, x.device)
    x_partials = segments.allocate_partials(x.shape[1], x.dtype)
    src_partials = segments.allocate_partials(head_count, x.dtype)
    launch_on_segments(
        _backward_kernel,
        segments.main,
        *(segments.indices, x.contiguous(), src_scores.contiguous(), grad, statistics),
        *(grad_x, grad_src, x_partials, src_partials),
        head_count=head_count,
        head_width=head_width,
        item_size=x.element_size(),
        is_tiled=False,
        SLOPE=slope,
    )
    merge_sums(segments, x_partials, grad_x)
    merge_sums(segments, src_partials, grad_src)
    return grad_x, grad_dst, grad_src


@triton.jit
def _forward_kernel(
    table, indices, x, dst_scores, src_scores, out, jacobian, log_sums, partials,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SEGMENTS: tl.constexpr, LANES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    """Without `indices`, merge the partial results in `x`.

    A slot has, per head, the sums of w * x and of w * d * x, the maximum logit that w is relative
    to, the sums of w and of w * d, and one element of padding.
    """
    SLOT_WIDTH: tl.constexpr = 2 * HEAD_WIDTH + 4
    MIN_LOGIT: tl.constexpr = -3e38  # finite, because exp(-inf - -inf) is NaN
    start, remaining, lane_row, max_length = load_lanes(table, SEGMENTS, LANES)
    head, column, is_column = get_columns(HEAD_WIDTH, BLOCK_WIDTH)
    if indices is not None:
        dst_score = tl.load(dst_scores + lane_row * HEADS + head)
    sums = create_accumulator(x, SEGMENTS * LANES, BLOCK_WIDTH)
    sloped_sums = tl.zeros_like(sums)
    total = create_accumulator(x, SEGMENTS * LANES, 1)
    sloped_total, maximum = tl.zeros_like(total), total + MIN_LOGIT
    for base in range(0, max_length, UNROLL * LANES):
        for step in tl.static_range(UNROLL):
            is_entry = base + step * LANES < remaining
            index = load_index(indices, start + base + step * LANES, is_entry) * HEADS + head
            if indices is None:
                record = x + index * SLOT_WIDTH
                tile = tl.load(record + column, is_entry & is_column, 0.0)
                sloped_tile = tl.load(record + HEAD_WIDTH + column, is_entry & is_column, 0.0)
                logit = tl.load(record + 2 * HEAD_WIDTH, is_entry, MIN_LOGIT)
                count = tl.load(record + 2 * HEAD_WIDTH + 1, is_entry, 0.0)
                sloped_count = tl.load(record + 2 * HEAD_WIDTH + 2, is_entry, 0.0)
            else:
                tile = tl.load(x + index * HEAD_WIDTH + column, is_entry & is_column, 0.0)
                score = dst_score + tl.load(src_scores + index, is_entry, 0.0)
                count = is_entry.to(score.dtype)
                sloped_count = tl.where(score > 0, count, count * SLOPE)
                logit = tl.where(is_entry, score * sloped_count, MIN_LOGIT)
                sloped_tile = tile * sloped_count
            # One of the two factors is 1, so one exponential gives both.
            factor, is_larger = tl.exp(-tl.abs(logit - maximum)), logit > maximum
            decay, weight = tl.where(is_larger, factor, 1.0), tl.where(is_larger, 1.0, factor)
            maximum = tl.where(is_larger, logit, maximum)
            total = total * decay + weight * count
            sums = sums * decay + weight * tile
            if jacobian is not None:
                sloped_total = sloped_total * decay + weight * sloped_count
                sloped_sums = sloped_sums * decay + weight * sloped_tile
    if LANES > 1:
        lane_maximum = group_lanes(maximum, LANES)
        maximum = tl.max(lane_maximum, 1)
        decay = tl.reshape(tl.exp(lane_maximum - maximum[:, None, :]), (SEGMENTS * LANES, 1))
        total, sloped_total = (
            sum_lanes(total * decay, LANES),
            sum_lanes(sloped_total * decay, LANES),
        )
        sums, sloped_sums = sum_lanes(sums * decay, LANES), sum_lanes(sloped_sums * decay, LANES)
    row, slot = load_targets(table, SEGMENTS)
    if partials is not None:
        record = partials + (slot * HEADS + head) * SLOT_WIDTH
        tl.store(record + column, sums, (slot >= 0) & is_column)
        tl.store(record + HEAD_WIDTH + column, sloped_sums, (slot >= 0) & is_column)
        tl.store(record + 2 * HEAD_WIDTH, maximum, slot >= 0)
        tl.store(record + 2 * HEAD_WIDTH + 1, total, slot >= 0)
        tl.store(record + 2 * HEAD_WIDTH + 2, sloped_total, slot >= 0)
    is_whole, index = (row >= 0) & (slot < 0), row * HEADS + head
    total = tl.where(total == 0, 1.0, total)  # only an empty row sums to 0
    means = sums / total
    tl.store(out + index * HEAD_WIDTH + column, means, is_whole & is_column)
    tl.store(log_sums + index, maximum + tl.log(total), is_whole)
    if jacobian is not None:
        derivatives = (sloped_sums - means * sloped_total) / total
        tl.store(jacobian + index * HEAD_WIDTH + column, derivatives, is_whole & is_column)


@triton.jit(do_not_specialize=["count"])
def _statistics_kernel(
    grad, out, jacobian, dst_scores, log_sums, grad_dst, statistics, count,
    HEAD_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    """Write `grad_dst`, and side by side the three values that an entry gathers from its row."""
    index = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    column = tl.arange(0, BLOCK_WIDTH)[None, :]
    is_row = index < count
    offset, mask = index[:, None] * HEAD_WIDTH + column, is_row[:, None] & (column < HEAD_WIDTH)
    tile = tl.load(grad + offset, mask, 0.0)
    tl.store(grad_dst + index, tl.sum(tile * tl.load(jacobian + offset, mask, 0.0), 1), is_row)
    record = statistics + index * 4
    tl.store(record, tl.load(dst_scores + index, is_row), is_row)
    tl.store(record + 1, tl.load(log_sums + index, is_row), is_row)
    tl.store(record + 2, tl.sum(tile * tl.load(out + offset, mask, 0.0), 1), is_row)


@triton.jit
def _backward_kernel(
    table, indices, x, src_scores, grad, statistics, grad_x, grad_src, x_partials, src_partials,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SEGMENTS: tl.constexpr, LANES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    """Runs on the transpose, so a row is a source node."""
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    start, remaining, lane_row, max_length = load_lanes(table, SEGMENTS, LANES)
    head, column, is_column = get_columns(HEAD_WIDTH, BLOCK_WIDTH)
    src_score = tl.load(src_scores + lane_row * HEADS + head)
    sums = create_accumulator(x, SEGMENTS * LANES, BLOCK_WIDTH)
    sloped_sums = tl.zeros_like(sums)
    sloped_dots = create_accumulator(x, SEGMENTS * LANES, 1)
    for base in range(0, max_length, UNROLL * LANES):
        for step in tl.static_range(UNROLL):
            is_entry = base + step * LANES < remaining
            index = load_index(indices, start + base + step * LANES, is_entry) * HEADS + head
            tile = tl.load(grad + index * HEAD_WIDTH + column, is_entry & is_column, 0.0)
            score = src_score + tl.load(statistics + index * 4, is_entry, 0.0)
            logit = tl.where(score > 0, score, score * SLOPE)
            log_sum = tl.load(statistics + index * 4 + 1, is_entry, float("inf"))
            weight = tl.exp(logit - log_sum)
            sloped_weight = tl.where(score > 0, weight, weight * SLOPE)
            sums += weight * tile
            sloped_sums += sloped_weight * tile
            sloped_dots += sloped_weight * tl.load(statistics + index * 4 + 2, is_entry, 0.0)
    column += head * HEAD_WIDTH
    source = tl.load(x + lane_row * WIDTH + column, is_column, 0.0)
    grad_score = tl.sum(source * sloped_sums, 1, keep_dims=True) - sloped_dots
    row, slot = load_targets(table, SEGMENTS)
    store_segments(grad_x, x_partials, sum_lanes(sums, LANES), row, slot, column, is_column, WIDTH)
    store_segments(
        grad_src, src_partials, sum_lanes(grad_score, LANES), row, slot, head, row >= 0, HEADS
    )
