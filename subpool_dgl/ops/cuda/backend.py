"""The `Backend` and `FusedBackend` on the Triton kernels. Dense products stay with cuBLAS."""

from ..reference.dense import apply_dropout, multiply_dense, project_dense
from .adamw import bind_adamw
from .attention import compute_attention, compute_attention_backward
from .cross_entropy import bind_cross_entropy
from .launch import IS_INTERPRETED
from .layers import (
    FUSED_DTYPES,
    allocate_gradient,
    allocate_tensor,
    bind_layers,
    bind_layers_backward,
    can_fuse_weight,
)
from .maximum import compute_segment_max, compute_segment_max_backward
from .sddmm import compute_gatv2_scores, compute_gatv2_scores_backward, compute_sddmm
from .softmax import compute_edge_softmax, compute_edge_softmax_backward
from .spmm import bind_spmm, compute_spmm, prepare_spmm
