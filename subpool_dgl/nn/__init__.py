"""Pooling, the built-in backbones, and what puts users' own on the same products."""

from .constants import Constants, constant
from .pooling import SubgraphPool

# These modules import DGL, which pooling does not need.
lazy from .acceleration import accelerate, left_to_dgl
lazy from .backbones import GAT, GCN, MLP, SAGE, SGC
lazy from .messages import MessageGraph

__all__ = [
    "GAT",
    "GCN",
    "MLP",
    "SAGE",
    "SGC",
    "Constants",
    "MessageGraph",
    "SubgraphPool",
    "accelerate",
    "constant",
    "left_to_dgl",
]
