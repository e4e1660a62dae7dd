"""Attribution for networks: the gradient times each value's deviation from the reference."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..cache import Cache
from ..ensemble.members.network import NetworkMember
from ..features.neighbors import Neighbors
from ..features.prepared import PreparedGraph
from ..nn.constants import Constants, Features, transform_features
from ..ops import Pattern
from ..training.network import Network, PoolingRows
from .attribution import DEGREE_SLOT, ExplainedNodes, attribute_member, to_tensor

# Bounds the multiplications of all backward passes. Beyond it, several nodes share a pass.
MAX_BACKWARD_WORK = 1e10
MIN_BACKWARD_PASSES = 4
# A degree's mean logits are estimated from at least about this many nodes.
MIN_DEGREE_GROUP_SIZE = 8
CHUNK_ELEMENTS = 2**22

# A tensor that the gradient is taken at, and the weight that maps the features to it, if any.
type GradientProbe = tuple[Tensor, Tensor | None]


class _ImplicitFeatures(Cache):
    """Features that a built-in backbone accesses only through their product with a weight."""

    def __init__(self, multiply: Callable[[Tensor], Tensor]) -> None:
        self.multiply = multiply

    def __call__(self, weight: Tensor) -> Tensor:
        return self.multiply(weight)


class _DenseConstants(Constants):
    """`Constants` without a sparse form, through which no gradient would flow."""

    def __init__(self, values: Tensor, device: torch.device) -> None:
        super().__init__(values[:, :0], device)
        self.values = values


@attribute_member.register
def _attribute_network(member: NetworkMember, nodes: ExplainedNodes, grad_logits: Tensor) -> Tensor:
    network = member.network.create_copy().to(nodes.graph.device).eval().requires_grad_(False)
    features = _attribute_features(network, nodes, grad_logits)
    slots = nodes.sum_into_slots(features, network.architecture.own_features)
    if nodes.original.space.kind != "structural":
        slots[..., DEGREE_SLOT] += (_compute_degree_effects(network, nodes) * grad_logits).sum(2)
    return slots


def _attribute_features(network: Network, nodes: ExplainedNodes, grad_logits: Tensor) -> Tensor:
    """Return gradient times deviation, with shape (2, node_count, feature_count)."""
    graph, ids = nodes.original, nodes.ids.numpy()
    features, references = nodes.get_features(network.architecture.own_features)
    with torch.enable_grad():
        logits, probes = _compute_probed_logits(network, nodes)
    inputs, width = [tensor for tensor, _ in probes], features.shape[1]
    pass_work = len(graph.messages.pattern.indices) + graph.node_count * network.dim
    pass_work *= sum(tensor.shape[1] for tensor in inputs)
    pass_count = max(MIN_BACKWARD_PASSES, int(MAX_BACKWARD_WORK / pass_work))
    neighborhoods = graph.messages.get_neighbors("both")
    attribution = torch.zeros(2 * len(ids), width)
    for group in _group_disjoint_rows(neighborhoods.select_rows(ids), pass_count):
        # With alternating signs, the contributions of the group's other nodes tend to cancel.
        signs = 1 - 2 * (torch.arange(len(group))[:, None] % 2)
        grad_output = torch.zeros_like(grad_logits)
        grad_output[group] = grad_logits[group] * signs
        gradients = torch.autograd.grad(
            logits, inputs, grad_output.to(logits), retain_graph=True, allow_unused=True
        )
        for rows, columns in _iterate_entries(neighborhoods.select_rows(ids[group]), width):
            total = torch.zeros(len(columns), width)
            for gradient, (_, weight) in zip(gradients, probes, strict=True):
                if gradient is not None:
                    selected = gradient[torch.from_numpy(columns).to(gradient.device)]
                    total += (selected if weight is None else selected @ weight.T).cpu()
            deviations = to_tensor(features[columns]) - references[nodes.node_types.codes[columns]]
            total *= deviations * signs[rows]
            indices = group[rows] + len(ids) * (columns != ids[group[rows]])
            attribution.index_add_(0, torch.from_numpy(indices), total)
    return attribution.unflatten(0, (2, -1))


def _compute_degree_effects(network: Network, nodes: ExplainedNodes) -> Tensor:
    """Return the structure's effect on the logits, with shape (2, node_count, class_count).

    With reference features on all nodes, only the structure varies. The mean over nodes of equal
    degree is the node's own effect, and the remainder is its neighbors'.
    """
    graph, sample = nodes.graph, nodes.background_ids
    references = nodes.get_features(network.architecture.own_features)[1].to(graph.device)
    codes = torch.from_numpy(nodes.node_types.codes).to(graph.device)
    features: Features = _ImplicitFeatures(lambda w: (references @ w).index_select(0, codes))
    if not network.has_built_in_backbone:
        features = references.index_select(0, codes)
    logits = _run_on_features(network, graph, torch.cat([nodes.ids, sample]), features).cpu()
    node_logits, sample_logits = logits.split([len(nodes.ids), len(sample)])
    degrees = Neighbors.from_graph(nodes.original).degrees[:, 0]
    sorted_degrees, order = degrees[sample].sort(stable=True)
    prefix_sums = pad(sample_logits[order].double().cumsum(0), (0, 0, 1, 0))

    def compute_group_means(values: Tensor) -> Tensor:
        starts = torch.searchsorted(sorted_degrees, values)
        ends = torch.searchsorted(sorted_degrees, values, side="right")
        # The group of a rare degree is widened to the adjacent degrees.
        margin = (MIN_DEGREE_GROUP_SIZE - (ends - starts)).clamp(min=0) // 2
        starts, ends = (starts - margin).clamp(min=0), (ends + margin).clamp(max=len(sample))
        return ((prefix_sums[ends] - prefix_sums[starts]) / (ends - starts)[:, None]).float()

    means = compute_group_means(degrees[nodes.ids])
    reference = compute_group_means(sorted_degrees.median()[None])
    return torch.stack([means - reference, node_logits - means])


def _compute_probed_logits(
    network: Network, nodes: ExplainedNodes
) -> tuple[Tensor, list[GradientProbe]]:
    """Return the logits and probes. A built-in backbone's follow its first, narrow product."""
    original = nodes.graph.get_features(network.architecture.own_features)
    probes: list[GradientProbe] = []

    def multiply_and_probe(weight: Tensor) -> Tensor:
        probes.append((transform_features(original, weight).requires_grad_(), weight))
        return probes[-1][0].clone()

    features: Features = _ImplicitFeatures(multiply_and_probe)
    if not network.has_built_in_backbone:
        dense = original if isinstance(original, Tensor) else original.dense
        probes.append((features := dense.detach().requires_grad_(), None))
    return _run_on_features(network, nodes.graph, nodes.ids, features), probes


