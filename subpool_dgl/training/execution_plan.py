"""A traced network as a fixed list of kernel calls on fixed buffers.

That saves each epoch autograd, its allocations and most of Python, and fuses each activation with
the weight that follows it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from ..nn.trace import Step, Trace
from ..ops import (
    Activation,
    BoundKernel,
    CrossEntropy,
    CrossEntropyBuffers,
    FusedBackend,
    Layer,
    get_fused_backend,
)
from ..sparse.product import SparseMatrix


@dataclass(frozen=True)
class TracedLogits:
    """The logits are the result of `trace` plus `bias`."""

    trace: Trace
    bias: Tensor

    def find_backend(self, labels: Tensor) -> FusedBackend | None:
        """Return the backend that can run a plan for these logits and `labels`, if there is one."""
        start = self.trace.start
        weights = [step for step in self.trace.steps if isinstance(step, Tensor)]
        backend = get_fused_backend(start, self.bias, *weights)
        if not (backend and start.itemsize == 4 and all(map(backend.can_fuse_weight, weights))):
            return None
        # The kernels trust the shapes, and torch explains what is wrong with invalid ones.
        is_valid = self.trace.has_valid_shapes and self.trace.shape == (len(labels), len(self.bias))
        # A contiguous copy of a weight would not follow the training.
        is_bindable = start.is_contiguous() or not start.requires_grad
        return backend if is_valid and is_bindable and int(labels.max()) < len(self.bias) else None


class _Stage(NamedTuple):
    """A sparse product, or consecutive dense layers, with its input buffer."""

    operation: SparseMatrix | list[Layer]
    x: Tensor


class ForwardPlan:
    """Computes the logits for the current weights."""

    def __init__(self, logits: TracedLogits, backend: FusedBackend) -> None:
        self.backend, self.bias = backend, logits.bias
        self.out = logits.trace.start.detach().contiguous()
        self._forward_calls: list[BoundKernel] = []
        self._stages: list[_Stage] = []
        for is_sparse, steps in groupby(logits.trace.steps, lambda s: isinstance(s, SparseMatrix)):
            (self._add_products if is_sparse else self._add_layers)(steps)

    def __call__(self) -> Tensor:
        self.forward()
        return self.out + self.bias

    def forward(self) -> None:
        for call in self._forward_calls:
            call()

    def _add_products(self, matrices: Iterator[Any]) -> None:
        for matrix in matrices:
            x = self._replace_output(matrix.pattern.row_count, self.out.shape[1])
            self._forward_calls.append(self.backend.bind_spmm(matrix, x, self.out))
            self._stages.append(_Stage(matrix, x))

    def _add_layers(self, steps: Iterator[Step]) -> None:
        layers = []
        for activation, weight in _pair_steps(steps):
            row_count, width = self.out.shape
            x = self._replace_output(row_count, width if weight is None else weight.shape[1])
            layers.append(Layer(x, activation, weight))
            if activation and activation.dropout:
                self._forward_calls.append(activation.draw_seed)
        self._forward_calls.append(self.backend.bind_layers(layers, self.out))
        self._stages.append(_Stage(layers, layers[0].x))

    def _replace_output(self, row_count: int, width: int) -> Tensor:
        """Allocate the next step's output, and return its input."""
        x, self.out = self.out, self.backend.allocate_tensor((row_count, width), self.out)
        return x


class TrainingPlan(ForwardPlan):
    """Computes `loss_weight` times the cross-entropy into `loss`, and then its gradients."""

    def __init__(
        self,
        logits: TracedLogits,
        backend: FusedBackend,
        criterion: CrossEntropy,
        loss_weight: float,
    ) -> None:
        super().__init__(logits, backend)
        self.loss = self.out.new_zeros(())
        self._gradients: list[tuple[Tensor, Tensor]] = []
        grad: Any = backend.allocate_gradient(self.out)
        buffers = CrossEntropyBuffers(self.loss, grad, self._add_gradient(self.bias))
        targets = criterion.labels, criterion.sample_weights * loss_weight
        self._forward_calls.append(
            backend.bind_cross_entropy(self.out, self.bias, *targets, buffers)
        )
        self._backward_calls: list[BoundKernel] = []
        for stage in reversed(self._stages[1:]):
            grad = self._add_backward(stage, grad, backend.allocate_gradient(stage.x))
        # The start is a constant or a weight, so its gradient must not overwrite it.
        first, grad_start = self._stages[0], self._add_gradient(logits.trace.start)
        if grad_start is not None or not isinstance(first.operation, SparseMatrix):
            self._add_backward(first, grad, grad_start)

    def backward(self) -> None:
        for call in self._backward_calls:
            call()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)

    def _add_backward(self, stage: _Stage, grad: Tensor, grad_x: Any) -> Tensor | None:
        """Add the call that maps `grad` to `grad_x`, and return `grad_x`."""
        if isinstance(stage.operation, SparseMatrix):
            call = self.backend.bind_spmm(stage.operation.transposed, grad, grad_x)
        else:
            layers = []
            for x, activation, weight, *_ in stage.operation:
                parameters = (activation.bias, activation.slope) if activation else (None, None)
                gradients = map(self._add_gradient, (*parameters, weight))
                layers.append(Layer(x, activation, weight, *gradients))
            call = self.backend.bind_layers_backward(layers, grad, grad_x)
        self._backward_calls.append(call)
        return grad_x

    def _add_gradient(self, operand: Tensor | None) -> Tensor | None:
        """Return a gradient buffer for a trainable parameter, or for a view of all of one."""
        if operand is None or not operand.requires_grad:
            return None
        parameter: Any = operand if isinstance(operand, nn.Parameter) else operand._base
        buffer = self.backend.allocate_tensor((operand.numel(),), operand)
        self._gradients.append((parameter, buffer.as_strided(parameter.shape, parameter.stride())))
        return buffer.as_strided(operand.shape, operand.stride())


class PlannedLoss:
    """The sum of the plans' losses, with the methods that the loop calls on a tensor."""

    def __init__(self, plans: Sequence[TrainingPlan]) -> None:
        self.plans = plans

    def __call__(self, epoch: int) -> Self:
        for plan in self.plans:
            plan.forward()
        return self

    def backward(self) -> None:
        for plan in self.plans:
            plan.backward()

    def detach(self) -> Tensor:
        first, *others = (plan.loss for plan in self.plans)
        return sum(others, first)


def _pair_steps(steps: Iterator[Step]) -> list[tuple[Any, Any]]:
    """Pair each weight with the activation before it. A pair may lack either."""
    pairs: list[tuple[Any, Any]] = []
    for step in steps:
        if isinstance(step, Activation):
            pairs.append((step, None))
        else:
            follows_activation = pairs and pairs[-1][1] is None
            pairs.append((pairs.pop()[0] if follows_activation else None, step))
    return pairs
