"""Label propagation from a graph's other nodes. A node's own label never reaches its logits."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from ...features.labels import LabeledNodes
from ...features.neighbors import Neighbors, select_rows
from ...features.prepared import PreparedGraph
from ..stage import FittedCandidate
from ..training_data import center_logits, encode_one_hot, scatter_one_hot
from .base import StoredFields
from .factory import MemberContext, MemberFactory, Role
from .projected import ProjectedMember, compute_in_chunks

# By PageRank step count: the teleport probability, and the constant added before the logarithm.
PPR_PARAMETERS = frozendict({10: (0.1, 0.3), 30: (0.02, 0.1)})
# PageRank runs once per fold, without that fold's labels.
PPR_FOLD_COUNT = 5
# PageRank is skipped above this number of edges and self-loops, times classes.
MAX_PPR_WORK = 2_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelPropagation(ProjectedMember):
    """Counts labels one or two hops away, or propagates them by personalized PageRank.

    Its logits are 0 in a graph without labels. `scale` is negative under heterophily.
    """

    kind: ClassVar[str] = "known labels"
    stored_fields: ClassVar[StoredFields] = frozendict(
        hops="hop_count", classes="class_count", scale="scale"
    )
    reads_labels: ClassVar[bool] = True

    hop_count: int
    class_count: int
    scale: float = 1.0

    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        known = known[known.labels < self.class_count]
        if not len(known):
            return torch.zeros(graph.node_count if ids is None else len(ids), self.class_count)
        if self.hop_count not in PPR_PARAMETERS:
            return self._count_labels(graph, known, ids).mul_(self.scale)
        # An ensemble and its target-only control pass the same labels, so one result is cached.
        cache_key = LabelPropagation, self.hop_count, self.class_count
        last_result = graph.job_cache.get_or_compute(cache_key, dict[bytes, Tensor])
        key = torch.cat([known.ids, known.labels]).numpy().tobytes()
        if key not in last_result:
            last_result.clear()
            last_result[key] = self._propagate_labels(graph, known)
        return self.scale * select_rows(last_result[key], ids)

    def _count_labels(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        """Return each class's standardized excess at `hop_count` over its global frequency."""
        neighbors = Neighbors.from_graph(graph)
        one_hot_labels = scatter_one_hot(known, graph.node_count, self.class_count)
        class_totals = known.labels.bincount(minlength=self.class_count)
        if self.hop_count == 2:
            # Multiples of a power of two add without rounding, so that the paths that return to a
            # node can be subtracted exactly.
            weights = (2**20 / neighbors.degrees.double().clamp(min=1)).round() / 2**20
            first_hop = neighbors.compute_sum(one_hot_labels).double()
            return_weights = neighbors.compute_sum(weights)

        def compute_rows(rows: Tensor) -> Tensor:
            self_labels = one_hot_labels[rows]
            if self.hop_count == 1:
                counts = neighbors.compute_sum(one_hot_labels, rows)
            else:
                counts = neighbors.compute_sum(first_hop, rows, weights)
                counts = (counts - self_labels * return_weights[rows]).float()
            other_totals, total = class_totals - self_labels, counts.sum(1, keepdim=True)
            expected = total * other_totals / other_totals.sum(1, keepdim=True).clamp(min=1)
            return (counts - expected) / (total + 1).sqrt()

        return compute_in_chunks(compute_rows, graph, ids)

    def _propagate_labels(self, graph: PreparedGraph, known: LabeledNodes) -> Tensor:
        """Return the centered log of each class's balanced PageRank mass at every node.

        A labeled node reads the run without its own fold, and any other node the mean of all runs.
        """
        folds = (known.ids * 2_654_435_761 >> 16) % PPR_FOLD_COUNT
        seeds = torch.zeros(graph.node_count, PPR_FOLD_COUNT, self.class_count)
        seeds[known.ids, :, known.labels] = 1
        seeds[known.ids, folds] = 0
        counts = seeds.sum(0) + 1
        seeds *= counts.sum(1, keepdim=True) / counts * graph.node_count / len(known)
        restart, smoothing = PPR_PARAMETERS[self.hop_count]
        neighbors = Neighbors.from_graph(graph)
        runs = neighbors.propagate_ppr(seeds.flatten(1), restart, self.hop_count).view_as(seeds)
        mass = runs.mean(1)
        mass[known.ids] = runs[known.ids, folds]
        return center_logits((mass + smoothing).log())


@dataclass(frozen=True)
class PropagationFactory:
    """Fits one `LabelPropagation`, in a stage with one graph."""

    name: str
    design: str
    hop_count: int
    role: Role = Role.PROPAGATION

    def is_applicable(self, context: MemberContext) -> bool:
        entry_count = len(context.data.training.graphs[0].messages.pattern.indices)
        is_affordable = entry_count * context.data.class_count <= MAX_PPR_WORK
        return is_affordable or self.hop_count not in PPR_PARAMETERS

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        ((graph, split),), samples = context.stage.splits, context.data.all_samples
        member = LabelPropagation(
            design=self.design,
            origin=context.origin,
            projector=context.projector,
            hop_count=self.hop_count,
            class_count=context.data.class_count,
        )
        logits = member.compute_logits(graph, split.known_labels, samples.ids)
        if self.hop_count not in PPR_PARAMETERS:
            one_hot_labels = encode_one_hot(samples.labels, member.class_count)
            covariance = ((logits - logits.mean(0)) * one_hot_labels).sum()
            scale = (1 if covariance >= 0 else -1) / (logits.square().mean().sqrt().item() + 0.05)
            member, logits = replace(member, scale=scale), scale * logits
        return context.stage.evaluate_members((member, logits))


PROPAGATION_FACTORIES: tuple[MemberFactory, ...] = (
    PropagationFactory("labels_one_hop", "known labels of neighbours", 1),
    PropagationFactory("labels_two_hops", "known labels two hops away", 2),
    PropagationFactory("labels_ppr_short", "known labels nearby", 10),
    PropagationFactory("labels_ppr_long", "known labels far and wide", 30),
)
