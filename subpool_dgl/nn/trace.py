"""A branch-free sequence of a network's steps, recorded in place of being computed."""

from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any

from torch import Tensor

from ..ops import Activation
from ..sparse.product import SparseMatrix

# A sparse matrix multiplies from the left, and a tensor is a weight that multiplies from the right.
type Step = SparseMatrix | Tensor | Activation


@dataclass(frozen=True)
class Trace:
    """Takes a tensor's role in `transform_features` and in the traceable backbones."""

    start: Any  # a tensor, or `Constants` before the first step
    steps: tuple[Step, ...] = ()

    def append_steps(self, *steps: Step) -> Trace:
        return Trace(self.start, self.steps + steps)

    @property
    def shape(self) -> tuple[int, int]:
        return reduce(_infer_shape, self.steps, tuple(self.start.shape))

    @property
    def has_valid_shapes(self) -> bool:
        shapes = accumulate(self.steps, _infer_shape, initial=self.start.shape)
        return all(map(_accepts_shape, self.steps, shapes))


def _infer_shape(shape: Any, step: Step) -> Any:
    if isinstance(step, SparseMatrix):
        return step.pattern.row_count, shape[1]
    return (shape[0], step.shape[1]) if isinstance(step, Tensor) else shape


def _accepts_shape(step: Step, shape: Any) -> bool:
    if isinstance(step, SparseMatrix):
        return step.pattern.column_count == shape[0]
    return len(step if isinstance(step, Tensor) else step.bias) == shape[1]
