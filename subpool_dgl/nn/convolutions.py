"""What DGL's layers compute before their biases, for the built-in backbones and `accelerate`."""

from collections.abc import Iterable
from typing import Any, Protocol

import torch
from torch import Tensor

from ..ops import attention, matmul
from ..sparse.matrix import PoolingMatrix
from ..sparse.product import SparseMatrix
from .constants import Features, transform_features

# By `GraphConv`'s `norm`.
_NORMALIZATIONS = {"both": "gcn", "right": "mean", "left": "out_degree", "none": "sum"}


class Adjacency(Protocol):
    def get_normalized(self, normalization: str) -> SparseMatrix: ...


def apply_graph_conv(layer: Any, graph: Adjacency, x: Any, weight: Tensor | None) -> Tensor:
    matrix = graph.get_normalized(_NORMALIZATIONS[layer._norm])
    return matrix(x) if weight is None else transform_features(x, weight, matrix)


def apply_sage_conv(
    layer: Any,
    aggregator: SparseMatrix | None,
    src_features: Features,
    dst_features: Features,
    dst_selector: SparseMatrix | None,
) -> tuple[Tensor, Tensor]:
    """Return the self term and the neighbor term. A matrix that is None is the identity."""
    return (
        transform_features(dst_features, layer.fc_self.weight.T, dst_selector),
        transform_features(src_features, layer.fc_neigh.weight.T, aggregator),
    )


def apply_sg_conv(layer: Any, hops: Iterable[Adjacency], x: Features) -> Tensor:
    return transform_features(x, layer.fc.weight.T, *(hop.get_normalized("sgc") for hop in hops))


def apply_gat_conv(layer: Any, matrix: PoolingMatrix, x: Features) -> Tensor:
    """Return shape (row_count, head_count * head_width)."""
    projected = transform_features(x, layer.fc.weight.T)
    dst_scores, src_scores = compute_attention_scores(projected, layer.attn_r, layer.attn_l)
    dst_scores, slope = matrix.select_centers(dst_scores), layer.leaky_relu.negative_slope
    return attention(matrix.pattern, projected, dst_scores, src_scores, slope)


def compute_attention_scores(projected: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """Return scores of shape (node_count, head_count) for each vector, from one product.

    Args:
        projected: shape (node_count, head_count * head_width).
        vectors: a GATConv's `attn_l` or `attn_r`, of shape (1, head_count, head_width).
    """
    stacked = torch.cat(vectors)
    identity = torch.eye(stacked.shape[1], dtype=stacked.dtype, device=stacked.device)
    block_diagonals = (stacked[:, None] * identity[:, :, None]).flatten(2).flatten(0, 1)
    return matmul(projected, block_diagonals.T).chunk(len(vectors), dim=1)
