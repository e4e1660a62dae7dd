"""Subgraph Pooling for DGL. The public names are lazy imports, so importing this loads no torch."""

import os
import pkgutil

from ._dgl_version import check_dgl_version

# Python started in a checkout finds this source first; the compiled modules are in the install.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.3.0"
_FIRST_PROCESS = os.getpid()

check_dgl_version()
# Without this, a user's own DGL prints on its first import and writes into the home directory.
os.environ.setdefault("DGLBACKEND", "pytorch")

# These come last, because their modules import the names above.
lazy from . import baselines as baselines
lazy from . import diagnostics as diagnostics
lazy from . import nn as nn
lazy from .data.graph_data import GraphData
lazy from .data.loading import from_tables, load
lazy from .errors import InputError, Note, TooLargeError
lazy from .estimators.auto import AutoTransfer
lazy from .estimators.classifier import SubgraphClassifier
lazy from .evaluation.compare import compare
lazy from .evaluation.loading import load_model
lazy from .features.splits import split
lazy from .nn.acceleration import accelerate
lazy from .nn.pooling import SubgraphPool
lazy from .sampling import KHop, RandomWalk
lazy from .sparse.matrix import PoolingMatrix
lazy from .training.blocks import SubgraphSampler

__all__ = [
    "AutoTransfer",
    "GraphData",
    "InputError",
    "KHop",
    "Note",
    "PoolingMatrix",
    "RandomWalk",
    "SubgraphClassifier",
    "SubgraphPool",
    "SubgraphSampler",
    "TooLargeError",
    "accelerate",
    "compare",
    "from_tables",
    "load",
    "load_model",
    "split",
]
