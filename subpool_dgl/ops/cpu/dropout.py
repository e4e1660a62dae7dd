"""torch's dropout on the CPU, with the same masks from the same generator."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..reference import dense as reference
from .dense import FUSED_DTYPES
from .extension import allocate_tensor, call_kernel, kernels

# Under this many elements, reading and writing the generator's state costs more than it saves.
MIN_ELEMENT_COUNT = 2**11
WORD_COUNT, STATE_BYTES = 624, 5056
# The leading fields of the state of torch's CPU generator, a Mersenne Twister.
TWISTER_STATE = np.dtype(
    [("seed", "u8"), ("left", "i4"), ("seeded", "i4"), ("used", "u8"), ("words", "u8", WORD_COUNT)]
)


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    is_supported = 0 < rate < 1 and x.dtype in FUSED_DTYPES and x.is_contiguous()
    if not (is_supported and x.numel() >= MIN_ELEMENT_COUNT and _matches_torch_masks()):
        return reference.apply_dropout(x, rate)
    mask = allocate_tensor((len(x), x.numel() // len(x)), x, torch.uint8)
    _draw_mask(mask, 1 - rate, torch.default_generator)
    return _ApplyMask.apply(x, mask, x.new_ones(()).div_(1 - rate).item())


def _draw_mask(mask: Tensor, probability: float, generator: torch.Generator) -> None:
    state = generator.get_state()
    twister = state.numpy()[: TWISTER_STATE.itemsize].view(TWISTER_STATE)[0]
    used_count = WORD_COUNT + 1 - int(twister["left"])
    used_count = call_kernel(kernels.draw_mask, twister["words"], used_count, probability, mask)
    twister["used"], twister["left"] = used_count, WORD_COUNT + 1 - used_count
    generator.set_state(state)


@cache
def _matches_torch_masks() -> bool:
    """Some builds of torch draw with MKL, which is fast, and any release may draw differently."""
    generator, torch_generator = (torch.Generator("cpu").manual_seed(0) for _ in range(2))
    if len(generator.get_state()) != STATE_BYTES:
        return False
    mask = torch.empty(1, WORD_COUNT + 1, dtype=torch.uint8, device="cpu")
    _draw_mask(mask, 0.3, generator)
    expected = torch.empty_like(mask, dtype=torch.float32).bernoulli_(
        0.3, generator=torch_generator
    )
    return mask.float().equal(expected) and generator.get_state().equal(torch_generator.get_state())


class _ApplyMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        ctx.save_for_backward(mask)
        out = allocate_tensor(x.shape, x)
        call_kernel(kernels.apply_mask, mask, scale, x.reshape(mask.shape), out.view(mask.shape))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _ApplyMask.apply(grad, *ctx.saved_tensors, ctx.scale), None, None
