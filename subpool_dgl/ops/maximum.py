"""The column-wise maximum over each row's entries."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import get_backend
from .pattern import Pattern
from .registration import PackedStructure, mark_auxiliary, register_operator
from .tensors import check_shape


def segment_max(pattern: Pattern, x: Tensor) -> Tensor:
    """Return `max(x[j] for j in row)` for each row and column. No row may be empty.

    On a tie, the row's first entry gets the gradient: in a canonical pattern, the lowest id.
    """
    return _apply_segment_max(pattern, x)[0]


def _fake_segment_max(pattern: PackedStructure, x: Tensor) -> tuple[Tensor, Tensor]:
    shape = pattern.row_count, x.shape[1]
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)


def _save_argmax(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    mark_auxiliary(ctx, output[1])
    ctx.save_for_backward(output[1])


def _differentiate_segment_max(ctx: Any, grad: Tensor) -> tuple:
    return (_apply_segment_max_backward(ctx.structure, ctx.saved_tensors[0], grad),)


@register_operator(
    Pattern,
    "segment_max(Tensor x) -> (Tensor, Tensor)",
    _fake_segment_max,
    _save_argmax,
    _differentiate_segment_max,
)
def _apply_segment_max(pattern: Pattern, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maximum, and the int32 id of the row of `x` that attains it."""
    check_shape("x", x, pattern.column_count)
    return get_backend(x.device).compute_segment_max(pattern, x)


@register_operator(
    Pattern,
    "segment_max_backward(Tensor argmax, Tensor grad) -> Tensor",
    lambda pattern, argmax, grad: grad.new_empty(pattern.column_count, grad.shape[1]),
    lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
    lambda ctx, grad: (None, grad.gather(0, ctx.saved_tensors[0].long())),
)
def _apply_segment_max_backward(pattern: Pattern, argmax: Tensor, grad: Tensor) -> Tensor:
    """Return the sum of `grad`, scattered to the rows that `argmax` names."""
    return get_backend(grad.device).compute_segment_max_backward(pattern, argmax, grad)
