"""Attention with a score per entry and head, for GATv2 and for attention dropout."""

from typing import Any

from torch import Tensor

from .dense import clone_tensor
from .dispatch import get_backend
from .pattern import Pattern
from .registration import register_operator
from .tensors import check_shape, upcast_to_float32


def gatv2_scores(pattern: Pattern, dst: Tensor, src: Tensor, heads: Tensor, slope: float) -> Tensor:
    """Return `dot(heads[h], leaky_relu(dst[i] + src[j]))` for each entry (i, j) and head h.

    Args:
        dst: shape (row_count, head_count * head_width).
        src: shape (column_count, head_count * head_width).
        heads: the attention vectors, of shape (head_count, head_width).

    Returns:
        Shape (entry_count, head_count), in float32 for the half types.
    """
    dst = upcast_to_float32(dst)
    return _apply_gatv2_scores(pattern, dst, src.to(dst), heads.to(dst), slope)


def edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    """Return the softmax over each row's entries, for `scores` of shape (entry_count, heads)."""
    return _apply_edge_softmax(pattern, upcast_to_float32(scores)).to(scores.dtype)


def _save_gatv2_scores(ctx: Any, inputs: tuple, output: Tensor) -> None:
    *tensors, ctx.slope = inputs
    ctx.save_for_backward(*tensors)


def _differentiate_gatv2_scores(ctx: Any, grad: Tensor) -> tuple:
    dst, src, heads = ctx.saved_tensors
    dst_sums, src_sums = _apply_gatv2_scores_backward(ctx.structure, dst, src, grad, ctx.slope)
    # leaky_relu(z) is z times its derivative, and z is dst[i] + src[j].
    grad_heads = clone_tensor(dst_sums).mul_(dst).sum(0) + clone_tensor(src_sums).mul_(src).sum(0)
    scales = heads.flatten()
    return dst_sums.mul_(scales), src_sums.mul_(scales), grad_heads.view_as(heads), None


@register_operator(
    Pattern,
    "gatv2_scores(Tensor dst, Tensor src, Tensor heads, float slope) -> Tensor",
    lambda pattern, dst, src, heads, slope: dst.new_empty(pattern.entry_count, heads.shape[0]),
    _save_gatv2_scores,
    _differentiate_gatv2_scores,
)
def _apply_gatv2_scores(
    pattern: Pattern, dst: Tensor, src: Tensor, heads: Tensor, slope: float
) -> Tensor:
    check_shape("dst", dst, pattern.row_count, heads.numel())
    check_shape("src", src, pattern.column_count, heads.numel())
    return get_backend(dst.device).compute_gatv2_scores(pattern, dst, src, heads, slope)


@register_operator(
    Pattern,
    "gatv2_scores_backward(Tensor dst, Tensor src, Tensor grad, float slope) -> (Tensor, Tensor)",
    lambda pattern, dst, src, grad, slope: (dst.new_empty(dst.shape), src.new_empty(src.shape)),
)
def _apply_gatv2_scores_backward(
    pattern: Pattern, dst: Tensor, src: Tensor, grad: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """Return the sums of `grad` times the leaky ReLU's derivative, by row and by column."""
    return get_backend(dst.device).compute_gatv2_scores_backward(pattern, dst, src, grad, slope)


def _differentiate_edge_softmax(ctx: Any, grad: Tensor) -> tuple:
    return (_apply_edge_softmax_backward(ctx.structure, ctx.saved_tensors[0], grad),)


@register_operator(
    Pattern,
    "edge_softmax(Tensor scores) -> Tensor",
    lambda pattern, scores: scores.new_empty(scores.shape),
    lambda ctx, inputs, output: ctx.save_for_backward(output),
    _differentiate_edge_softmax,
)
def _apply_edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    check_shape("scores", scores, pattern.entry_count)
    return get_backend(scores.device).compute_edge_softmax(pattern, scores)


@register_operator(
    Pattern,
    "edge_softmax_backward(Tensor attention, Tensor grad) -> Tensor",
    lambda pattern, attention, grad: grad.new_empty(grad.shape),
)
def _apply_edge_softmax_backward(pattern: Pattern, attention: Tensor, grad: Tensor) -> Tensor:
    return get_backend(grad.device).compute_edge_softmax_backward(pattern, attention, grad)
