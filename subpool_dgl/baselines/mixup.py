"""Mixup for node classification (Wang et al., 2021)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..errors import InputError, check_number
from ..features.prepared import PreparedGraph
from ..nn.constants import Features, transform_features
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, Source


@dataclass(eq=False, kw_only=True)
class Mixup(Baseline):
    """Trains on interpolations of two nodes. Each layer runs the mix through both nodes' unmixed
    neighborhoods, so the backbone must have a separable self term.

    Args:
        alpha: each epoch's mixing ratio is drawn from Beta(alpha, alpha).
    """

    kind: ClassVar[str] = "mixup"
    backbones: ClassVar[tuple[str, ...]] = ("gcn", "sage")

    alpha: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha, 1e-3)
        if self.sampler is not None:
            raise InputError(
                "Mixup's blended nodes have no subgraph to pool: leave out the sampler"
            )

    def make_loss(self, run: Pretraining) -> Loss:
        distribution = torch.distributions.Beta(self.alpha, self.alpha)

        def compute_risk(source: Source, ratio: float) -> Tensor:
            partners = torch.randperm(len(source.ids), device=run.device)
            ids = source.ids.to(run.device)
            backbone = run.network.backbone
            embeddings = compute_mixed_embeddings(backbone, source.graph, ids, partners, ratio)
            logits = run.network.apply_head(embeddings)
            class_weights = source.criterion.class_weights
            partner_loss = cross_entropy(logits, source.labels[partners], class_weights)
            return ratio * source.criterion(logits) + (1 - ratio) * partner_loss

        def compute_loss(epoch: int) -> Tensor:
            ratio = distribution.sample().item()
            return torch.stack([compute_risk(source, ratio) for source in run.sources]).mean()

        return compute_loss


def compute_mixed_embeddings(
    backbone: Any, graph: PreparedGraph, ids: Tensor, partners: Tensor, ratio: float
) -> Tensor:
    """Return the embedding of `ratio` of each node `ids[i]` and the rest of `ids[partners[i]]`."""
    clean: Features = graph.get_features()
    mixed = None
    for depth, layer in enumerate(backbone.layers):
        is_gcn = hasattr(layer, "weight")
        weight = layer.weight if is_gcn else layer.fc_self.weight.T
        projected = transform_features(clean, weight)
        if is_gcn:
            matrix, bias = graph.messages.get_normalized("gcn"), layer.bias
            aggregated, self_weights = matrix(projected), _get_loop_weights(graph)[ids, None]
        else:
            matrix = graph.messages.get_normalized("mean")
            neighbor_mean = transform_features(clean, layer.fc_neigh.weight.T, matrix)
            aggregated, bias = projected + neighbor_mean, layer.fc_self.bias
            self_weights = aggregated.new_ones(len(ids), 1)
        self_terms = projected.index_select(0, ids)
        neighbor_terms = aggregated.index_select(0, ids) - self_weights * self_terms
        # The first layer is linear in the features, so they are blended after it.
        if mixed is None:
            center = torch.lerp(self_terms.index_select(0, partners), self_terms, ratio)
        else:
            center = transform_features(mixed, weight)
        first = backbone.apply_activation(self_weights * center, bias, neighbor_terms, not is_gcn)
        terms = self_weights[partners] * center, bias, neighbor_terms.index_select(0, partners)
        second = backbone.apply_activation(*terms, not is_gcn)
        mixed = torch.lerp(second, first, ratio)
        if depth + 1 < len(backbone.layers):
            clean = backbone.apply_activation(aggregated, bias, normalize=not is_gcn)
    assert mixed is not None
    return mixed


def _get_loop_weights(graph: PreparedGraph) -> Tensor:
    def compute_weights() -> Tensor:
        pattern = graph.messages.pattern
        weights = graph.messages.get_normalized("gcn").compute_values()
        is_loop = pattern.compute_entry_rows() == pattern.indices
        return torch.from_numpy(weights[is_loop]).float().to(graph.device)

    return graph.get_or_compute("loop weights", compute_weights)
