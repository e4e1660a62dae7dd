"""A graph with other edges, edge weights or features, which any backbone can run on."""

from dataclasses import dataclass

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from ...devices import move_graph
from ...features.prepared import PreparedGraph
from ...features.space import FeatureSpace
from ...nn.constants import Features
from ...nn.custom_backbones import call_backbone
from ...nn.messages import MessageGraph
from ...sampling import Sampler
from ...sparse.matrix import PoolingMatrix
from ...sparse.product import SparseMatrix, WeightedMatrix


class WeightedMessages(MessageGraph):
    """A view of `graph` with a differentiable weight for each entry. It shares the structure.

    With `renormalize`, degrees are the sums of those weights, and receive a gradient too.
    """

    def __init__(self, graph: MessageGraph, weights: Tensor, renormalize: bool) -> None:
        self.graph, self.matrix = graph, graph.matrix
        self.weights, self.renormalize = weights, renormalize

    def get_normalized(self, normalization: str) -> SparseMatrix:
        def build_matrix() -> SparseMatrix:
            values = self._compute_values(normalization)
            if values.requires_grad:
                return WeightedMatrix(self.matrix.get_normalized("sum"), values)
            return SparseMatrix(self.pattern, values.cpu().numpy())

        return self.get_or_compute(normalization, build_matrix)

    def _compute_values(self, normalization: str) -> Tensor:
        weights = self.weights
        if not self.renormalize:
            values = self.graph.get_normalized(normalization).compute_values(np.float32)
            return weights * torch.from_numpy(values).to(weights)
        receivers, senders = self.pattern.get_coordinates(weights.device)
        in_degrees = weights.new_zeros(self.pattern.row_count).index_add(0, receivers, weights)
        out_degrees = weights.new_zeros(self.pattern.row_count).index_add(0, senders, weights)
        if normalization == "mean":
            return weights / in_degrees[receivers]
        sender_degrees = out_degrees if normalization == "gcn" else in_degrees
        return weights * in_degrees.rsqrt()[receivers] * sender_degrees.rsqrt()[senders]


@dataclass(eq=False, repr=False, kw_only=True)
class AlteredGraph(PreparedGraph):
    """Has other messages or features than `original`, but pools as that does."""

    original: PreparedGraph

    @classmethod
    def from_original(
        cls, original: PreparedGraph, messages: MessageGraph, features: Features | None = None
    ) -> AlteredGraph:
        # The copy keeps what is propagated on these edges from outliving them.
        features = original.get_features().copy_without_cache() if features is None else features
        data, space, device = original.data, original.space, original.device
        return cls(data, space, messages, device, fixed_features=features, original=original)

    def get_matrix(self, sampler: Sampler | None, seed: int) -> PoolingMatrix:
        return self.original.get_matrix(sampler, seed)

    def run_user_backbone(self, backbone: nn.Module, space: FeatureSpace | None) -> Tensor:
        original, x = self.original.get_custom_backbone_inputs(space)
        graph: dgl.DGLGraph = self.get_or_compute(
            "on device", lambda: move_graph(self.messages.to_dgl(original.idtype), self.device)
        ).local_var()
        graph.ndata.update(original.ndata)
        x = self.fixed_features if isinstance(self.fixed_features, Tensor) else x
        if x.device == graph.device:
            graph.ndata["feat"] = x
        weights = self.messages.weights if isinstance(self.messages, WeightedMessages) else None
        return call_backbone(backbone, graph, x, weights)


def build_message_graph(
    graph: PreparedGraph, senders: np.ndarray, receivers: np.ndarray
) -> MessageGraph:
    """Return messages along only these directed edges between the graph's nodes, and self-loops."""
    return MessageGraph(np.stack([senders, receivers]), directed=True, num_nodes=graph.node_count)
