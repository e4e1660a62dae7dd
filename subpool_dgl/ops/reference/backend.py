"""The `Backend` in plain torch."""

from .dense import apply_dropout, bind_adamw, multiply_dense, project_dense
from .sparse import (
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
