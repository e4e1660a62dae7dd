"""Private copies of users' own backbones and poolings."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..errors import InputError

_GRAPH_LIBRARIES = ("dgl.", "torch_geometric.")


def create_custom_backbone(
    backbone: nn.Module | Callable[..., nn.Module], in_features: int, hidden: int
) -> nn.Module:
    """Copy a module, or call a factory with `in_features`, and with `hidden` if it needs two."""
    if not isinstance(backbone, nn.Module):
        positional = [
            parameter
            for parameter in inspect.signature(backbone).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        required_count = sum(parameter.default is parameter.empty for parameter in positional)
        if required_count > 2:
            raise InputError(
                f"a backbone factory takes (in_features) or (in_features, hidden), not "
                f"{required_count} arguments: wrap it in a lambda"
            )
        backbone = backbone(*(in_features, hidden)[: max(required_count, bool(positional))])
        if not isinstance(backbone, nn.Module):
            raise InputError(
                f"a backbone factory must return a module, not {type(backbone).__name__}"
            )
    return copy_custom_module(backbone)


def copy_custom_module(module: nn.Module) -> nn.Module:
    """Return a deep copy with `cached=True` off, which would reuse the first graph's results."""
    caches = [
        value
        for layer in _find_library_layers(module)
        for name, value in vars(layer).items()
        if name.startswith("_cached_")
    ]
    copied = deep_copy(module, dict.fromkeys(map(id, caches)))
    for layer in _find_library_layers(copied):
        for name in {"cached", "_cached"} & vars(layer).keys():
            setattr(layer, name, False)
    return copied


def deep_copy[Module: nn.Module](module: Module, replacements: dict[int, Any]) -> Module:
    """Return a copy in which the objects whose ids are keys of `replacements` are replaced."""
    # A module may keep a tensor from its last forward pass, whose autograd graph cannot be copied.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    detached = {id(v): v.detach() for v in attributes if isinstance(v, Tensor) and not v.is_leaf}
    return copy.deepcopy(module, detached | replacements)


def _find_library_layers(module: nn.Module) -> list[nn.Module]:
    return [
        layer
        for layer in module.modules()
        if any(base.__module__.startswith(_GRAPH_LIBRARIES) for base in type(layer).__mro__)
    ]
