"""The Subgraph Pooling layer."""

import math

import torch
from torch import Tensor, nn

from ..errors import InputError, check_choice, check_count
from ..ops import segment_max, spmm
from ..sparse.matrix import PoolingMatrix
from .convolutions import apply_gat_conv

LINEAR_MODES = ("mean", "sum", "gcn")
MODES = (*LINEAR_MODES, "max", "attn")


class Attention(nn.Module):
    """The parameters of DGL's single-head `GATConv`, with its names and its initialization."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.fc, self.leaky_relu = nn.Linear(dim, dim, bias=False), nn.LeakyReLU(0.2)
        self.attn_l, self.attn_r = (nn.Parameter(torch.empty(1, 1, dim)) for _ in range(2))
        self.bias = nn.Parameter(torch.empty(dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in (self.fc.weight, self.attn_l, self.attn_r):
            nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("relu"))
        nn.init.zeros_(self.bias)


class SubgraphPool(nn.Module):
    """Pools each node's subgraph into one embedding (equation 7 of the paper).

    Args:
        mode: "mean", "sum", "max", "gcn" (weights 1 / sqrt(size_i * size_j)), or "attn" (one
            single-head GAT layer over the matrix).
        dim: the embeddings' width, which "attn" needs for its parameters.
    """

    def __init__(self, mode: str = "mean", dim: int | None = None) -> None:
        super().__init__()
        check_choice("mode", mode, MODES)
        self.mode, self.dim = mode, dim
        if mode == "attn":
            check_count('dim, which "attn" needs,', dim, 1)
            self.attention = Attention(dim)  # type: ignore[arg-type]

    def forward(self, matrix: PoolingMatrix, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the pooled embeddings, with a row per row of `matrix`.

        Args:
            x: shape (node_count, ...).
            weights: shape (matrix.nnz,), for "mean" and "sum".
        """
        self._validate_inputs(matrix, x, weights)
        if x.ndim != 2:
            pooled = self.forward(matrix, x.reshape(len(x), math.prod(x.shape[1:])), weights)
            return pooled.reshape(matrix.shape[0], *x.shape[1:])
        if self.mode == "attn":
            return apply_gat_conv(self.attention, matrix, x) + self.attention.bias
        if self.mode == "max":
            return segment_max(matrix.pattern, x)
        return spmm(matrix.get_normalized(self.mode), x, weights)

    def extra_repr(self) -> str:
        return repr(self.mode)

    def _validate_inputs(self, matrix: PoolingMatrix, x: Tensor, weights: Tensor | None) -> None:
        if not isinstance(matrix, PoolingMatrix):
            raise InputError(
                f"expected a sampler's PoolingMatrix first, not {type(matrix).__name__}"
            )
        if not isinstance(x, Tensor) or not x.is_floating_point():
            actual = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise InputError(f"embeddings must be a tensor of a floating-point dtype, not {actual}")
        if x.shape[:1] != matrix.shape[1:]:
            raise InputError(
                f"expected a row for each of {matrix.shape[1]} nodes, not shape {tuple(x.shape)}"
            )
        if self.mode == "attn" and math.prod(x.shape[1:]) != self.dim:
            raise InputError(f"embeddings of shape {tuple(x.shape)} do not have dim={self.dim}")
        if weights is not None and self.mode not in ("mean", "sum"):
            raise InputError(f'only "mean" and "sum" take weights, not "{self.mode}"')
        if weights is not None and weights.shape != (matrix.nnz,):
            raise InputError(
                f"expected {matrix.nnz} weights, one per entry, not shape {tuple(weights.shape)}"
            )
