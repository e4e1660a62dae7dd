"""Calls a user's backbone in its own convention: DGL's, or either of PyG's."""

import inspect
from typing import Any

import dgl
import torch
from torch import Tensor, nn
lazy from torch_geometric.data import Data

from .acceleration.dgl_adjacency import DglAdjacency

_FEATURE_NAMES = ("x", "h", "feat", "feats", "features", "inputs")


def detect_convention(module: nn.Module) -> str:
    """Return "dgl" for `forward(g, x)`, "pyg" for `forward(x, edge_index)`, or "data" for PyG's
    `forward(data)`."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.VAR_POSITIONAL]
    is_defined_by_pyg = str(type(module).forward.__module__).startswith("torch_geometric.")
    if is_defined_by_pyg or names[1:2] in (["edge_index"], ["adj_t"]):
        return "pyg"
    bases = (base for layer in module.modules() for base in type(layer).__mro__)
    if not names or not any(base.__module__.startswith("torch_geometric.") for base in bases):
        return "dgl"
    if len(names) == 1 and all(p.kind != p.VAR_POSITIONAL for p in parameters):
        return "data"
    return "pyg" if names[0] in _FEATURE_NAMES else "dgl"


def takes_edge_weight(module: nn.Module) -> bool:
    has_parameter = "edge_weight" in inspect.signature(module.forward).parameters
    return has_parameter or detect_convention(module) == "data"


def call_backbone(
    module: nn.Module, graph: dgl.DGLGraph, x: Tensor, edge_weight: Tensor | None = None
) -> Any:
    """Return the module's output. It gets `edge_weight` if it takes that.

    A PyG module gets its edges on the device of `x`, wherever the graph is.
    """
    convention, options = detect_convention(module), {}
    if edge_weight is not None and takes_edge_weight(module):
        options["edge_weight"] = edge_weight
    if convention == "dgl":
        return module(graph, x, **options)
    edge_index = torch.stack(DglAdjacency.from_graph(graph).get_endpoints(x.device))
    if convention == "pyg":
        return module(x, edge_index, **options)
    return module(Data(x, edge_index, **options))
