"""StruRW (Liu et al., 2023), on plain cross-entropy and with predicted target labels."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..errors import check_number
from ..features.prepared import PreparedGraph
from .parts.altered import AlteredGraph, WeightedMessages
from .parts.baseline import WEIGHTED_BACKBONES, Baseline
from .parts.pretraining import Loss, Pretraining, Source


@dataclass(eq=False, kw_only=True)
class StruRW(Baseline):
    """Weighs the source's edges so that its classes connect as often as the target's do.

    Args:
        strength: from 0, which changes no edge, to 1.
        start: the fraction of the epochs that pass before the first reweighting.
        every: the epochs between two reweightings.
    """

    kind: ClassVar[str] = "strurw"
    edits_edges: ClassVar[bool] = True
    reads_target: ClassVar[bool] = True
    backbones: ClassVar[tuple[str, ...]] = WEIGHTED_BACKBONES

    strength: float = 0.5
    start: float = 0.5
    every: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("strength", self.strength, 0, 1)
        check_number("start", self.start, 0, 1)

    def make_loss(self, run: Pretraining) -> Loss:
        graphs = [source.graph for source in run.sources]
        first_epoch = int(self.start * run.epochs)

        def predict_classes(graph: PreparedGraph) -> Tensor:
            return run.logits(graph, run.network.encode_nodes(graph)).argmax(1)

        def reweight_edges(source: Source, target_rates: Tensor) -> AlteredGraph:
            graph, known = source.graph, (source.ids.to(run.device),)
            classes = predict_classes(graph).index_put(known, source.labels)
            weights = 1 + self.strength * (compute_edge_ratios(graph, classes, target_rates) - 1)
            messages = WeightedMessages(graph.messages, weights, renormalize=False)
            return AlteredGraph.from_original(graph, messages)

        def compute_loss(epoch: int) -> Tensor:
            if epoch >= first_epoch and (epoch - first_epoch) % self.every == 0:
                run.network.eval()
                with torch.no_grad():
                    classes = predict_classes(run.target)
                    target_rates = compute_connection_rates(run.target, classes, run.classes)
                    graphs[:] = [reweight_edges(source, target_rates) for source in run.sources]
                run.network.train()
            return run.risk([run.network.encode_nodes(graph) for graph in graphs])

        return compute_loss


def compute_connection_rates(graph: PreparedGraph, classes: Tensor, class_count: int) -> Tensor:
    """Return for classes (i, j) the edges from j into i, divided by the pairs of such nodes."""
    receivers, senders = graph.messages.pattern.get_coordinates(classes.device)
    pairs = (classes[receivers] * class_count + classes[senders])[receivers != senders]
    sizes = classes.bincount(minlength=class_count)
    edge_counts = pairs.bincount(minlength=class_count**2).view(class_count, class_count)
    return edge_counts / sizes.outer(sizes)


def compute_edge_ratios(graph: PreparedGraph, classes: Tensor, target_rates: Tensor) -> Tensor:
    """Return each edge's target rate over the graph's rate for its two classes. Loops get 1."""
    rates = compute_connection_rates(graph, classes, len(target_rates))
    ratios = (target_rates / rates).nan_to_num(1, 1)
    receivers, senders = graph.messages.pattern.get_coordinates(classes.device)
    return ratios[classes[receivers], classes[senders]].masked_fill(receivers == senders, 1)
