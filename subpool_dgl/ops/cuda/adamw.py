"""AdamW for several parameters per launch.

torch's fused kernel gives a block 65,536 elements, which leaves most of a GPU idle on a GNN.
"""

import math
from collections.abc import Sequence
from itertools import batched

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..arguments import AdamWConfig, AdamWState
from ..interface import AdamWStep
from .launch import divide_up, launch_kernel

BLOCK_SIZE, PARAMETERS_PER_LAUNCH = 1024, 8


def bind_adamw(states: Sequence[AdamWState], config: AdamWConfig) -> AdamWStep:
    scalars = float(config.lr), 1.0 - config.lr * config.weight_decay
    constants = 1 - config.beta1, 1 - config.beta2, math.log(config.beta1), math.log(config.beta2)

    def apply_gradients(gradients: Sequence[Tensor | None]) -> None:
        updates = [
            (gradient.contiguous(), *state[:4], float(state.penalty), gradient.numel())
            for state, gradient in zip(states, gradients, strict=True)
            if gradient is not None
        ]
        if updates:
            torch._foreach_add_([update[4] for update in updates], 1)
        for batch in batched(updates, PARAMETERS_PER_LAUNCH):  # noqa: B911
            grid = (sum(divide_up(update[-1], BLOCK_SIZE) for update in batch),)
            launch_kernel(_adamw_kernel, grid, batch, *scalars, *constants, config.eps, BLOCK_SIZE)

    return apply_gradients


@triton.jit
def _adamw_kernel(
    updates, lr, decay, RATE1: tl.constexpr, RATE2: tl.constexpr, LOG_BETA1: tl.constexpr,
    LOG_BETA2: tl.constexpr, EPS: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    """The programs are assigned to the blocks of all `updates` in turn."""
    block = tl.program_id(0).to(tl.int64)
    for index in tl.static_range(len(updates)):
        gradients, parameters, first_moments, second_moments, steps, penalty, size = updates[index]
        if (block >= 0) & (block * BLOCK_SIZE < size):
            offsets = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
            mask = offsets < size
            # In float32, 1 - beta ** step would lose half of its digits in the first steps.
            step = tl.load(steps).to(tl.float64)
            correction1 = (1 - tl.exp(step * LOG_BETA1)).to(tl.float32)
            correction2 = (1 - tl.exp(step * LOG_BETA2)).to(tl.float32)
            parameter = tl.load(parameters + offsets, mask, 0.0)
            gradient = tl.load(gradients + offsets, mask, 0.0) + penalty * parameter
            mean, square = (
                tl.load(first_moments + offsets, mask, 0.0),
                tl.load(second_moments + offsets, mask, 0.0),
            )
            mean += RATE1 * (gradient - mean)
            square += RATE2 * (gradient * gradient - square)
            update = lr / correction1 * mean / (tl.sqrt(square / correction2) + EPS)
            tl.store(parameters + offsets, decay * parameter - update, mask)
            tl.store(first_moments + offsets, mean, mask)
            tl.store(second_moments + offsets, square, mask)
        block -= (size + BLOCK_SIZE - 1) // BLOCK_SIZE
