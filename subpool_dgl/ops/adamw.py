"""AdamW without `torch.optim.Optimizer`, whose first use imports the compiler for a second or
two, and whose hooks cost more than a small model's whole step."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from .arguments import AdamWConfig, AdamWState
from .dispatch import get_backend
from .interface import Backend
from .reference import backend as reference_backend


class AdamW:
    """torch's AdamW. `penalty` adds an L2 term on the matrices among `parameters` to the loss."""

    def __init__(
        self, parameters: Sequence[Tensor], lr: float, weight_decay: float, penalty: float
    ) -> None:
        self.parameters = parameters
        # The moments and step counts, for checkpoints.
        self.state: list[Tensor] = []
        groups: dict[tuple[Backend, torch.device], list] = defaultdict(list)
        for parameter in parameters:
            parameter.grad = None
            values = _view_in_storage_order(parameter.detach(), parameter)
            moments = torch.zeros_like(values), torch.zeros_like(values)
            step = torch.zeros((), dtype=torch.float32, device=values.device)
            self.state += *moments, step
            state = AdamWState(values, *moments, step, penalty if parameter.ndim > 1 else 0.0)
            has_kernel = values.dtype == torch.float32 and values.is_contiguous()
            backend = get_backend(values.device) if has_kernel else reference_backend
            groups[backend, values.device].append((parameter, state))
        self._groups = []
        for (backend, _), group in groups.items():
            members, states = zip(*group, strict=True)
            self._groups.append(
                (members, backend.bind_adamw(states, AdamWConfig(lr, weight_decay)))
            )

    def step(self) -> None:
        """Update the parameters that have a gradient, and clear their gradients."""
        for parameters, apply_gradients in self._groups:
            apply_gradients([_pop_gradient(parameter) for parameter in parameters])


def _pop_gradient(parameter: Tensor) -> Tensor | None:
    gradient, parameter.grad = parameter.grad, None
    return None if gradient is None else _view_in_storage_order(gradient, parameter)


def _view_in_storage_order(tensor: Tensor, parameter: Tensor) -> Tensor:
    """The kernels need contiguous tensors, and some weights are stored transposed."""
    return tensor.T if parameter.ndim == 2 and not parameter.is_contiguous() else tensor
