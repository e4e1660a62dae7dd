"""The cross-entropy and its gradients in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from ..arguments import CrossEntropyBuffers
from ..interface import BoundKernel
from .launch import divide_up, get_multiprocessor_count, launch_kernel, round_up_to_power_of_2
from .partial_sums import sum_partials

TILE_SIZE, MAX_BLOCK_ROWS, PROGRAMS_PER_MULTIPROCESSOR = 2048, 128, 4


def bind_cross_entropy(
    logits: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    sample_weights: Tensor,
    buffers: CrossEntropyBuffers,
) -> BoundKernel:
    row_count, class_count = logits.shape
    block_width = round_up_to_power_of_2(class_count)
    block_rows = min(MAX_BLOCK_ROWS, max(1, TILE_SIZE // block_width))
    max_programs = PROGRAMS_PER_MULTIPROCESSOR * get_multiprocessor_count(logits.device)
    grid = (min(divide_up(row_count, block_rows), max_programs),)
    partials = logits.new_empty(grid[0], 1 + class_count)
    tensors = logits.contiguous(), bias, labels, sample_weights, buffers.grad_logits, partials

    def run_cross_entropy() -> None:
        launch_kernel(_loss_kernel, grid, *tensors, row_count, class_count, block_rows, block_width)
        sum_partials(partials, buffers.loss, buffers.grad_bias)

    return run_cross_entropy


@triton.jit(do_not_specialize=["row_count"])
def _loss_kernel(
    logits, bias, labels, sample_weights, grad_logits, partials, row_count,
    CLASSES: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    """Each program writes its sum of the losses, and then its sums for the bias."""
    classes = tl.arange(0, BLOCK_WIDTH)
    column = classes[None, :]
    losses = tl.zeros((BLOCK_ROWS, 1), tl.float32)
    bias_sums = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    for first in range(tl.program_id(0) * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        row = first + tl.arange(0, BLOCK_ROWS).to(tl.int64)[:, None]
        mask = (row < row_count) & (column < CLASSES)
        tile = tl.load(logits + row * CLASSES + column, mask, 0.0)
        if bias is not None:
            tile += tl.load(bias + column, column < CLASSES, 0.0)
        tile = tl.where(column < CLASSES, tile, float("-inf"))
        tile -= tl.max(tile, 1, keep_dims=True)
        exponentials = tl.exp(tile)
        total = tl.sum(exponentials, 1, keep_dims=True)
        is_label = column == tl.load(labels + row, row < row_count, 0)
        weight = tl.load(sample_weights + row, row < row_count, 0.0)
        losses += weight * (
            tl.log(total) - tl.sum(tl.where(is_label, tile, 0.0), 1, keep_dims=True)
        )
        gradient = weight * (exponentials / total - is_label.to(tl.float32))
        tl.store(grad_logits + row * CLASSES + column, gradient, mask)
        bias_sums += gradient
    partials += tl.program_id(0) * (1 + CLASSES)
    tl.store(partials, tl.sum(losses))
    tl.store(partials + 1 + classes, tl.sum(bias_sums, 0), classes < CLASSES)
