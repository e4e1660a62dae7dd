"""The structured arguments of the dense operators."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Activation:
    """`dropout(prelu(x + addend + bias, slope))`, optionally with unit rows before the PReLU.

    Both passes derive the dropout mask from `seed`, an int64 tensor of one element.
    """

    bias: Tensor
    slope: Tensor
    addend: Tensor | None = None
    normalize: bool = False
    dropout: float = 0.0
    seed: Tensor | None = None

    def __post_init__(self) -> None:
        if self.dropout and self.seed is None:
            object.__setattr__(self, "seed", self.bias.new_zeros(1, dtype=torch.int64))

    def draw_seed(self) -> None:
        """Overwrite `seed` from the generator of its device."""
        if self.seed is not None:
            self.seed.random_(2**62)


class Layer(NamedTuple):
    """`activation(x) @ weight`, either of which may be None, with buffers for the gradients.

    `weight` is contiguous or the transpose of a contiguous matrix. `grad_weight` has its strides.
    """

    x: Tensor
    activation: Activation | None = None
    weight: Tensor | None = None
    grad_bias: Tensor | None = None
    grad_slope: Tensor | None = None
    grad_weight: Tensor | None = None


class CrossEntropyBuffers(NamedTuple):
    """The outputs of the cross-entropy kernel. `loss` is a scalar."""

    loss: Tensor
    grad_logits: Tensor
    grad_bias: Tensor | None = None


class AdamWConfig(NamedTuple):
    lr: float
    weight_decay: float
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


class AdamWState(NamedTuple):
    """One parameter with its moments, its float32 step count and its L2 penalty in the loss."""

    parameter: Tensor
    first_moment: Tensor
    second_moment: Tensor
    step: Tensor
    penalty: float
