"""Puts the `dgl.nn` layers inside any module on our operators."""

from collections.abc import Callable
from inspect import Signature, signature
from typing import Any

import dgl.nn
import torch
from dgl.nn.pytorch.utils import Identity
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from ...errors import InputError
from ...ops import dropout
from ..constants import select_layout
from . import forwards


def _forward_linear(layer: nn.Linear, input: Tensor) -> Tensor:
    if _is_plain_dense_tensor(input) and input.ndim == 2 and input.dtype == layer.weight.dtype:
        return forwards.apply_linear(layer, select_layout(input))
    return nn.Linear.forward(layer, input)


def _forward_dropout(layer: nn.Dropout, input: Tensor) -> Tensor:
    if layer.training and not layer.inplace and _is_plain_dense_tensor(input):
        return dropout(input, layer.p)
    return nn.Dropout.forward(layer, input)


def _is_plain_dense_tensor(x: Tensor) -> bool:
    """Return whether `x` is a dense tensor outside of autocast and of functorch's transforms."""
    is_dense = type(x) is Tensor and x.layout == torch.strided and not x.is_nested
    return is_dense and not (
        torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active()
    )


_FORWARDS: dict[Callable, Callable] = {
    dgl.nn.GraphConv.forward: forwards.forward_graph_conv,
    dgl.nn.SAGEConv.forward: forwards.forward_sage_conv,
    dgl.nn.GATConv.forward: forwards.forward_gat_conv,
    dgl.nn.GATv2Conv.forward: forwards.forward_gatv2_conv,
    dgl.nn.GINConv.forward: forwards.forward_gin_conv,
    dgl.nn.SGConv.forward: forwards.forward_sg_conv,
    dgl.nn.APPNPConv.forward: forwards.forward_appnp_conv,
    nn.Linear.forward: _forward_linear,
    nn.Dropout.forward: _forward_dropout,
}
# Our forwards read these submodules' parameters and settings, and may not call them. The key is the
# first word of the submodule's name.
_BYPASSED_SUBMODULES: dict[str, type[nn.Module]] = {
    "fc": nn.Linear,
    "res": nn.Linear,
    "leaky": nn.LeakyReLU,
    "attn": nn.Dropout,
    "edge": nn.Dropout,
    "feat": nn.Dropout,
}


def accelerate[Module: nn.Module](module: Module) -> Module:
    """Put the module's GraphConv, SAGEConv, GATConv, GATv2Conv, GINConv, SGConv and APPNPConv
    layers, and its `nn.Linear` and `nn.Dropout` ones, on our kernels. It is changed in place, and
    returned.

    Its classes, parameters, state dict and results stay the same. `left_to_dgl` names the rest.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"accelerate takes a torch module, not {type(module).__name__}")
    for layer in module.modules():
        if type(layer).forward in _FORWARDS and "forward" not in vars(layer):
            layer.forward = _Forward(layer)
    return module


def left_to_dgl(module: nn.Module) -> dict[str, str]:
    """Return the reason, by name, for each DGL layer that runs in DGL or did so in its last call.

    Calls of DGL in the module's own code cannot be seen.
    """
    reasons = {}
    for name, layer in module.named_modules():
        is_dgl_layer = any(base.__module__.startswith("dgl.") for base in type(layer).__mro__)
        if is_dgl_layer and not isinstance(layer, Identity | dgl.nn.Sequential):
            forward = vars(layer).get("forward")
            if isinstance(forward, _Forward):
                reasons[name] = _get_fallback_reason(layer) or forward.last_reason
            else:
                reasons[name] = f"{type(layer).__name__} is not accelerated"
    return {name: reason for name, reason in reasons.items() if reason}


def has_hooks(module: nn.Module) -> bool:
    """Return whether hooks or parametrized weights would notice if the module were not called."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return bool(hooks or module._backward_pre_hooks) or _is_parametrized(module)


class _Forward:
    """Replaces one layer's `forward`, so that the layer keeps its class.

    Modules that users saved with `torch.save` name this class and its attributes.
    """

    def __init__(self, layer: Any) -> None:
        self.layer, self.last_reason = layer, ""

    @property
    def __signature__(self) -> Signature:
        return signature(type(self.layer).forward.__get__(self.layer))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling():
            return self._run_layer(*arguments, **options)
        if type(self.layer).forward in (nn.Linear.forward, nn.Dropout.forward):
            return type(self.layer).forward(self.layer, *arguments, **options)
        return torch.compiler.disable(self._run_layer)(*arguments, **options)

    def _run_layer(self, *arguments: Any, **options: Any) -> Any:
        original_forward = type(self.layer).forward
        self.last_reason = _get_fallback_reason(self.layer)
        if not self.last_reason:
            try:
                return _FORWARDS[original_forward](self.layer, *arguments, **options)
            except forwards.UnsupportedCall as reason:
                self.last_reason = str(reason)
        return original_forward(self.layer, *arguments, **options)


def _is_parametrized(module: nn.Module) -> bool:
    # torch's test raises and catches an AttributeError, which is slow for one in every call.
    return "parametrizations" in module._modules and is_parametrized(module)


def _get_fallback_reason(layer: nn.Module) -> str:
    """Return why no call of `layer` can be accelerated, or an empty string."""
    if vars(layer).get("_aggre_type") == "lstm":
        return "the lstm aggregator"
    if _is_parametrized(layer):  # each read of such a weight can change it
        return "its weights are parametrised"
    for name, submodule in layer.named_children():
        expected_type = _BYPASSED_SUBMODULES.get(name.partition("_")[0])
        if not expected_type or isinstance(submodule, Identity):
            continue
        if has_hooks(submodule) or type(submodule).forward is not expected_type.forward:
            return f"its {name} has hooks, parametrised weights or a forward of its own"
    return ""
