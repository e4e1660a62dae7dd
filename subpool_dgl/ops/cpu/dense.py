"""The dense steps on the C++ kernels, which write into pooled memory in few passes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..arguments import AdamWConfig, AdamWState, CrossEntropyBuffers, Layer
from ..interface import AdamWStep, BoundKernel
from ..reference import dense as reference
from .extension import INSTRUCTION_SET, allocate_tensor, bind_kernel, call_kernel, kernels, to_array

FUSED_DTYPES: tuple[torch.dtype, ...] = (torch.float32, torch.float64)
# Under this many elements, malloc reuses memory by itself and torch's own product is faster.
MIN_PRODUCT_SIZE = 2**16
# Up to this width, a weight stays in the cache and our product beats the general one.
MAX_FUSED_WIDTH = 256


def can_fuse_weight(weight: Tensor) -> bool:
    return max(weight.shape) <= MAX_FUSED_WIDTH


def allocate_gradient(x: Tensor) -> Tensor:
    return x


def bind_layers(layers: Sequence[Layer], out: Tensor) -> BoundKernel:
    return bind_kernel(kernels.layers, list(map(_pack_layer, layers)), out)


def bind_layers_backward(
    layers: Sequence[Layer], grad: Tensor, grad_x: Tensor | None
) -> BoundKernel:
    return bind_kernel(kernels.layers_backward, list(map(_pack_layer, layers)), grad, grad_x)


def bind_cross_entropy(
    logits: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    sample_weights: Tensor,
    buffers: CrossEntropyBuffers,
) -> BoundKernel:
    kernel = bind_kernel(kernels.cross_entropy, logits, bias, labels, sample_weights, *buffers[1:])
    loss = buffers.loss.numpy()
    return lambda: loss.fill(kernel())


def bind_adamw(states: Sequence[AdamWState], config: AdamWConfig) -> AdamWStep:
    arrays = [
        (*(tensor.view(-1).numpy() for tensor in state[:4]), state.penalty) for state in states
    ]

    def apply_gradients(gradients: Sequence[Tensor | None]) -> None:
        updates = [
            (*state, gradient.numpy(force=True).ravel())
            for state, gradient in zip(arrays, gradients, strict=True)
            if gradient is not None
        ]
        call_kernel(kernels.adamw, updates, config)

    return apply_gradients


def multiply_dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The kernels trust the shapes, and torch explains what is wrong with invalid ones.
    is_large = x.shape[0] * max(weight.shape) >= MIN_PRODUCT_SIZE
    if not (is_large and x.shape[1:] == weight.shape[:1] and _has_fused_dtype(x, weight)):
        return reference.multiply_dense(x, weight, bias)
    product = _Matmul.apply(x, weight)
    return product if bias is None else product.add_(bias)


def project_dense(basis: Tensor, x: Tensor) -> Tensor:
    if _has_fused_dtype(x, basis):
        return _Projection.apply(basis, x)
    return reference.project_dense(basis, x)


def _has_fused_dtype(x: Tensor, other: Tensor) -> bool:
    return x.dtype == other.dtype and x.dtype in FUSED_DTYPES and other.is_cpu


def _pack_layer(layer: Layer) -> tuple:
    """Return the fields of the C++ `Layer`."""
    x, activation, weight, grad_bias, grad_slope, grad_weight = layer
    is_transposed = weight is not None and not weight.is_contiguous()
    if weight is not None and is_transposed:
        weight, grad_weight = weight.T, None if grad_weight is None else grad_weight.T
    arrays = map(to_array, (x, grad_bias, grad_slope, weight, grad_weight))
    return *arrays, is_transposed, activation and tuple(map(to_array, vars(activation).values()))


def _is_faster_than_blas(weight: Tensor) -> bool:
    return INSTRUCTION_SET != "baseline" and can_fuse_weight(weight)


def _compute_product(x: Tensor, weight: Tensor) -> Tensor:
    out = allocate_tensor((x.shape[0], weight.shape[1]), x)
    if not _is_faster_than_blas(weight):
        return torch.mm(x, weight, out=out)
    bind_layers([Layer(x, weight=weight)], out)()
    return out


def _compute_product_gradients(
    x: Tensor, weight: Tensor, grad: Tensor, needs_grad: tuple[bool, ...]
) -> tuple[Any, Any]:
    grad_x = allocate_tensor(x.shape, x) if needs_grad[0] else None
    if not _is_faster_than_blas(weight):
        grad_weight = x.T @ grad if needs_grad[1] else None
        return torch.mm(grad, weight.T, out=grad_x) if needs_grad[0] else None, grad_weight
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    grad_weight = torch.empty_like(weight) if needs_grad[1] else None
    bind_layers_backward([Layer(x, weight=weight, grad_weight=grad_weight)], grad, grad_x)()
    return grad_x, grad_weight


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _compute_product(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative follows
            return grad @ weight.T, x.T @ grad
        return _compute_product_gradients(x, weight, grad, ctx.needs_input_grad)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, basis: Tensor, x: Tensor) -> Tensor:
        ctx.basis = basis
        weight = x.new_empty(basis.shape[1], x.shape[1])  # only its shape is read
        return _compute_product_gradients(basis, weight, x, (False, True))[1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _compute_product(ctx.basis, grad)
