"""Launches Triton kernels."""

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

# Whether `TRITON_INTERPRET=1` runs the kernels in NumPy. Triton fixes that when they are defined.
IS_INTERPRETED: bool = triton.knobs.runtime.interpret


def launch_kernel(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Launch `kernel` on the device of its first tensor argument, unless `grid` is empty."""
    if not all(grid):
        return
    first = args[0]
    while not isinstance(first, Tensor):
        first = first[0]
    device_index = first.get_device()
    if device_index < 0 or device_index == torch.cuda.current_device():
        kernel.run(*args, grid=grid, warmup=False, enable_fp_fusion=True, **options)
        return
    with torch.cuda.device(device_index):
        kernel.run(*args, grid=grid, warmup=False, enable_fp_fusion=True, **options)


@cache
def get_multiprocessor_count(device: torch.device) -> int:
    # In the interpreter, a small count exercises the loops of the persistent kernels.
    return 2 if IS_INTERPRETED else torch.cuda.get_device_properties(device).multi_processor_count


@cache
def is_hopper(device: torch.device) -> bool:
    return not IS_INTERPRETED and torch.cuda.get_device_capability(device)[0] == 9


def divide_up(dividend: int, divisor: int) -> int:
    """Return `triton.cdiv`, without the microseconds that its wrapper costs on the host."""
    return -(-dividend // divisor)


def round_up_to_power_of_2(count: int) -> int:
    return 1 << max(0, count - 1).bit_length()
