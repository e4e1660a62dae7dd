"""AutoTransfer: aggregates features once, fits many cheap members, and stacks them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Self

from torch import nn

from ..data.types import GraphLike, Graphs
from ..ensemble.candidates import SOURCE_ONLY, Candidate
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble, FitSummary
from ..ensemble.held_out import HeldOutPredictions
from ..ensemble.members.factory import NetworkOptions
from ..ensemble.schema import Schema
from ..ensemble.source_stage import fit_source_ensemble
from ..ensemble.stage import Stage
from ..ensemble.target_stage import fit_target_ensemble
from ..errors import InputError, check_choice, check_count
from ..features.prepared import Batching
from ..features.splits import Split
from ..nn.pooling import MODES
from ..sampling import KHop, RandomWalk
from ..settings import Settings
from ..training.config import MAX_EPOCHS
from ..training.network import Architecture, BackboneLike
from .estimator import Estimator, to_ordered_graphs
from .pipeline import finetune_ensemble

# SP's rows are capped, so that hubs in a later graph cannot exhaust the memory.
MAX_NEIGHBORS = 256
# In batches, a network is validated this often, so that a poor one stops early.
STEPS_PER_EPOCH = 16
# More walks per node do not improve the walk means.
MAX_AGGREGATE_WALKS = 20


@dataclass(eq=False)
class AutoTransfer(Estimator):
    """Stacks transferred and from-scratch models of pooled features, by their held-out loss.

    Args:
        backbone: as for `SubgraphClassifier`. Any but the default is always tried.
        khop, random_walk, pooling: of the networks with SP and SP++.
        epochs: the most that any one network trains for.

    docs/api.md has the keywords that all estimators share.
    """

    kind: ClassVar[str] = "auto"

    backbone: BackboneLike = Settings.backbone
    _: KW_ONLY
    khop: KHop = KHop(max_neighbors=MAX_NEIGHBORS)  # noqa: RUF009
    random_walk: RandomWalk = RandomWalk()  # noqa: RUF009
    pooling: str | nn.Module = Settings.pooling
    epochs: int = Settings.epochs

    def __post_init__(self) -> None:
        super().__post_init__()
        self._create_architecture()  # validates the parameters
        check_choice("pooling", self.pooling, MODES)
        if type(self.khop) is not KHop or type(self.random_walk) is not RandomWalk:
            raise InputError("khop must be a KHop, and random_walk a RandomWalk")
        check_count("epochs", self.epochs, 0, MAX_EPOCHS)

    @property
    def batching(self) -> Batching | None:
        batching = super().batching
        return batching and replace(batching, max_steps=STEPS_PER_EPOCH)

    def fit(self, sources: Graphs, target: GraphLike) -> Self:
        """Learn from one source or several, and from whatever labels the target has."""
        splits, (target_split,) = self._create_splits(sources), self._create_splits([target])
        context = FitContext(splits, target_split, mode="full")
        self._ensemble = finetune_ensemble(self, self.fit_ensemble(context), context)
        return self

    def pretrain(self, sources: Graphs, target: GraphLike | None = None) -> Self:
        """The first half of `fit`. `target` is only validated against the model."""
        target_split = None if target is None else Split(to_ordered_graphs([target])[0])
        self._ensemble = self.fit_ensemble(FitContext(self._create_splits(sources), target_split))
        return self

    def finetune(self, target: GraphLike) -> Self:
        """The second half of `fit`. On a later graph, the current members act as the source."""
        context = FitContext((), self._create_splits([target])[0], mode="full")
        self._ensemble = finetune_ensemble(self, self.ensemble, context)
        return self

    def create_controls(self, context: FitContext) -> Iterator[Estimator]:
        target_only = self.ensemble.summary.target_only
        if target_only is None:
            finetuned = finetune_ensemble(self, self.ensemble, replace(context, mode="full"))
            target_only = finetuned.summary.target_only
        if target_only is not None:
            yield self.clone_with_ensemble(target_only)

    def fit_members(self, context: FitContext, schema: Schema) -> Ensemble:
        if context.target is not None:
            self.prepare_graph(schema, context.target.data, context.store)  # validates it
        if not any(len(source.fit_labels) for source in context.sources):
            raise InputError(f"{context.sources[0].data.name} has no labels to train on")
        stage = self._create_stage(schema, context.sources, context)
        return fit_source_ensemble(stage, self._create_walks(), self._create_network_options())

    def finetune_members(
        self, ensemble: Ensemble, context: FitContext, schema: Schema
    ) -> tuple[Ensemble, HeldOutPredictions | None]:
        target = context.get_target()
        class_count = len(target.non_test_labels.labels.unique())
        if class_count >= 2:
            stage = self._create_stage(schema, [target], context)
            networks = self._create_network_options()
            return fit_target_ensemble(stage, ensemble, self._create_walks(), networks)
        if class_count == 1:
            # They would favor whichever member predicts that class for every node.
            message = "has labels of one class only, so they were not used"
            warnings.warn(f"{target.data.name} {message}", stacklevel=1)
        self.prepare_graph(schema, target.data, context.store)  # validates it
        # A loaded ensemble has no summary, so its members are listed.
        candidates = ensemble.summary.candidates or [
            Candidate(member.title, member.origin or SOURCE_ONLY, weight=w / sum(ensemble.weights))
            for member, w in zip(ensemble.members, ensemble.weights, strict=True)
        ]
        return replace(ensemble, summary=FitSummary(ensemble.summary.histories, candidates)), None

    def _create_stage(self, schema: Schema, splits: Sequence[Split], context: FitContext) -> Stage:
        pairs = [(self.prepare_graph(schema, split.data, context.store), split) for split in splits]
        group = self.create_trainer().group
        return Stage(schema, pairs, self.class_weight, self.seed, group, context.recorded_ids)

    def _create_architecture(self) -> Architecture:
        return Architecture(
            self.backbone, self.random_walk, self.pooling, self.hidden, self.layers, 0.0, self.seed
        )

    def _create_network_options(self) -> NetworkOptions:
        is_requested, trainer = self.backbone != Settings.backbone, self.create_trainer()
        architecture = self._create_architecture()
        return NetworkOptions(architecture, self.khop, self.epochs, trainer, is_requested)

    def _create_walks(self) -> RandomWalk:
        """Return the sampler of the aggregates' walk means."""
        sampler = self.random_walk
        seed = self.seed if sampler.seed is None else sampler.seed
        count = min(sampler.walks, MAX_AGGREGATE_WALKS)
        return replace(sampler, walks=count, symmetric=False, seed=seed)
