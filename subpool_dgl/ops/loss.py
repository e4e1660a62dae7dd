"""Cross-entropy against fixed labels."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import cross_entropy

from .arguments import CrossEntropyBuffers
from .dispatch import get_fused_backend
from .interface import FusedBackend


class CrossEntropy:
    """`torch.nn.functional.cross_entropy`. A fused kernel gives the loss and its gradient."""

    def __init__(self, labels: Tensor, class_weights: Tensor | None = None) -> None:
        self.labels, self.class_weights = labels.contiguous(), class_weights
        self.class_count = int(labels.max()) + 1
        weights = (
            torch.ones_like(labels).float() if class_weights is None else class_weights[labels]
        )
        self.sample_weights = weights / weights.sum()

    def __call__(self, logits: Tensor) -> Tensor:
        # The kernel trusts the shapes, and torch explains what is wrong with invalid ones.
        is_valid = logits.shape[0] == self.labels.shape[0] and logits.shape[1] >= self.class_count
        if is_valid and (backend := get_fused_backend(logits, self.sample_weights)):
            return _FusedCrossEntropy.apply(backend, self, logits)
        return cross_entropy(logits, self.labels, self.class_weights)


class _FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: FusedBackend, criterion: CrossEntropy, logits: Tensor) -> Tensor:
        loss, ctx.gradient = logits.new_empty(()), backend.allocate_tensor(logits.shape, logits)
        targets = criterion.labels, criterion.sample_weights
        backend.bind_cross_entropy(
            logits, None, *targets, CrossEntropyBuffers(loss, ctx.gradient)
        )()
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        is_one = grad.is_cpu and grad.item() == 1  # reading a GPU's value would block the host
        return None, None, ctx.gradient if is_one else ctx.gradient * grad
