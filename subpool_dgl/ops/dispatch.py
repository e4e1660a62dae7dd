"""Chooses the backend for a device. No other module does."""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..errors import check_choice
from .cpu import backend as cpu_backend
from .interface import Backend, FusedBackend
from .reference import backend as reference_backend
lazy from .cuda import backend as cuda_backend

# Read once, since a lookup in the environment costs as much as a small graph's kernel.
REQUESTED_BACKEND = os.environ.get("SUBPOOL_BACKEND")


def get_backend(device: torch.device) -> Backend:
    """Return the C++ backend on the CPU, and the reference on other devices.

    `SUBPOOL_BACKEND=reference` selects the reference on every device. `SUBPOOL_BACKEND=triton`
    selects Triton on CUDA devices, and on the CPU too under `TRITON_INTERPRET=1`. It is not the
    default there, because its tests have not run on a GPU.
    """
    return _select_backend(device, REQUESTED_BACKEND)


def get_fused_backend(first: Tensor, *others: Tensor) -> FusedBackend | None:
    """Return the tensors' backend if it has fused kernels for their common device and dtype."""
    if torch.compiler.is_compiling():
        return None
    device, dtype = first.device, first.dtype
    backend: Any = get_backend(device)
    if backend is reference_backend or dtype not in backend.FUSED_DTYPES:
        return None
    for x in others:
        if x.dtype != dtype or x.device != device:
            return None
    return backend


@cache
def _select_backend(device: torch.device, requested_name: str | None) -> Backend:
    if requested_name:
        check_choice("SUBPOOL_BACKEND", requested_name, ("triton", "reference"))
    if requested_name == "reference":
        return reference_backend
    if device.type == "cpu":
        return cuda_backend if requested_name and cuda_backend.IS_INTERPRETED else cpu_backend
    if device.type == "cuda" and requested_name:
        return cuda_backend
    return reference_backend
