"""GTrans (Jin et al., 2023)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ..data.fingerprint import compute_digest
from ..ensemble.ensemble import Ensemble
from ..errors import check_number
from ..estimators.classifier import get_network
from ..features.prepared import PreparedGraph
from ..nn.constants import Features
from ..nn.messages import MessageGraph
from ..ops import AdamW, matmul
from ..seeding import seed_generators
from ..training.network import Network
from .parts.altered import AlteredGraph, WeightedMessages, build_message_graph
from .parts.baseline import Baseline, supports_edge_weights

# Feature steps per round, the edge dropout of the positive view, and the edge sets that are tried.
FEATURE_STEPS, EDGE_DROP_RATE, FINAL_DRAWS = 4, 0.05, 5


@dataclass(eq=False, kw_only=True)
class GTrans(Baseline):
    """Trains as ERM does, and adapts each graph to the frozen encoder at test time.

    The features get a learned offset. If the backbone takes edge weights, some edges are deleted.

    Args:
        rounds: each is four steps on the offset, and one on the edges.
        feature_lr, edge_lr: of those steps.
        budget: the fraction of the edges that may be deleted.
    """

    kind: ClassVar[str] = "gtrans"
    edits_edges: ClassVar[bool] = True

    rounds: int = 1
    feature_lr: float = 1e-4
    edge_lr: float = 0.1
    budget: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("budget", self.budget, 0, 1)

    def adapt_graph(self, ensemble: Ensemble, graph: PreparedGraph) -> PreparedGraph:
        network = get_network(ensemble).create_copy().to(graph.device).eval().requires_grad_(False)
        # Fine-tuning the classifier leaves the encoder, and so the adapted graph, as it was.
        options = [getattr(self, name) for name in (*self.get_options(), "seed", "device")]
        key = compute_digest(repr(options), *network.backbone.state_dict().values())

        def run_adaptation() -> tuple[MessageGraph, Tensor]:
            with seed_generators(self.seed, graph.device), torch.enable_grad():
                return GraphAdaptation(network, graph, self).optimize_graph()

        if not graph.node_count:
            return graph
        messages, features = graph.job_cache.get_or_compute(key, run_adaptation)
        return AlteredGraph.from_original(graph, messages, features)


class GraphAdaptation:
    """Optimizes one graph's features, and a deletion score for each undirected edge."""

    def __init__(self, network: Network, graph: PreparedGraph, settings: GTrans) -> None:
        self.network, self.graph, self.settings = network, graph, settings
        # Adam moves the features just as it would move an offset on them.
        self.features = graph.get_features().dense.clone()
        self.receivers, self.senders = graph.messages.pattern.get_coordinates(graph.device)
        low, high = self.receivers.minimum(self.senders), self.receivers.maximum(self.senders)
        # Both directions of an edge share a score. All loops get the first, which stays 0.
        keys = torch.where(low == high, -1, low * graph.node_count + high)
        distinct, self.edge_of_entry = keys.unique(return_inverse=True)
        self.scores = self.features.new_zeros(len(distinct) - 1)
        is_weighted = any(map(supports_edge_weights, (settings.backbone, network.backbone)))
        self.budget = int(settings.budget * len(self.scores)) if is_weighted else 0

    def optimize_graph(self) -> tuple[MessageGraph, Tensor]:
        """Return the adapted edges and features."""
        feature_optimizer = AdamW([self.features], self.settings.feature_lr, 0, 0)
        edge_optimizer = AdamW([self.scores], self.settings.edge_lr, 0, 0)
        for _ in range(self.settings.rounds):
            for _ in range(FEATURE_STEPS):
                self._take_step(self.features, feature_optimizer)
            if self.budget:
                self._take_step(self.scores, edge_optimizer)
                self.scores.copy_(project_onto_budget(self.scores, self.budget))
        if not self.budget:
            return self.graph.messages, self.features
        top_indices = self.scores.topk(self.budget).indices
        highest = torch.zeros_like(self.scores).index_fill(0, top_indices, 1)
        draws = [highest * (self.scores > 0)]
        draws += [self.scores.bernoulli() for _ in range(FINAL_DRAWS - 1)]
        feasible = (draw for draw in draws if draw.sum() <= self.budget)
        deleted = min(feasible, key=lambda draw: self.compute_contrastive_loss(draw).item())
        return self._select_edges(self._compute_entry_weights(deleted) > 0), self.features

    def compute_contrastive_loss(self, scores: Tensor) -> Tensor:
        """Return a loss that is low if embeddings survive edge dropout, but not shuffling."""
        weights = self._compute_entry_weights(scores)
        keep_mask = (torch.rand_like(weights) >= EDGE_DROP_RATE) | (self.edge_of_entry == 0)
        order = torch.randperm(self.graph.node_count, device=weights.device)
        features, shuffled = self._get_feature_views(order)

        def encode_graph(messages: MessageGraph, weights: Tensor, features: Features) -> Tensor:
            if self.budget:
                messages = WeightedMessages(messages, weights, renormalize=True)
            graph = AlteredGraph.from_original(self.graph, messages, features)
            return self.network.encode_nodes(graph)

        anchor = encode_graph(self.graph.messages, weights, features)
        positive = encode_graph(self._select_edges(keep_mask), weights[keep_mask], features)
        negative = encode_graph(self.graph.messages, weights, shuffled)
        return (cosine_similarity(anchor, negative) - cosine_similarity(anchor, positive)).mean()

    def _get_feature_views(self, order: Tensor) -> tuple[Features, Features]:
        """Return the features, and the same with their rows in `order`."""
        if not self.network.has_built_in_backbone:
            return self.features, self.features.index_select(0, order)
        # Our backbones begin with a product, which all three passes can share.
        products: dict[int, Tensor] = {}

        def multiply_features(weight: Tensor) -> Tensor:
            if weight.data_ptr() not in products:
                products[weight.data_ptr()] = matmul(self.features, weight)
            return products[weight.data_ptr()]

        return multiply_features, lambda weight: multiply_features(weight).index_select(0, order)

    def _take_step(self, parameter: Tensor, optimizer: AdamW) -> None:
        parameter.requires_grad_()
        self.compute_contrastive_loss(self.scores).backward()
        optimizer.step()
        parameter.requires_grad_(False)

    def _compute_entry_weights(self, scores: Tensor) -> Tensor:
        return 1 - torch.cat([scores.new_zeros(1), scores]).index_select(0, self.edge_of_entry)

    def _select_edges(self, entries: Tensor) -> MessageGraph:
        endpoints = [nodes[entries].cpu().numpy() for nodes in (self.senders, self.receivers)]
        return build_message_graph(self.graph, *endpoints)


def project_onto_budget(scores: Tensor, budget: int) -> Tensor:
    """Return the nearest scores in [0, 1] that sum to at most `budget`, by bisection on a shift."""
    low, high = 0.0, max(0.0, scores.max().item())
    for _ in range(40):
        middle = (low + high) / 2
        is_over_budget = (scores - middle).clamp(0, 1).sum() > budget
        low, high = (middle, high) if is_over_budget else (low, middle)
    return (scores - high).clamp(0, 1)
