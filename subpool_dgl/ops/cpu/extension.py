"""Loads the compiled kernels for this processor, and passes tensors to them."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import torch  # before the kernels, so that they bind to its OpenMP runtime
from torch import Tensor

from ... import _FIRST_PROCESS
from ...errors import check_choice
from ..tensors import NUMPY_DTYPES

INSTRUCTION_SETS: list[str] = import_module("subpool_dgl._kernels_baseline").get_instruction_sets()
INSTRUCTION_SET = os.environ.get("SUBPOOL_ISA") or INSTRUCTION_SETS[0]
check_choice("SUBPOOL_ISA", INSTRUCTION_SET, INSTRUCTION_SETS)
kernels: Any = import_module(f"subpool_dgl._kernels_{INSTRUCTION_SET}")


def get_thread_count() -> int:
    # A forked child inherits OpenMP's pool without its threads, and would wait for them forever.
    return torch.get_num_threads() if os.getpid() == _FIRST_PROCESS else 1


def call_kernel(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of `kernels`. Tensors are passed as arrays that share their memory."""
    return kernel(get_thread_count(), *map(to_array, arguments))


def bind_kernel(kernel: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Return `call_kernel` with its arguments bound. It sees later writes to contiguous tensors."""
    return partial(kernel, get_thread_count(), *map(to_array, arguments))


def to_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    # Inside an operator, autograd is off and `numpy` needs no `detach`.
    return (value.detach() if torch.is_grad_enabled() else value).contiguous().numpy()


def allocate_tensor(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return uninitialized pooled memory: page faults in new memory cost more than most kernels."""
    return torch.from_numpy(kernels.allocate(shape, NUMPY_DTYPES[dtype or like.dtype]))


def free_idle_memory() -> None:
    """Return the unused blocks of the memory pool to the system."""
    kernels.free_idle_blocks()
