"""GAT's attention in one operator, which stores nothing per entry."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import get_backend
from .pattern import Pattern
from .registration import PackedStructure, mark_auxiliary, register_operator
from .tensors import check_head_count, check_shape, upcast_to_float32


def attention(
    pattern: Pattern, x: Tensor, dst_scores: Tensor, src_scores: Tensor, slope: float
) -> Tensor:
    """Return, per head, the sum of `softmax(leaky_relu(dst_scores[i] + src_scores[j])) * x[j]`
    over the entries j of each row i. An empty row gives zeros.

    Args:
        x: shape (column_count, head_count * head_width).
        dst_scores: shape (row_count, head_count).
        src_scores: shape (column_count, head_count).
        slope: the negative slope of the leaky ReLU, at least 0.
    """
    features = upcast_to_float32(x)
    inputs = [features, dst_scores.to(features), src_scores.to(features)]
    needs_jacobian = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    out = _apply_attention(pattern, *inputs, slope, needs_jacobian)[0]
    return out if x is features else out.to(x.dtype)


def _fake_attention(
    pattern: PackedStructure,
    x: Tensor,
    dst_scores: Tensor,
    src_scores: Tensor,
    slope: float,
    needs_jacobian: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    out = x.new_empty(pattern.row_count, x.shape[1])
    jacobian = x.new_empty(pattern.row_count if needs_jacobian else 0, x.shape[1])
    return out, jacobian, x.new_empty(dst_scores.shape)


def _save_attention(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.slope = inputs[3]
    mark_auxiliary(ctx, *output[1:])
    ctx.save_for_backward(*inputs[:3], *output)


def _differentiate_attention(ctx: Any, grad: Tensor) -> tuple:
    gradients = _apply_attention_backward(ctx.structure, *ctx.saved_tensors, grad, ctx.slope)
    return *gradients, None, None


@register_operator(
    Pattern,
    "attention(Tensor x, Tensor dst_scores, Tensor src_scores, float slope, bool needs_jacobian)"
    " -> (Tensor, Tensor, Tensor)",
    _fake_attention,
    _save_attention,
    _differentiate_attention,
)
def _apply_attention(
    pattern: Pattern, x: Tensor, dst_scores: Tensor, src_scores: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output, its derivative by `dst_scores`, and the log of each softmax's sum.

    The derivative saves the backward pass a traversal. Without `needs_jacobian` it has no rows.
    """
    check_shape("x", x, pattern.column_count)
    check_shape("dst_scores", dst_scores, pattern.row_count)
    check_shape("src_scores", src_scores, pattern.column_count, dst_scores.shape[1])
    check_head_count(x.shape[1], dst_scores.shape[1])
    return get_backend(x.device).compute_attention(pattern, x, dst_scores, src_scores, *options)


@register_operator(
    Pattern,
    "attention_backward(Tensor x, Tensor dst_scores, Tensor src_scores, Tensor out, "
    "Tensor jacobian, Tensor log_sums, Tensor grad, float slope) -> (Tensor, Tensor, Tensor)",
    lambda pattern, *inputs: tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:3]),
)
def _apply_attention_backward(
    pattern: Pattern, x: Tensor, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `x`, `dst_scores` and `src_scores`."""
    return get_backend(x.device).compute_attention_backward(pattern, x, *arguments)
