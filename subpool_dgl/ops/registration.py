"""Turns a function on a sparse structure into a differentiable operator in `torch.ops.subpool`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn, cast

import torch
from torch.autograd import forward_ad

from .matrix import CsrMatrix
from .pattern import Pattern

_LIBRARY = torch.library.Library("subpool", "DEF")


@dataclass(frozen=True)
class PackedStructure:
    """A pattern or matrix as the leading arguments of a custom operator, which may be fake."""

    arguments: tuple[Any, ...]

    def pack_arguments(self) -> tuple[Any, ...]:
        return self.arguments

    @property
    def row_count(self) -> int:
        return self.arguments[0].shape[0] - 1

    @property
    def entry_count(self) -> int:
        return self.arguments[1].shape[0]

    @property
    def column_count(self) -> int:
        return self.arguments[2]


def register_operator[Forward: Callable[..., Any]](
    structure_type: type[Pattern | CsrMatrix],
    schema: str,
    fake: Callable[..., Any],
    setup_context: Callable[[Any, tuple, Any], None] = lambda ctx, inputs, output: None,
    backward: Callable[..., tuple] | None = None,
) -> Callable[[Forward], Forward]:
    """Return a decorator for `forward(structure, *inputs)`, which must not use autograd.

    Traced code calls the custom operator. Eager code calls an autograd Function with the same
    three functions, which has a fraction of the dispatcher's overhead.

    Args:
        schema: the operator's signature without the structure, such as "f(Tensor x) -> Tensor".
        fake: `forward` for a `PackedStructure` and fake tensors.
        setup_context: as in an autograd Function. `inputs` omits the structure.
        backward: maps `ctx` and the first output's gradient to a gradient per input. It may read
            `ctx.structure` and `ctx.needs_grad`. Without it, differentiation raises an error.
    """
    name, _, signature = schema.partition("(")
    prefix_length = len(structure_type.SCHEMA)

    def raise_not_differentiable(ctx: Any, grad: Any) -> NoReturn:
        raise RuntimeError(f"subpool::{name} has no derivative: cannot differentiate twice")

    def save_context(ctx: Any, structure: Any, offset: int, inputs: tuple, output: Any) -> None:
        ctx.structure, ctx.offset = structure, offset
        ctx.needs_grad = ctx.needs_input_grad[offset : offset + len(inputs)]
        setup_context(ctx, inputs, output)

    def compute_gradients(ctx: Any, grad: Any, *_: Any) -> tuple:
        if grad is None:
            return (None,) * (ctx.offset + len(ctx.needs_grad))
        return (None,) * ctx.offset + (backward or raise_not_differentiable)(ctx, grad)

    def decorator(forward: Forward) -> Forward:
        def run_eager(ctx: Any, structure: Any, *inputs: Any) -> Any:
            output = forward(structure, *inputs)
            save_context(ctx, structure, 1, inputs, output)
            return output

        def run_packed(*arguments: Any) -> Any:
            structure = structure_type.unpack_arguments(*arguments[:prefix_length])
            return forward(structure, *arguments[prefix_length:])

        def run_fake(*arguments: Any) -> Any:
            return fake(PackedStructure(arguments[:prefix_length]), *arguments[prefix_length:])

        def save_packed_context(ctx: Any, inputs: tuple, output: Any) -> None:
            structure = PackedStructure(inputs[:prefix_length])
            save_context(ctx, structure, prefix_length, inputs[prefix_length:], output)

        _LIBRARY.define(f"{name}({', '.join(structure_type.SCHEMA)}, {signature}")
        _LIBRARY.impl(name, run_packed, "CompositeExplicitAutograd")
        custom_operator = getattr(torch.ops.subpool, name).default
        torch.library.register_fake(custom_operator, run_fake, lib=_LIBRARY)
        torch.library.register_autograd(
            custom_operator, compute_gradients, setup_context=save_packed_context, lib=_LIBRARY
        )
        methods = {"forward": staticmethod(run_eager), "backward": staticmethod(compute_gradients)}
        function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
        apply_function = function.apply

        @wraps(forward)
        def wrapper(structure: Any, *inputs: Any) -> Any:
            if isinstance(structure, PackedStructure) or torch.compiler.is_compiling():
                return custom_operator(*structure.pack_arguments(), *inputs)
            # With both modes of autograd off, as in a backward pass, there is nothing to record.
            if not torch.is_grad_enabled() and forward_ad._current_level < 0:
                return forward(structure, *inputs)
            return apply_function(structure, *inputs)

        return cast(Forward, wrapper)

    return decorator


def mark_auxiliary(ctx: Any, *outputs: torch.Tensor) -> None:
    """Declare outputs that only the backward pass reads, so that they get no zero gradients."""
    ctx.mark_non_differentiable(*outputs)
    ctx.set_materialize_grads(False)
