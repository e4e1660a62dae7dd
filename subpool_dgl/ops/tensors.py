"""Checks and conversions of tensors that all backends share."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError

NUMPY_DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.int32: np.dtype(np.int32),
    torch.uint8: np.dtype(np.uint8),
}
# torch never returns pinned memory to the system, so larger index arrays, and larger sets of
# gathered rows, are copied synchronously.
MAX_PINNED_BYTES, MAX_PINNED_ROW_BYTES = 2**24, 2**28


def check_shape(name: str, x: Tensor, row_count: int, width: int | None = None) -> None:
    """Require a matrix of this shape, since the kernels read and write without bounds checks."""
    if x.ndim != 2 or x.shape[0] != row_count or width not in (None, x.shape[1]):
        expected = f"{row_count} rows" if width is None else f"shape ({row_count}, {width})"
        raise InputError(f"{name} must be a matrix with {expected}, not of shape {tuple(x.shape)}")


def check_head_count(width: int, head_count: int) -> None:
    if head_count < 1 or width % head_count:
        raise InputError(f"a width of {width} cannot be split into {head_count} heads")


def get_accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which values of `dtype` are summed: float32 for the half types."""
    return dtype if dtype == torch.float64 else torch.float32


def upcast_to_float32(x: Tensor) -> Tensor:
    """Return a half-precision `x` as float32, and any other `x` unchanged."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def upload_array(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `array` on `device`. A copy to a GPU is staged in pinned memory and does not block."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= MAX_PINNED_BYTES:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def upload_rows(x: Tensor, row_ids: np.ndarray, device: torch.device) -> Tensor:
    """Return `x[row_ids]` on `device`. Rows for a GPU are gathered directly into pinned memory."""
    indices = upload_array(row_ids, x.device)
    shape = torch.Size((len(row_ids), *x.shape[1:]))
    is_small = shape.numel() * x.itemsize <= MAX_PINNED_ROW_BYTES
    if not (device.type == "cuda" and x.is_cpu and is_small):
        return x.index_select(0, indices).to(device)
    pinned = torch.empty(shape, dtype=x.dtype, device="cpu", pin_memory=True)
    return torch.index_select(x, 0, indices, out=pinned).to(device, non_blocking=True)
