"""Stores the state of a training in a directory, so that the same call resumes exactly."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from ..files import PathLike
from ..tensor_files import CHECKSUM_KEY, compute_checksum, read_tensor_file, write_tensor_file

INTERVAL_SECONDS = 30.0

type Snapshot = tuple[dict[str, Any], list[Tensor]]


class Checkpoint:
    def __init__(self, directory: PathLike, key: str, is_writer: bool) -> None:
        """`key` is a digest of everything that determines the training's result."""
        self.path = Path(directory, f"{key[:24]}.safetensors")
        self.is_writer, self.saved_at = is_writer, time.monotonic()
        if is_writer:
            self.path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= INTERVAL_SECONDS

    def read(self) -> Snapshot | None:
        """Return None if the file is absent or damaged, which only costs the time to retrain."""
        try:
            metadata, tensors = read_tensor_file(self.path)
        except FileNotFoundError, safetensors.SafetensorError:
            return None
        text = metadata.get("progress", "")
        if metadata.get(CHECKSUM_KEY) != compute_checksum(text, tensors):
            return None
        return json.loads(text), [tensors[str(index)] for index in range(len(tensors))]

    def write(self, progress: dict[str, Any], tensors: Sequence[Tensor]) -> None:
        if self.is_writer:
            named = {str(index): tensor for index, tensor in enumerate(tensors)}
            write_tensor_file(self.path, "progress", json.dumps(progress), named)
        self.saved_at = time.monotonic()
