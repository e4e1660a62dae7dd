"""The dense steps of a network. Under torch.compile they are torch's own operators."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from .arguments import Activation, Layer
from .dispatch import get_backend, get_fused_backend
from .interface import Backend, FusedBackend
from .reference import backend as reference_backend


def matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias`."""
    return _get_dense_backend(x).multiply_dense(x, weight, bias)


def project_onto_basis(basis: Tensor, x: Tensor) -> Tensor:
    """Return `basis.T @ x` for a constant `basis`, fastest up to `MAX_FUSED_WIDTH` columns."""
    return _get_dense_backend(x).project_dense(basis, x)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Return `torch.nn.functional.dropout(x, rate)`, with the same mask for the same seed."""
    return _get_dense_backend(x).apply_dropout(x, rate)


def clone_tensor(x: Tensor) -> Tensor:
    """Return `x.clone()`, in pooled memory where the backend has that."""
    backend = get_fused_backend(x)
    return backend.allocate_tensor(x.shape, x).copy_(x) if backend else x.clone()


def apply_activation(x: Tensor, activation: Activation) -> Tensor:
    """Return `activation` applied to the matrix `x`."""
    bias, slope, addend = activation.bias, activation.slope, activation.addend
    tensors = [x, bias, slope] if addend is None else [x, bias, slope, addend]
    if activation.dropout < 1 and (backend := get_fused_backend(*tensors)):
        return _FusedActivation.apply(backend, activation, *tensors)
    x = x + bias if addend is None else x + addend + bias
    x = functional.prelu(functional.normalize(x) if activation.normalize else x, slope)
    return functional.dropout(x, activation.dropout)


def _get_dense_backend(x: Tensor) -> Backend:
    return reference_backend if torch.compiler.is_compiling() else get_backend(x.device)


class _FusedActivation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, backend: FusedBackend, activation: Activation, x: Tensor, *tensors: Tensor
    ) -> Tensor:
        out = backend.allocate_tensor(x.shape, x)
        activation.draw_seed()
        backend.bind_layers([Layer(x, activation)], out)()
        ctx.backend, ctx.settings = backend, (activation.normalize, activation.dropout)
        ctx.save_for_backward(x, *tensors[:2], activation.addend, activation.seed)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, bias, slope, addend, seed = ctx.saved_tensors
        normalize, rate = ctx.settings
        activation = Activation(bias, slope, addend, normalize, rate, seed)
        grad_x = ctx.backend.allocate_tensor(x.shape, x)
        gradients = x.new_empty(bias.shape), x.new_empty(slope.shape)
        ctx.backend.bind_layers_backward([Layer(x, activation, None, *gradients)], grad, grad_x)()
        return None, None, grad_x, *gradients, *[grad_x] * (addend is not None)
