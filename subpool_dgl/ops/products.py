"""The two sparse products, each of which is a gradient of the other."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import get_backend
from .matrix import CsrMatrix
from .registration import PackedStructure, register_operator
from .tensors import check_head_count, check_shape, get_accumulation_dtype


def spmm(
    matrix: CsrMatrix, x: Tensor, weights: Tensor | None = None, transpose: bool = False
) -> Tensor:
    """Return `matrix @ x`, or `matrix.T @ x`, in the dtype of `x`.

    Args:
        x: shape (column_count, width), or (row_count, width) with `transpose`.
        weights: multiply the entries. Shape (entry_count,), or (entry_count, head_count) to weight
            each of `head_count` equal groups of the columns of `x` separately.
    """
    if weights is not None:
        weights = weights.to(x.device, get_accumulation_dtype(x.dtype))
        weights = weights[:, None] if weights.ndim == 1 else weights
    return _apply_spmm(matrix, x, weights, transpose)


def prepare_spmm(matrix: CsrMatrix, device: torch.device) -> None:
    """Build and upload what `spmm` needs for a float32 `x`, so that another thread can do so."""
    get_backend(device).prepare_spmm(matrix, device)


def _fake_spmm(
    matrix: PackedStructure, x: Tensor, weights: Tensor | None, transpose: bool
) -> Tensor:
    return x.new_empty(matrix.column_count if transpose else matrix.row_count, x.shape[1])


def _save_spmm(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, weights, ctx.transpose = inputs
    if weights is not None:
        ctx.save_for_backward(x if ctx.needs_grad[1] else None, weights)


def _differentiate_spmm(ctx: Any, grad: Tensor) -> tuple:
    saved: Any = ctx.saved_tensors or (None, None)
    x, weights = saved
    grad_x = grad_weights = None
    if ctx.needs_grad[0]:
        grad_x = _apply_spmm(ctx.structure, grad, weights, not ctx.transpose)
    if ctx.needs_grad[1]:
        left, right = (x, grad) if ctx.transpose else (grad, x)
        grad_weights = sddmm(ctx.structure, left, right, weights.shape[1])
    return grad_x, grad_weights, None


@register_operator(
    CsrMatrix,
    "spmm(Tensor x, Tensor? weights, bool transpose) -> Tensor",
    _fake_spmm,
    _save_spmm,
    _differentiate_spmm,
)
def _apply_spmm(matrix: CsrMatrix, x: Tensor, weights: Tensor | None, transpose: bool) -> Tensor:
    check_shape("x", x, matrix.pattern.shape[not transpose])
    if weights is not None:
        check_shape("weights", weights, matrix.pattern.entry_count)
        check_head_count(x.shape[1], weights.shape[1])
    return get_backend(x.device).compute_spmm(matrix, x, weights, transpose)


def _fake_sddmm(matrix: PackedStructure, left: Tensor, right: Tensor, head_count: int) -> Tensor:
    return left.new_empty(matrix.entry_count, head_count, dtype=get_accumulation_dtype(left.dtype))


def _differentiate_sddmm(ctx: Any, grad: Tensor) -> tuple:
    left, right = ctx.saved_tensors
    return spmm(ctx.structure, right, grad), spmm(ctx.structure, left, grad, transpose=True), None


@register_operator(
    CsrMatrix,
    "sddmm(Tensor left, Tensor right, int head_count) -> Tensor",
    _fake_sddmm,
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]),
    _differentiate_sddmm,
)
def sddmm(matrix: CsrMatrix, left: Tensor, right: Tensor, head_count: int) -> Tensor:
    """Return `matrix[i, j] * dot(left[i], right[j])` for each entry (i, j) and each head.

    Args:
        left: shape (row_count, head_count * head_width).
        right: shape (column_count, head_count * head_width), with the dtype of `left`.

    Returns:
        Shape (entry_count, head_count), in float32 for the half types.
    """
    check_shape("left", left, matrix.pattern.row_count)
    check_shape("right", right, matrix.pattern.column_count, left.shape[1])
    check_head_count(left.shape[1], head_count)
    return get_backend(left.device).compute_sddmm(matrix, left, right, head_count)
