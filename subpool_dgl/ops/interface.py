"""The functions that a backend implements. They do no autograd, and trust their arguments."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from .arguments import AdamWConfig, AdamWState, CrossEntropyBuffers, Layer
from .matrix import CsrMatrix
from .pattern import Pattern

type BoundKernel = Callable[[], object]
# Takes a gradient for each parameter, or None to skip that parameter.
type AdamWStep = Callable[[Sequence[Tensor | None]], None]


class Backend(Protocol):
    """What every backend has. The operator of the same name documents each function."""

    def prepare_spmm(self, matrix: CsrMatrix, device: torch.device) -> None: ...

    def compute_spmm(
        self, matrix: CsrMatrix, x: Tensor, weights: Tensor | None, transpose: bool
    ) -> Tensor: ...

    def compute_sddmm(
        self, matrix: CsrMatrix, left: Tensor, right: Tensor, head_count: int
    ) -> Tensor: ...

    def compute_segment_max(self, pattern: Pattern, x: Tensor) -> tuple[Tensor, Tensor]: ...

    def compute_segment_max_backward(
        self, pattern: Pattern, argmax: Tensor, grad: Tensor
    ) -> Tensor: ...

    def compute_attention(
        self,
        pattern: Pattern,
        x: Tensor,
        dst_scores: Tensor,
        src_scores: Tensor,
        slope: float,
        needs_jacobian: bool,
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def compute_attention_backward(
        self,
        pattern: Pattern,
        x: Tensor,
        dst_scores: Tensor,
        src_scores: Tensor,
        out: Tensor,
        jacobian: Tensor,
        log_sums: Tensor,
        grad: Tensor,
        slope: float,
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def compute_gatv2_scores(
        self, pattern: Pattern, dst: Tensor, src: Tensor, heads: Tensor, slope: float
    ) -> Tensor: ...

    def compute_gatv2_scores_backward(
        self, pattern: Pattern, dst: Tensor, src: Tensor, grad: Tensor, slope: float
    ) -> tuple[Tensor, Tensor]: ...

    def compute_edge_softmax(self, pattern: Pattern, scores: Tensor) -> Tensor: ...

    def compute_edge_softmax_backward(
        self, pattern: Pattern, attention: Tensor, grad: Tensor
    ) -> Tensor: ...

    def multiply_dense(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return `x @ weight + bias`. This and the next two functions do support autograd."""

    def project_dense(self, basis: Tensor, x: Tensor) -> Tensor: ...

    def apply_dropout(self, x: Tensor, rate: float) -> Tensor: ...

    def bind_adamw(self, states: Sequence[AdamWState], config: AdamWConfig) -> AdamWStep: ...


class FusedBackend(Protocol):
    """Kernels that write into given buffers, for the dense operators and for execution plans.

    A bound kernel reads the current contents of its contiguous arguments in every call.
    """

    @property
    def FUSED_DTYPES(self) -> tuple[torch.dtype, ...]: ...

    def can_fuse_weight(self, weight: Tensor) -> bool:
        """Return whether a `Layer` may have this weight."""

    def allocate_tensor(self, shape: Sequence[int], like: Tensor) -> Tensor: ...

    def allocate_gradient(self, x: Tensor) -> Tensor:
        """Return a buffer for the gradient of `x`: `x` itself, if the kernels work in place."""

    def bind_spmm(self, matrix: CsrMatrix, x: Tensor, out: Tensor) -> BoundKernel: ...

    def bind_layers(self, layers: Sequence[Layer], out: Tensor) -> BoundKernel:
        """Each layer writes the next layer's `x`, and the last one writes `out`."""

    def bind_layers_backward(
        self, layers: Sequence[Layer], grad: Tensor, grad_x: Tensor | None
    ) -> BoundKernel: ...

    def bind_cross_entropy(
        self,
        logits: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        sample_weights: Tensor,
        buffers: CrossEntropyBuffers,
    ) -> BoundKernel:
        """The loss is the weighted sum over rows of the cross-entropy of `logits + bias`."""
