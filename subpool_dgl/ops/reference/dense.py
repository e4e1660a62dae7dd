"""The dense steps in plain torch."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from ..arguments import AdamWConfig, AdamWState
from ..interface import AdamWStep


def multiply_dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else functional.linear(x, weight.T, bias)


def project_dense(basis: Tensor, x: Tensor) -> Tensor:
    return basis.T @ x


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    return functional.dropout(x, rate)


def bind_adamw(states: Sequence[AdamWState], config: AdamWConfig) -> AdamWStep:
    def apply_gradients(gradients: Sequence[Tensor | None]) -> None:
        updates = []
        for state, gradient in zip(states, gradients, strict=True):
            if gradient is not None:
                if state.penalty:
                    gradient.add_(state.parameter, alpha=state.penalty)
                updates.append((gradient, *state[:4]))
        if updates:
            grads, parameters, *moments, steps = map(list, zip(*updates, strict=True))
            options = {"fused": True, "amsgrad": False, "maximize": False, **config._asdict()}
            adamw(parameters, grads, moments[0], moments[1], [], steps, **options)

    return apply_gradients
