"""The `Backend` and `FusedBackend` on the C++ kernels."""

from .dense import (
    FUSED_DTYPES,
    allocate_gradient,
    bind_adamw,
    bind_cross_entropy,
    bind_layers,
    bind_layers_backward,
    can_fuse_weight,
    multiply_dense,
    project_dense,
)
from .dropout import apply_dropout
from .extension import allocate_tensor
from .sparse import (
    bind_spmm,
    compute_attention,
    compute_attention_backward,
    compute_edge_softmax,
    compute_edge_softmax_backward,
    compute_gatv2_scores,
    compute_gatv2_scores_backward,
    compute_sddmm,
    compute_segment_max,
    compute_segment_max_backward,
    compute_spmm,
    prepare_spmm,
)
