"""A domain discriminator, and the gradient reversal that trains an encoder against it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ...ops import Activation, apply_activation, matmul


class Discriminator(nn.Module):
    """An MLP whose one logit says "target". Without a `hidden` width, it is linear."""

    def __init__(self, width: int, hidden: int = 0, dropout: float = 0.0) -> None:
        super().__init__()
        self.first = nn.Linear(width, hidden) if hidden else None
        self.last, self.dropout = nn.Linear(hidden or width, 1), dropout

    def forward(self, x: Tensor) -> Tensor:
        if self.first is not None:
            relu = x.new_zeros(1)
            activation = Activation(self.first.bias, relu, dropout=self.dropout)
            x = apply_activation(matmul(x, self.first.weight.T), activation)
        return x @ self.last.weight[0] + self.last.bias

    def compute_losses(
        self, source: Tensor, target: Tensor, reversal: float
    ) -> tuple[Tensor, Tensor]:
        """Return each domain's cross-entropy. The inputs get its gradient times -`reversal`."""
        source_loss = softplus(self(_GradientReversal.apply(source, reversal))).mean()
        return source_loss, softplus(-self(_GradientReversal.apply(target, reversal))).mean()


def compute_reversal_strength(progress: float) -> float:
    """Return the schedule of Ganin et al., 2016, which rises from 0 to nearly 1 with `progress`."""
    return math.tanh(5 * progress)


class _GradientReversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * grad, None
