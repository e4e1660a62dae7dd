"""Safetensors files with a JSON document and a checksum in their metadata."""

import hashlib
from collections.abc import Mapping

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .files import PathLike, atomic_write

CHECKSUM_KEY = "sha256"


def write_tensor_file(path: PathLike, key: str, text: str, tensors: Mapping[str, Tensor]) -> None:
    """Write the tensors atomically, with `text` as the metadata entry `key`."""
    copies = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    metadata = {key: text, CHECKSUM_KEY: compute_checksum(text, copies)}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(copies, metadata))


def read_tensor_file(path: PathLike) -> tuple[dict[str, str], dict[str, Tensor]]:
    """Return the metadata and the tensors. The caller verifies them with `compute_checksum`."""
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        return file.metadata() or {}, {name: file.get_tensor(name) for name in names}


def compute_checksum(text: str, tensors: Mapping[str, Tensor], includes_layout: bool = True) -> str:
    """Return the SHA-256 of `text`, then of each tensor's name, dtype, shape and bytes by name."""
    content = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        layout = f" {tensor.dtype} {tuple(tensor.shape)}" if includes_layout else ""
        content.update(f"{name}{layout}".encode())
        content.update(tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b"")
    return content.hexdigest()
