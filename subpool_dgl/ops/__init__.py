"""The operators. Each has one signature, and runs on the backend that `dispatch` chooses."""

from .adamw import AdamW
from .arguments import Activation, CrossEntropyBuffers, Layer
from .cpu.dense import MAX_FUSED_WIDTH
from .cpu.extension import free_idle_memory
from .cpu.structure import (
    build_adjacency,
    equals_sparse,
    find_nonzeros,
    sample_khop,
    sample_random_walks,
)
from .dense import apply_activation, clone_tensor, dropout, matmul, project_onto_basis
from .dispatch import get_fused_backend
from .edge_scores import edge_softmax, gatv2_scores
from .gat import attention
from .interface import BoundKernel, FusedBackend
from .loss import CrossEntropy
from .matrix import CsrMatrix
from .maximum import segment_max
from .pattern import Pattern
from .products import prepare_spmm, sddmm, spmm
from .tensors import upload_array, upload_rows

__all__ = [
    "MAX_FUSED_WIDTH",
    "Activation",
    "AdamW",
    "BoundKernel",
    "CrossEntropy",
    "CrossEntropyBuffers",
    "CsrMatrix",
    "FusedBackend",
    "Layer",
    "Pattern",
    "apply_activation",
    "attention",
    "build_adjacency",
    "clone_tensor",
    "dropout",
    "edge_softmax",
    "equals_sparse",
    "find_nonzeros",
    "free_idle_memory",
    "gatv2_scores",
    "get_fused_backend",
    "matmul",
    "prepare_spmm",
    "project_onto_basis",
    "sample_khop",
    "sample_random_walks",
    "sddmm",
    "segment_max",
    "spmm",
    "upload_array",
    "upload_rows",
]