def _run_on_features(
    network: Network, graph: PreparedGraph, ids: Tensor, features: Features
) -> Tensor:
    """Return the logits of `ids`, with `features` instead of the graph's."""
    rows = network.select_rows(graph, ids)
    original = graph.get_features(network.architecture.own_features)
    if isinstance(features, Tensor) and not isinstance(original, Tensor):
        features = _DenseConstants(features, graph.device)
    batching = None if network.has_built_in_backbone else graph.batching
    graph = replace(graph, fixed_features=features, batching=batching)
    if batching:
        hop_count = network.create_block_encoder(graph).hop_count
        blocks = graph.messages.build_blocks(np.arange(graph.node_count), hop_count)
        rows = PoolingRows(rows.matrix, blocks=blocks)
    return network.compute_logits(network.encode_nodes(graph, rows), rows)


def _group_disjoint_rows(pattern: Pattern, group_count: int) -> list[np.ndarray]:
    """Return at most `group_count` groups of rows, greedily chosen to share few columns."""
    if pattern.row_count <= group_count:
        return list(np.arange(pattern.row_count)[:, None])
    pattern = pattern.compact_columns()[0]
    usage, sizes = np.zeros((pattern.column_count, group_count), np.float32), np.zeros(group_count)
    groups = np.empty(pattern.row_count, np.int64)
    for row, columns in enumerate(np.split(pattern.indices, pattern.indptr[1:-1])):
        groups[row] = group = (usage[columns].sum(0) + sizes / pattern.row_count).argmin()
        usage[columns, group] += 1
        sizes[group] += 1
    return [np.flatnonzero(groups == group) for group in range(group_count)]


def _iterate_entries(pattern: Pattern, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the entries' rows and columns, in chunks of `CHUNK_ELEMENTS` / `width`."""
    step = max(1, CHUNK_ELEMENTS // width)
    rows, columns = pattern.compute_entry_rows().astype(np.int64), pattern.indices.astype(np.int64)
    return ((rows[i : i + step], columns[i : i + step]) for i in range(0, len(columns), step))
