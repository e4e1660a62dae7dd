"""The processes that train one model together, through torch.distributed."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from ..devices import get_collective_backend
from ..errors import InputError

# A process that exits is noticed at once. This is for a machine that stops responding.
TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class ProcessGroup:
    """Rank 0 leads: its weights and scores count, and only it writes files."""

    rank: int = 0
    size: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        """Return torch's process group, or else the one that torchrun's variables describe."""
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        if "RANK" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1)))

    def ensure_initialized(self, device: torch.device) -> Self:
        """Start torch's process group if it is needed and not running, and return `self`."""
        if self.size > 1 and not dist.is_initialized():
            with _report_connection_errors():
                dist.init_process_group(get_collective_backend(device), timeout=TIMEOUT)
            atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        return self

    def broadcast_object[T](self, value: T) -> T:
        """Return rank 0's `value` in every process."""
        if self.size == 1:
            return value
        objects: list[Any] = [value]
        with _report_connection_errors():
            dist.broadcast_object_list(objects, 0)
        return objects[0]

    def require_same(self, description: str) -> None:
        if self.broadcast_object(description) != description:
            raise InputError(f"rank {self.rank} has other labels or settings than rank 0")

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite `tensors` with rank 0's."""
        if self.size > 1 and tensors:
            values = self.broadcast_object([tensor.cpu() for tensor in tensors])
            for tensor, value in zip(tensors, values, strict=True):
                tensor.copy_(value)

    def all_reduce_gradients(self, loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """Sum the gradients over all processes, and return the sum of their losses."""
        if self.size == 1:
            return loss
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        packed = torch.cat([tensor.reshape(-1) for tensor in (loss, *gradients)])
        with _report_connection_errors():
            dist.all_reduce(packed)
        total_loss, *sums = packed.split([1, *(gradient.numel() for gradient in gradients)])
        for parameter, gradient, values in zip(parameters, gradients, sums, strict=True):
            parameter.grad = gradient.copy_(values.view(gradient.shape))
        return total_loss[0].clone()


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def _report_connection_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[0]
        raise ConnectionError(f"another rank has ended or cannot be reached: {reason}") from error
