"""An activation and a narrow weight in one pass over the rows, for each direction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..arguments import Layer
from ..interface import BoundKernel
from .launch import (
    divide_up,
    get_multiprocessor_count,
    is_hopper,
    launch_kernel,
    round_up_to_power_of_2,
)
from .partial_sums import sum_partials

FUSED_DTYPES: tuple[torch.dtype, ...] = (torch.float32,)
# The largest padded weight whose tiles fit in the shared memory of every supported GPU.
MAX_WEIGHT_SIZE, MAX_WEIGHT_WIDTH = 128 * 64, 128
# Three TF32 products on the tensor cores have the accuracy of one in float32.
PRECISION = "tf32x3"


class Tiling(NamedTuple):
    block_rows: int
    warp_count: int
    stage_count: int
    programs_per_multiprocessor: int


ACTIVATION_TILE_SIZE = 2048
# Hopper has over twice the shared memory of the smallest supported GPU.
HOPPER_TILING, PORTABLE_TILING = Tiling(64, 4, 2, 2), Tiling(32, 4, 1, 2)


def can_fuse_weight(weight: Tensor) -> bool:
    rows, columns = map(_pad_width, weight.shape)
    return rows * columns <= MAX_WEIGHT_SIZE and max(rows, columns) <= MAX_WEIGHT_WIDTH


def allocate_tensor(shape: Sequence[int], like: Tensor) -> Tensor:
    return like.new_empty(shape)


def allocate_gradient(x: Tensor) -> Tensor:
    return torch.empty_like(x)


def bind_layers(layers: Sequence[Layer], out: Tensor) -> BoundKernel:
    outputs = [*(layer.x for layer in layers[1:]), out]

    def run_layers() -> None:
        for layer, output in zip(layers, outputs, strict=True):
            grid, arguments, options = _describe_launch(layer)
            launch_kernel(_forward_kernel, grid, *arguments, output, **options)

    return run_layers


def bind_layers_backward(
    layers: Sequence[Layer], grad: Tensor, grad_x: Tensor | None
) -> BoundKernel:
    gradients = [grad_x, *(allocate_gradient(layer.x) for layer in layers[1:]), grad.contiguous()]

    def run_layers_backward() -> None:
        for index, layer in reversed(list(enumerate(layers))):
            _differentiate_layer(layer, gradients[index + 1], gradients[index])

    return run_layers_backward


def _differentiate_layer(layer: Layer, grad: Any, grad_x: Tensor | None) -> None:
    grid, arguments, options = _describe_launch(layer)
    outputs = layer.grad_weight, layer.grad_bias, layer.grad_slope
    sizes = [0 if output is None else output.numel() for output in outputs]
    partials = grad.new_empty(grid[0], divide_up(sum(sizes), 16) * 16)
    launch_kernel(
        _backward_kernel,
        grid,
        *arguments,
        grad,
        grad_x,
        partials,
        partials.shape[1],
        *sizes,
        **options,
    )
    sum_partials(partials, *outputs)


def _pad_width(width: int) -> int:
    return max(16, round_up_to_power_of_2(width))


def _describe_launch(layer: Layer) -> tuple[tuple[int], tuple, dict[str, Any]]:
    """Return the grid, the leading arguments and the options that both kernels share."""
    x, activation, weight = layer[:3]
    row_count, in_width = x.shape
    out_width = in_width if weight is None else weight.shape[1]
    block_in = _pad_width(in_width)
    if weight is None:
        tiling = Tiling(max(1, ACTIVATION_TILE_SIZE // block_in), 4, 1, 8)
    else:
        tiling = HOPPER_TILING if is_hopper(x.device) else PORTABLE_TILING
    max_programs = tiling.programs_per_multiprocessor * get_multiprocessor_count(x.device)
    tensors: tuple = None, None, None, None
    if activation is not None:
        addend = None if activation.addend is None else activation.addend.contiguous()
        tensors = addend, activation.bias.contiguous(), activation.slope, activation.seed
    options = {
        "IN": in_width,
        "OUT": out_width,
        "BLOCK_ROWS": tiling.block_rows,
        "BLOCK_IN": block_in,
        "BLOCK_OUT": _pad_width(out_width),
        "IS_TRANSPOSED": weight is not None and not weight.is_contiguous(),
        "NORMALIZE": activation is not None and activation.normalize,
        "DROPOUT": activation.dropout if activation else 0.0,
        "PRECISION": PRECISION,
        "num_warps": tiling.warp_count,
        "num_stages": tiling.stage_count,
    }
    grid = (min(divide_up(row_count, tiling.block_rows), max_programs),)
    return grid, (x.contiguous(), *tensors, weight, row_count), options


@triton.jit
def _get_weight_offsets(
    IN: tl.constexpr, OUT: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr,
    IS_TRANSPOSED: tl.constexpr,
):  # fmt: skip
    row, column = tl.arange(0, BLOCK_IN)[:, None], tl.arange(0, BLOCK_OUT)[None, :]
    offsets = column * IN + row if IS_TRANSPOSED else row * OUT + column
    return offsets, (row < IN) & (column < OUT)


@triton.jit
def _get_row_offsets(row, row_count, WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr):
    column = tl.arange(0, BLOCK_WIDTH)[None, :]
    return row * WIDTH + column, (row < row_count) & (column < WIDTH)


@triton.jit
def _activate_tile(
    tile, addend, bias, slope, seed, offsets, mask,
    IN: tl.constexpr, NORMALIZE: tl.constexpr, DROPOUT: tl.constexpr,
):  # fmt: skip
    """Return the PReLU's input, the rows' norms, the dropout factors, and the activation."""
    column = tl.arange(0, tile.shape[1])[None, :]
    if addend is not None:
        tile += tl.load(addend + offsets, mask, 0.0)
    tile = tl.where(mask, tile + tl.load(bias + column, column < IN, 0.0), 0.0)
    norms, factors = 1.0, 1.0
    if NORMALIZE:
        norms = tl.sqrt(tl.sum(tile * tile, 1, keep_dims=True))
        tile /= tl.maximum(norms, 1e-12)
    if seed is not None:
        factors = tl.where(tl.rand(tl.load(seed), offsets) < DROPOUT, 0.0, 1 / (1 - DROPOUT))
    return tile, norms, factors, tl.where(tile > 0, tile, tile * tl.load(slope)) * factors


@triton.jit(do_not_specialize=["row_count"])
def _forward_kernel(
    x, addend, bias, slope, seed, weight, row_count, out,
    IN: tl.constexpr, OUT: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr, IS_TRANSPOSED: tl.constexpr, NORMALIZE: tl.constexpr,
    DROPOUT: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    if weight is not None:
        weight_offsets, is_weight = _get_weight_offsets(IN, OUT, BLOCK_IN, BLOCK_OUT, IS_TRANSPOSED)
        weight_tile = tl.load(weight + weight_offsets, is_weight, 0.0)
    for first in range(tl.program_id(0) * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        row = first + tl.arange(0, BLOCK_ROWS).to(tl.int64)[:, None]
        offsets, mask = _get_row_offsets(row, row_count, IN, BLOCK_IN)
        tile = tl.load(x + offsets, mask, 0.0)
        if bias is not None:
            tile = _activate_tile(
                tile, addend, bias, slope, seed, offsets, mask, IN, NORMALIZE, DROPOUT
            )[3]
        if weight is not None:
            tile = tl.dot(tile, weight_tile, input_precision=PRECISION)
        out_offsets, out_mask = _get_row_offsets(row, row_count, OUT, BLOCK_OUT)
        tl.store(out + out_offsets, tile, out_mask)


@triton.jit(do_not_specialize=["row_count"])
def _backward_kernel(
    x, addend, bias, slope, seed, weight, row_count, grad, grad_x, partials, STRIDE: tl.constexpr,
    WEIGHT_SIZE: tl.constexpr, BIAS_SIZE: tl.constexpr, SLOPE_SIZE: tl.constexpr,
    IN: tl.constexpr, OUT: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr, IS_TRANSPOSED: tl.constexpr, NORMALIZE: tl.constexpr,
    DROPOUT: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Each program writes its sums for the weight, the bias and the slope. A size may be 0."""
    if weight is not None:
        weight_offsets, is_weight = _get_weight_offsets(IN, OUT, BLOCK_IN, BLOCK_OUT, IS_TRANSPOSED)
        transposed_weight = tl.trans(tl.load(weight + weight_offsets, is_weight, 0.0))
        weight_sums = tl.zeros((BLOCK_IN, BLOCK_OUT), tl.float32)
    bias_sums, slope_sums = tl.zeros((BLOCK_IN,), tl.float32), tl.zeros((BLOCK_ROWS,), tl.float32)
    for first in range(tl.program_id(0) * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        row = first + tl.arange(0, BLOCK_ROWS).to(tl.int64)[:, None]
        offsets, mask = _get_row_offsets(row, row_count, IN, BLOCK_IN)
        out_offsets, out_mask = _get_row_offsets(row, row_count, OUT, BLOCK_OUT)
        tile, gradient = tl.load(x + offsets, mask, 0.0), tl.load(grad + out_offsets, out_mask, 0.0)
        if bias is not None:
            inputs, norms, factors, tile = _activate_tile(
                tile, addend, bias, slope, seed, offsets, mask, IN, NORMALIZE, DROPOUT
            )
        if WEIGHT_SIZE > 0:
            weight_sums += tl.dot(tl.trans(tile), gradient, input_precision=PRECISION)
        if weight is not None:
            gradient = tl.dot(gradient, transposed_weight, input_precision=PRECISION)
        if bias is not None:
            gradient *= factors
            slope_sums += tl.sum(tl.where(inputs > 0, 0.0, inputs * gradient), 1)
            gradient = tl.where(inputs > 0, gradient, gradient * tl.load(slope))
            if NORMALIZE:
                radial = tl.where(norms > 1e-12, tl.sum(gradient * inputs, 1, keep_dims=True), 0.0)
                gradient = (gradient - radial * inputs) / tl.maximum(norms, 1e-12)
            bias_sums += tl.sum(gradient, 0)
        if grad_x is not None:
            tl.store(grad_x + offsets, gradient, mask)
    partials += tl.program_id(0) * STRIDE
    if WEIGHT_SIZE > 0:
        tl.store(partials + weight_offsets, weight_sums, is_weight)
    if BIAS_SIZE > 0:
        column = tl.arange(0, BLOCK_IN)
        tl.store(partials + WEIGHT_SIZE + column, bias_sums, column < IN)
    if SLOPE_SIZE > 0:
        tl.store(partials + WEIGHT_SIZE + BIAS_SIZE, tl.sum(slope_sums))
