"""The `forward` of each `dgl.nn` layer that we cover, with all of its options, on our operators.

Each raises `UnsupportedCall` before it has any effect, if we do not cover the call or DGL would
refuse it.
"""

from typing import Any, NamedTuple

import dgl
import torch
from dgl.nn.pytorch.utils import Identity
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from ...devices import is_asynchronous
from ...ops import attention, clone_tensor, edge_softmax, gatv2_scores, matmul
from ..constants import Features, apply_feature_dropout, select_layout, transform_features
from ..convolutions import (
    apply_graph_conv,
    apply_sage_conv,
    apply_sg_conv,
    compute_attention_scores,
)
from .dgl_adjacency import DglAdjacency, attach_weights

type TensorOrPair = Tensor | tuple[Tensor, Tensor]


class UnsupportedCall(Exception):
    """The call must run in DGL. The message is the reason."""


class _LayerInputs(NamedTuple):
    adjacency: DglAdjacency
    src: Tensor
    dst: Tensor | None  # set if the destination nodes have separate features
    weights: Tensor | None  # shape (edge_count,)


def forward_graph_conv(
    layer: Any,
    graph: dgl.DGLGraph,
    feat: TensorOrPair,
    weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    adjacency, x, _, weights = _parse_inputs(layer, graph, feat, edge_weight)
    _require_support(weight is None or layer.weight is None, "two weight matrices")
    weight = layer.weight if weight is None else weight
    _require_support(weight is None or weight.ndim == 2, "a weight that is not a matrix")
    features = x if weight is None else select_layout(x)
    out = apply_graph_conv(layer, attach_weights(adjacency, weights), features, weight)
    return _apply_functions(_add_in_place(out, layer.bias), layer._activation)


def forward_sage_conv(
    layer: Any, graph: dgl.DGLGraph, feat: TensorOrPair, edge_weight: Tensor | None = None
) -> Tensor:
    adjacency, src, dst, weights = _parse_inputs(layer, graph, feat, edge_weight)
    src_features = apply_feature_dropout(select_layout(src), layer.feat_drop)
    dst_features, selector = src_features, adjacency.dst_selector
    if dst is not None:
        dst_features, selector = apply_feature_dropout(select_layout(dst), layer.feat_drop), None
    weighted = attach_weights(adjacency, weights)
    if layer._aggre_type == "gcn":
        weight = layer.fc_neigh.weight.T
        messages = transform_features(src_features, weight)
        self_term = messages if dst is None else transform_features(dst_features, weight)
        sums = weighted.get_normalized("sum")(messages).add_(self_term[: adjacency.row_count])
        counts = adjacency.get_in_degrees(sums.device)[:, None] + 1
        out = _add_in_place(sums.div_(counts), layer.bias)
    else:
        aggregator = None
        if layer._aggre_type == "pool":
            messages = apply_linear(layer.fc_pool, src_features).relu_()
            src_features = adjacency.aggregate_max(messages, weights)
        else:
            aggregator = weighted.get_normalized("mean")
        terms = apply_sage_conv(layer, aggregator, src_features, dst_features, selector)
        out = _add_in_place(*terms, layer.fc_self.bias)
    return _apply_functions(out, layer.activation, layer.norm)


def forward_gat_conv(
    layer: Any,
    graph: dgl.DGLGraph,
    feat: TensorOrPair,
    edge_weight: Tensor | None = None,
    get_attention: bool = False,
) -> TensorOrPair:
    adjacency, src, dst, weights = _parse_inputs(layer, graph, feat, edge_weight)
    _require_support(
        edge_weight is None or edge_weight.ndim == 1, "edge weights that are not a vector"
    )
    _require_support(dst is not None or hasattr(layer, "fc"), "two input sizes, but one input")
    src_features, dst_features = _drop_attention_inputs(layer, src, dst)
    fc_src, fc_dst = (layer.fc,) * 2 if hasattr(layer, "fc") else (layer.fc_src, layer.fc_dst)
    messages, slope = apply_linear(fc_src, src_features), layer.leaky_relu.negative_slope
    if dst is None:
        dst_scores, src_scores = compute_attention_scores(messages, layer.attn_r, layer.attn_l)
    else:
        (dst_scores,) = compute_attention_scores(apply_linear(fc_dst, dst_features), layer.attn_r)
        (src_scores,) = compute_attention_scores(messages, layer.attn_l)
    if get_attention or weights is not None or _is_active(layer.attn_drop) or slope < 0:
        scores = leaky_relu(adjacency.add_endpoint_rows(dst_scores, src_scores), slope)
        out, coefficients = _attend_by_edge(layer, adjacency, messages, scores, weights)
    else:
        dst_scores = dst_scores[: adjacency.row_count]
        # The backward pass reads the operator's output, so later steps must write to a copy.
        out = clone_tensor(attention(adjacency.pattern, messages, dst_scores, src_scores, slope))
    out = _finish_attention(layer, out, dst_features, layer.bias)
    return (out, adjacency.to_edge_order(coefficients)[:, :, None]) if get_attention else out


def forward_gatv2_conv(
    layer: Any, graph: dgl.DGLGraph, feat: TensorOrPair, get_attention: bool = False
) -> TensorOrPair:
    adjacency, src, dst, _ = _parse_inputs(layer, graph, feat, None)
    src_features, dst_features = _drop_attention_inputs(layer, src, dst)
    messages = apply_linear(layer.fc_src, src_features)
    is_shared = layer.share_weights and dst is None
    queries = messages if is_shared else apply_linear(layer.fc_dst, dst_features)
    queries, slope = queries[: adjacency.row_count], layer.leaky_relu.negative_slope
    scores = gatv2_scores(adjacency.pattern, queries, messages, layer.attn[0], slope)
    out, coefficients = _attend_by_edge(layer, adjacency, messages, scores, None)
    out = _finish_attention(layer, out, dst_features, None)
    return (
        (out, adjacency.to_edge_order(coefficients)[:, :, None].to(out)) if get_attention else out
    )


def forward_gin_conv(
    layer: Any, graph: dgl.DGLGraph, feat: TensorOrPair, edge_weight: Tensor | None = None
) -> Tensor:
    adjacency, x, dst, weights = _parse_inputs(layer, graph, feat, edge_weight)
    if layer._aggregator_type == "max":
        aggregate = adjacency.aggregate_max(x, weights)
    else:
        aggregate = attach_weights(adjacency, weights).get_normalized(layer._aggregator_type)(x)
    out = aggregate.addcmul(x[: adjacency.row_count] if dst is None else dst, 1 + layer.eps)
    return _apply_functions(out, layer.apply_func, layer.activation)


def forward_sg_conv(
    layer: Any, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
) -> Tensor:
    adjacency, x, _, weights = _parse_homogeneous_inputs(layer, graph, feat, edge_weight)
    weighted = attach_weights(adjacency, weights)
    if layer._cached_h is not None:
        return layer.fc(layer._cached_h)
    if layer.norm is None and not layer._cached:
        out = apply_sg_conv(layer, [weighted] * layer._k, select_layout(x))
        return _add_in_place(out, layer.fc.bias)
    x = _apply_functions(x, *[weighted.get_normalized("sgc")] * layer._k, layer.norm)
    layer._cached_h = x if layer._cached else None
    return layer.fc(x)


def forward_appnp_conv(
    layer: Any, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
) -> Tensor:
    adjacency, x, _, weights = _parse_homogeneous_inputs(layer, graph, feat, edge_weight)
    normalization, has_dropout = "gcn", _is_active(layer.edge_drop)
    if weights is not None:
        normalization, weights = "sum", adjacency.normalize_edge_weights(weights)
    elif has_dropout:
        weights = x.new_ones(len(adjacency.src))
    matrix = None
    for _ in range(layer._k):
        if has_dropout or matrix is None:
            step_weights = layer.edge_drop(weights) if has_dropout else weights
            matrix = attach_weights(adjacency, step_weights).get_normalized(normalization)
        x = matrix(x).mul_(1 - layer._alpha).add_(feat, alpha=layer._alpha)
    return x


def apply_linear(layer: nn.Linear, x: Features) -> Tensor:
    if isinstance(x, Tensor):
        return matmul(x, layer.weight.T, layer.bias)
    return _add_in_place(transform_features(x, layer.weight.T), layer.bias)


def _parse_inputs(
    layer: Any, graph: dgl.DGLGraph, feat: TensorOrPair, weights: Tensor | None
) -> _LayerInputs:
    has_one_type = isinstance(graph, dgl.DGLGraph) and len(graph.etypes) == 1
    _require_support(has_one_type, "several edge types")
    adjacency = DglAdjacency.from_graph(graph)
    edge_count = len(adjacency.src)
    _require_support(edge_count, "a graph without edges")
    is_allowed = not adjacency.has_empty_rows or getattr(layer, "_allow_zero_in_degree", True)
    _require_support(is_allowed, "nodes with in-degree 0, without allow_zero_in_degree")
    features = feat if isinstance(feat, tuple) else (feat,)
    has_dst_features = len(features) == 2 or graph.is_block or graph.is_homogeneous
    _require_support(has_dst_features, "one feature tensor for a bipartite graph")
    for x, node_count in zip(features, (adjacency.column_count, adjacency.row_count), strict=False):
        is_matrix = isinstance(x, Tensor) and x.layout == torch.strided and x.ndim == 2
        is_valid = is_matrix and x.is_floating_point() and x.shape[0] == node_count
        _require_support(is_valid, "features that are not a dense matrix with a row per node")
    _require_support(not torch.is_autocast_enabled("cpu"), "autocast on the CPU")
    if weights is not None:
        is_scalar = weights.shape in ((edge_count,), (edge_count, 1))
        _require_support(is_scalar, "several weights per edge")
        weights = weights.flatten().to(features[0])
    return _LayerInputs(
        adjacency, features[0], features[1] if len(features) == 2 else None, weights
    )


def _parse_homogeneous_inputs(
    layer: Any, graph: dgl.DGLGraph, feat: Tensor, weights: Tensor | None
) -> _LayerInputs:
    inputs = _parse_inputs(layer, graph, feat, weights)
    _require_support(graph.is_homogeneous and inputs.dst is None, "a block or a bipartite graph")
    # On a GPU, this check would block the host.
    if weights is not None and not is_asynchronous(weights.device):
        _require_support((weights > 0).all(), "edge weights that are not positive")
    return inputs


def _require_support(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedCall(reason)


def _is_active(dropout: nn.Dropout) -> bool:
    return dropout.training and dropout.p > 0


def _drop_attention_inputs(layer: Any, src: Tensor, dst: Tensor | None) -> list[Features]:
    """Return the source and the destination features after feature dropout."""
    must_stay_dense = isinstance(layer.res_fc, Identity)  # which adds them to the output
    features = [
        apply_feature_dropout(x if must_stay_dense else select_layout(x), layer.feat_drop)
        for x in ([src] if dst is None else [src, dst])
    ]
    return [features[0], features[-1]]


def _attend_by_edge(
    layer: Any, adjacency: DglAdjacency, messages: Tensor, scores: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the aggregated messages, and the coefficients in the entry order of `scores`."""
    coefficients = edge_softmax(adjacency.pattern, scores)
    if _is_active(layer.attn_drop):
        # The mask is drawn in the order of the edges, so that a seed gives the mask of DGL's layer.
        mask = layer.attn_drop(torch.ones_like(coefficients))
        coefficients = coefficients * adjacency.to_entry_order(mask)
    if weights is not None:
        coefficients = coefficients * adjacency.to_entry_order(weights)[:, None]
    return adjacency.get_unmerged("sum")(messages, coefficients), coefficients


def _finish_attention(layer: Any, out: Tensor, dst_features: Any, bias: Tensor | None) -> Tensor:
    """Add the residual and `bias` to `out`, split its heads, and apply the activation."""
    if layer.res_fc is not None:
        is_identity = isinstance(layer.res_fc, Identity)
        residual = dst_features if is_identity else apply_linear(layer.res_fc, dst_features)
        out = _add_in_place(out, residual[: len(out)])
    out = _add_in_place(out, bias).view(len(out), layer._num_heads, -1)
    return _apply_functions(out, layer.activation)


def _add_in_place(out: Tensor, *terms: Tensor | None) -> Tensor:
    for term in terms:
        out = out if term is None else out.add_(term)
    return out


def _apply_functions(x: Tensor, *functions: Any) -> Tensor:
    for function in functions:
        x = x if function is None else function(x)
    return x
