"""Holds the results of several epochs on the device, so that the host reads them all at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# The most epochs between two reads, and the most memory that their results may take.
MAX_EPOCHS, MAX_BYTES = 32, 2**28


class EpochResult(NamedTuple):
    loss: Tensor | None  # None before the first epoch
    outputs: Sequence[Tensor]  # of the validation
    state: Sequence[Tensor]  # the weights that gave those outputs


class EpochQueue:
    """Copies each result, since the next epoch overwrites its tensors."""

    def __init__(self) -> None:
        self._slots: list[list[Tensor]] = []
        self._output_count = self._length = self._slot_bytes = 0

    def __len__(self) -> int:
        return self._length

    @property
    def is_full(self) -> bool:
        return self._length >= MAX_EPOCHS or self._length * self._slot_bytes >= MAX_BYTES

    def append_result(self, result: EpochResult) -> None:
        """Every `result` must have a loss, and the same shapes."""
        assert result.loss is not None
        tensors, self._output_count = [result.loss, *result.outputs], len(result.outputs)
        if self._length == len(self._slots):
            self._slots.append([tensor.clone() for tensor in (*tensors, *result.state)])
            self._slot_bytes = sum(tensor.nbytes for tensor in self._slots[0])
        else:
            slot = self._slots[self._length]
            # Tensors of one dtype are copied in one launch.
            for target, tensor in zip(slot, tensors, strict=False):
                target.copy_(tensor)
            if result.state:
                torch._foreach_copy_(slot[len(tensors) :], list(result.state))
        self._length += 1

    def pop_results(self) -> Iterator[EpochResult]:
        """Yield the results in order, with their losses and outputs on the host."""
        slots, self._length = self._slots[: self._length], 0
        count = 1 + self._output_count
        columns = [
            torch.stack(column).cpu() for column in zip(*(s[:count] for s in slots), strict=True)
        ]
        for slot, loss, *outputs in zip(slots, *columns, strict=True):
            yield EpochResult(loss, outputs, slot[count:])
