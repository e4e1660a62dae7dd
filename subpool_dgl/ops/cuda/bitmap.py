"""The product of an unweighted matrix with dense rows, as a bitmap on the tensor cores.

The embeddings are split into three bfloat16 terms that add up to them exactly, and the matrix has
only zeros and ones, so the products are exact and only their float32 sums round.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..cpu.structure import build_bitmap
from ..pattern import Pattern
from ..tensors import upload_array
from .launch import (
    IS_INTERPRETED,
    divide_up,
    get_multiprocessor_count,
    launch_kernel,
    round_up_to_power_of_2,
)

# From this density and size on, the bitmap multiplies faster than CSR.
MIN_DENSITY, MIN_ENTRY_COUNT = 1 / 40, 2**20
BLOCK_ROWS, WARP_COUNT, STAGE_COUNT, MAX_BLOCK_WIDTH = 128, 4, 3, 64
# The columns of the matrix are split until each multiprocessor has about this many programs.
PROGRAMS_PER_MULTIPROCESSOR = 3
# Tensor cores truncate their sums, so one program adds at most this many words of 64 columns.
MAX_SPLIT_WORDS = 64


def get_bitmap(pattern: Pattern, device: torch.device) -> Tensor | None:
    """Return the int64 words of `build_bitmap`, or None if CSR is faster."""
    is_dense = pattern.entry_count >= MIN_ENTRY_COUNT and pattern.density >= MIN_DENSITY
    if not (is_dense and pattern.is_canonical):
        return None
    return pattern.get_or_compute(
        ("bitmap", device), lambda: upload_array(build_bitmap(pattern.view).view(np.int64), device)
    )


def multiply_bitmap(
    pattern: Pattern,
    bitmap: Tensor,
    row_scales: Tensor | None,
    column_scales: Tensor | None,
    x: Tensor,
    out: Tensor,
) -> None:
    """Write `diag(row_scales) @ pattern @ diag(column_scales) @ x` to `out`."""
    (word_count, row_count), width = bitmap.shape, x.shape[1]
    block_width = max(16, min(MAX_BLOCK_WIDTH, round_up_to_power_of_2(width)))
    row_blocks, column_blocks = divide_up(row_count, BLOCK_ROWS), divide_up(width, block_width)
    shape = {"WIDTH": width, "BLOCK_WIDTH": block_width}
    terms = x.new_empty(column_blocks, word_count, 3, 64, block_width, dtype=torch.bfloat16)
    grid = word_count, column_blocks
    launch_kernel(_split_kernel, grid, x, column_scales, terms, len(x), **shape)

    program_count = PROGRAMS_PER_MULTIPROCESSOR * get_multiprocessor_count(x.device)
    split_count = max(1, program_count // max(1, row_blocks * column_blocks))
    split_words = min(divide_up(word_count, split_count), MAX_SPLIT_WORDS)
    split_count = divide_up(word_count, split_words)
    partials = x.new_empty(split_count, row_count, width, dtype=torch.float32)
    launch_kernel(
        _bitmap_kernel,
        (row_blocks, column_blocks, split_count),
        *(bitmap, terms, partials, row_count, word_count, split_words),
        **shape,
        BLOCK_ROWS=BLOCK_ROWS,
        UPCAST=IS_INTERPRETED,
        num_warps=WARP_COUNT,
        num_stages=STAGE_COUNT,
    )

    merge_rows = 512 // block_width
    csr = pattern.get_indptr(x.device), pattern.get_indices(x.device)
    launch_kernel(
        _merge_kernel,
        (divide_up(row_count, merge_rows), column_blocks),
        *(partials, *csr, row_scales, column_scales, x, out, row_count, split_count),
        **shape,
        BLOCK_ROWS=merge_rows,
    )


@triton.jit(do_not_specialize=["row_count"])
def _split_kernel(
    x, column_scales, terms, row_count, WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr
):
    """Write three zero-padded bfloat16 tiles for 64 rows of `x`."""
    bit, column = tl.arange(0, 64)[:, None], tl.arange(0, BLOCK_WIDTH)[None, :]
    row, x_column = (
        tl.program_id(0).to(tl.int64) * 64 + bit,
        tl.program_id(1) * BLOCK_WIDTH + column,
    )
    mask = (row < row_count) & (x_column < WIDTH)
    remainder = tl.load(x + row * WIDTH + x_column, mask, 0.0).to(tl.float32)
    if column_scales is not None:
        remainder *= tl.load(column_scales + row, row < row_count, 0.0)
    tile = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    for part in tl.static_range(3):
        term = remainder.to(tl.bfloat16)
        tl.store(terms + ((tile * 3 + part) * 64 + bit) * BLOCK_WIDTH + column, term)
        remainder -= term.to(tl.float32)


@triton.jit(do_not_specialize=["row_count", "word_count", "split_words"])
def _bitmap_kernel(
    bitmap, terms, partials, row_count, word_count, split_words,
    WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, UPCAST: tl.constexpr,
):  # fmt: skip
    """`UPCAST` is for the interpreter, which cannot multiply bfloat16."""
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    bit, column = tl.arange(0, 64), tl.arange(0, BLOCK_WIDTH)[None, :]
    first_word = tl.program_id(2).to(tl.int64) * split_words
    words = bitmap + first_word * row_count + row
    first_tile = tl.program_id(1).to(tl.int64) * word_count + first_word
    tile = terms + (first_tile * (3 * 64) + bit[:, None]) * BLOCK_WIDTH + column
    sums = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    for _ in range(0, tl.minimum(split_words, word_count - first_word).to(tl.int32)):
        word = tl.load(words, row < row_count, 0)
        half = tl.where(bit[None, :] < 32, word.to(tl.int32), (word >> 32).to(tl.int32))
        is_set = half & (1 << (bit[None, :] % 32)) != 0
        entries = tl.where(is_set, 1.0, 0.0).to(tl.bfloat16)
        for part in tl.static_range(3):
            term = tl.load(tile + part * 64 * BLOCK_WIDTH)
            if UPCAST:
                sums = tl.dot(entries.to(tl.float32), term.to(tl.float32), sums)
            else:
                sums = tl.dot(entries, term, sums)
        words += row_count
        tile += 3 * 64 * BLOCK_WIDTH
    column += tl.program_id(1) * BLOCK_WIDTH
    offset = (tl.program_id(2).to(tl.int64) * row_count + row) * WIDTH + column
    tl.store(partials + offset, sums, (row < row_count) & (column < WIDTH))


@triton.jit(do_not_specialize=["row_count", "split_count"])
def _merge_kernel(
    partials, indptr, indices, row_scales, column_scales, x, out, row_count, split_count,
    WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    is_row = row < row_count
    mask = is_row & (column < WIDTH)
    sums = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    for split in range(0, split_count):
        sums += tl.load(
            partials + (split * row_count.to(tl.int64) + row) * WIDTH + column, mask, 0.0
        )
    # 0 * inf is NaN, so one non-finite embedding reaches every row. Those sums come from the CSR.
    if tl.max((sums - sums != 0).to(tl.int32)) > 0:
        sums = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
        start = tl.load(indptr + row, is_row, 0)
        length = tl.load(indptr + row + 1, is_row, 0) - start
        for offset in range(0, tl.max(length)):
            index = tl.load(indices + start + offset, offset < length, 0).to(tl.int64)
            term = tl.load(x + index * WIDTH + column, mask & (offset < length), 0.0).to(tl.float32)
            if column_scales is not None:
                term *= tl.load(column_scales + index, offset < length, 0.0)
            sums += term
    if row_scales is not None:
        sums *= tl.load(row_scales + row, is_row, 0.0)
    tl.store(out + row * WIDTH + column, sums, mask)
