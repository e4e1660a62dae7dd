"""Adds the partial sums of a persistent kernel's programs, in a fixed order."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import divide_up, launch_kernel

BLOCK_ROWS, BLOCK_WIDTH = 128, 16


def sum_partials(partials: Tensor, *outputs: Tensor | None) -> None:
    """Write the column sums of `partials` to the memory of up to three outputs, one after another.

    An output that is None takes no columns.
    """
    outputs = (*outputs, None, None)[:3]
    sizes = [0 if output is None else output.numel() for output in outputs]
    grid = (divide_up(sum(sizes), BLOCK_WIDTH),)
    arguments = *outputs, len(partials), partials.stride(0), *sizes
    launch_kernel(_sum_kernel, grid, partials, *arguments, BLOCK_ROWS, BLOCK_WIDTH)


@triton.jit(do_not_specialize=["row_count"])
def _sum_kernel(
    partials, first, second, third, row_count, STRIDE: tl.constexpr,
    FIRST_SIZE: tl.constexpr, SECOND_SIZE: tl.constexpr, THIRD_SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    column = tl.program_id(0) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    is_column = column < FIRST_SIZE + SECOND_SIZE + THIRD_SIZE
    sums = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    for base in range(0, row_count, BLOCK_ROWS):
        row = base + tl.arange(0, BLOCK_ROWS)[:, None]
        mask = (row < row_count) & is_column[None, :]
        sums += tl.load(partials + row * STRIDE + column[None, :], mask, 0.0)
    totals = tl.sum(sums, 0)
    if first is not None:
        tl.store(first + column, totals, column < FIRST_SIZE)
    column -= FIRST_SIZE
    if second is not None:
        tl.store(second + column, totals, (column >= 0) & (column < SECOND_SIZE))
    column -= SECOND_SIZE
    if third is not None:
        tl.store(third + column, totals, (column >= 0) & (column < THIRD_SIZE))
