"""Supervised training: what the loss and the validation score read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..features.labels import LabeledNodes
from ..features.prepared import PreparedGraph
from ..nn.trace import Trace
from ..ops import CrossEntropy
from .batches import MiniBatchObjective
from .execution_plan import ForwardPlan, PlannedLoss, TracedLogits, TrainingPlan
from .loop import FullBatchObjective, Objective
from .network import Network, is_observed
from .process_group import SINGLE_PROCESS, ProcessGroup
from .validation import Scorer, Validation

type GraphLabels = tuple[PreparedGraph, LabeledNodes]
# The pooled embeddings of labeled nodes, by their graph and their ids.
type PooledEmbeddings = dict[tuple[PreparedGraph, Tensor], Tensor]
# Maps a graph and node ids to a function that computes their current logits.
type ForwardFactory = Callable[[PreparedGraph, Tensor], Callable[[], Tensor]]
# Maps a graph, node ids and the training mode to their logits' trace, if there is one.
type Tracer = Callable[[PreparedGraph, Tensor, bool], TracedLogits | None]


@dataclass(frozen=True)
class SupervisedTask:
    """The labels that train and those that validate. The loss is the cross-entropy, and both it
    and the score are averaged over their graphs.

    Attributes:
        reduce_logits: shrinks the validation logits on their device to what `scorer` needs.
    """

    training: Sequence[GraphLabels]
    validation: Sequence[GraphLabels]
    scorer: Scorer
    class_weights: Tensor | None = None
    reduce_logits: Callable[[Tensor], Tensor] = lambda logits: logits

    def create_network_objective(
        self, network: Network, group: ProcessGroup = SINGLE_PROCESS
    ) -> Objective:
        """Return the objective that trains all of `network`."""
        if self.training and (batching := self.training[0][0].batching):
            validation = self._create_validation(
                lambda graph, ids: partial(network.run_inference, graph, ids)
            )
            return MiniBatchObjective(
                network, self.training, self.class_weights, validation, batching, group
            )
        if planned := self._plan_objective(network.trace_logits):
            return planned
        encoders = {
            graph: _SharedEncoder(network, graph)
            for graph, nodes in self.training
            if not network.select_rows(graph, nodes.ids).blocks
        }

        def create_forward(graph: PreparedGraph, ids: Tensor) -> Callable[[], Tensor]:
            rows = network.select_rows(graph, ids)
            shared_encoder = None if rows.blocks else encoders.get(graph)
            encode = shared_encoder or partial(network.encode_nodes, graph, rows)
            return lambda: network.compute_logits(encode(), rows)

        return self._create_objective(create_forward)

    def pool_embeddings(self, network: Network) -> PooledEmbeddings:
        """Embed and pool each graph once, for training with all but the head frozen."""
        id_sets: dict[PreparedGraph, list[Tensor]] = {}
        for graph, nodes in (*self.training, *self.validation):
            id_sets.setdefault(graph, []).append(nodes.ids)
        pooled: PooledEmbeddings = {}
        for graph, sets in id_sets.items():
            embeddings = network.run_inference(graph, torch.cat(sets), classify=False)
            chunks = embeddings.to(graph.device).split(list(map(len, sets)))
            pooled.update(zip(((graph, ids) for ids in sets), chunks, strict=True))
        return pooled

    def create_head_objective(self, network: Network, pooled: PooledEmbeddings) -> Objective:
        """Return the objective that trains only the head of `network`."""
        weight, bias = network.head.weight.T, network.head.bias
        is_static = not is_observed(network.head)

        def trace_logits(graph: PreparedGraph, ids: Tensor, training: bool) -> TracedLogits | None:
            return TracedLogits(Trace(pooled[graph, ids], (weight,)), bias) if is_static else None

        return self._plan_objective(trace_logits) or self._create_objective(
            lambda graph, ids: partial(network.apply_head, pooled[graph, ids])
        )

    def _create_objective(self, create_forward: ForwardFactory) -> Objective:
        terms = [
            (create_forward(graph, nodes.ids), self._create_criterion(graph, nodes))
            for graph, nodes in _drop_empty(self.training)
        ]

        def compute_loss(epoch: int) -> Tensor:
            first, *others = (criterion(forward()) for forward, criterion in terms)
            return sum(others, first) / len(terms) if others else first

        return FullBatchObjective(compute_loss, self._create_validation(create_forward))

    def _plan_objective(self, trace_logits: Tracer) -> Objective | None:
        """Return an objective on execution plans, or None if any of the logits cannot have one."""
        training, traces = _drop_empty(self.training), {}
        for is_training, items in ((True, training), (False, _drop_empty(self.validation))):
            for graph, nodes in items:
                logits = trace_logits(graph, nodes.ids, is_training)
                if not (logits and (backend := logits.find_backend(nodes.labels))):
                    return None
                traces[graph, nodes.ids, is_training] = logits, backend
        plans = [
            TrainingPlan(
                *traces[graph, nodes.ids, True],
                self._create_criterion(graph, nodes),
                1 / len(training),
            )
            for graph, nodes in training
        ]
        validation = self._create_validation(
            lambda graph, ids: ForwardPlan(*traces[graph, ids, False])
        )
        return FullBatchObjective(PlannedLoss(plans), validation)

    def _create_validation(self, create_forward: ForwardFactory) -> Validation | None:
        def reduce_output(forward: Callable[[], Tensor]) -> Tensor:
            return self.reduce_logits(forward())

        items = _drop_empty(self.validation)
        forwards: list[Any] = [partial(reduce_output, create_forward(g, n.ids)) for g, n in items]
        return Validation(forwards, [n.labels for _, n in items], self.scorer) if items else None

    def _create_criterion(self, graph: PreparedGraph, nodes: LabeledNodes) -> CrossEntropy:
        return CrossEntropy(nodes.labels.to(graph.device), self.class_weights)


def _drop_empty(items: Sequence[GraphLabels]) -> list[GraphLabels]:
    return [(graph, nodes) for graph, nodes in items if len(nodes)]


class _SharedEncoder:
    """Validation after one epoch and training in the next see the same weights, so where the mode
    makes no difference, one forward pass serves both."""

    def __init__(self, network: Network, graph: PreparedGraph) -> None:
        self.network, self.graph = network, graph
        self.embeddings: Tensor | None = None

    def __call__(self) -> Tensor:
        if self.network.training and self.embeddings is not None:
            embeddings, self.embeddings = self.embeddings, None
            return embeddings
        if self.network.training or not self.network.ignores_mode:
            return self.network.encode_nodes(self.graph)
        with torch.enable_grad():
            self.embeddings = self.network.encode_nodes(self.graph)
        return self.embeddings
