"""The CSR product."""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..interface import BoundKernel
from ..matrix import CsrMatrix
from ..tensors import get_accumulation_dtype
from .bitmap import get_bitmap, multiply_bitmap
from .segments import (
    Segments,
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


def prepare_spmm(matrix: CsrMatrix, device: torch.device) -> None:
    matrix.get_factors(device, torch.float32)
    get_segments(matrix.pattern, device)


def compute_spmm(matrix: CsrMatrix, x: Tensor, weights: Tensor | None, transpose: bool) -> Tensor:
    out = x.new_empty(matrix.pattern.shape[transpose], x.shape[1])
    permutation = None
    if weights is not None:
        weights = weights.contiguous()
        permutation = matrix.pattern.get_transpose_permutation(x.device) if transpose else None
    _write_product(
        matrix.transposed if transpose else matrix, x.contiguous(), out, weights, permutation
    )
    return out


def bind_spmm(matrix: CsrMatrix, x: Tensor, out: Tensor) -> BoundKernel:
    return partial(_write_product, matrix, x, out, None, None)


def sum_entries(segments: Segments, values: Tensor, out: Tensor) -> None:
    """Write each row's sum of `values`, which has a row per entry, to `out`."""
    partials = segments.allocate_partials(out.shape[1], out.dtype)
    arguments = None, None, None, None, None, None, values, out, partials
    shape: dict[str, Any] = {"head_width": out.shape[1], "item_size": out.element_size()}
    launch_on_segments(_spmm_kernel, segments.main, *arguments, **shape)
    merge_sums(segments, partials, out)


def merge_sums(segments: Segments, partials: Tensor | None, out: Tensor) -> None:
    """Write the sum of each split row's `partials` to `out`."""
    if segments.merge is not None and partials is not None:
        arguments = None, None, None, None, None, None, partials, out, None
        shape: dict[str, Any] = {"head_width": out.shape[1], "item_size": partials.element_size()}
        launch_on_segments(_spmm_kernel, segments.merge, *arguments, **shape)


def _write_product(
    matrix: CsrMatrix, x: Tensor, out: Tensor, weights: Tensor | None, permutation: Tensor | None
) -> None:
    device, dtype, width = x.device, get_accumulation_dtype(x.dtype), x.shape[1]
    values, row_scales, column_scales = matrix.get_factors(device, dtype)
    is_unweighted = values is None and weights is None and dtype == torch.float32
    if is_unweighted and (bitmap := get_bitmap(matrix.pattern, device)) is not None:
        multiply_bitmap(matrix.pattern, bitmap, row_scales, column_scales, x, out)
        return
    segments = get_segments(matrix.pattern, device)
    head_count = 1 if weights is None else weights.shape[1]
    partials = segments.allocate_partials(width, dtype)
    launch_on_segments(
        _spmm_kernel,
        segments.main,
        *(segments.indices, values, weights, permutation, row_scales, column_scales),
        *(x, out, partials),
        head_count=head_count,
        head_width=width // head_count,
        item_size=x.element_size(),
    )
    merge_sums(segments, partials, out)


@triton.jit
def _spmm_kernel(
    table, indices, values, weights, permutation, row_scales, column_scales, x, out, partials,
    HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SEGMENTS: tl.constexpr, LANES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """`permutation` maps an entry to its row of `weights`. Any factor may be None."""
    WIDTH: tl.constexpr = HEADS * HEAD_WIDTH
    start, remaining, _, max_length = load_lanes(table, SEGMENTS, LANES)
    head, column, is_column = get_columns(HEAD_WIDTH, BLOCK_WIDTH)
    column += head * HEAD_WIDTH
    sums = create_accumulator(x, SEGMENTS * LANES, BLOCK_WIDTH)
    for base in range(0, max_length, UNROLL * LANES):
        for step in tl.static_range(UNROLL):
            entry, is_entry = start + base + step * LANES, base + step * LANES < remaining
            index = load_index(indices, entry, is_entry)
            term = upcast_tile(tl.load(x + index * WIDTH + column, is_entry & is_column, 0.0))
            if values is not None:
                term *= tl.load(values + entry, is_entry, 0.0)
            if column_scales is not None:
                term *= tl.load(column_scales + index, is_entry, 0.0)
            if weights is not None:
                weight_index = load_index(permutation, entry, is_entry)
                term *= tl.load(weights + weight_index * HEADS + head, is_entry, 0.0)
            sums += term
    totals = sum_lanes(sums, LANES)
    row, slot = load_targets(table, SEGMENTS)
    if row_scales is not None:
        totals *= tl.load(row_scales + row, row >= 0, 0.0)
    store_segments(out, partials, totals, row, slot, column, is_column, WIDTH)
