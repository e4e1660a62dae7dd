"""XGB-Graph (Tang et al., 2023): XGBoost on each node's columns and their neighbor means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from ..data.types import GraphLike, Graphs
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..ensemble.members.xgboost_trees import XGBoostTrees, validate_xgboost_installed
from ..ensemble.schema import Schema
from ..ensemble.training_data import LabeledSamples
from ..errors import InputError
from ..estimators.estimator import Estimator
from ..estimators.pipeline import fit_joint_ensemble, pretrain_ensemble
from ..features.classes import compute_class_weights
from ..sampling import MAX_SEED


@dataclass(eq=False, kw_only=True)
class XGBGraph(Estimator):
    """Trains once, on the labels of the sources and the target together."""

    kind: ClassVar[str] = "xgbgraph"

    def fit(self, sources: Graphs, target: GraphLike | None = None) -> Self:
        """Train from scratch on the sources' labels, and on those that the target has."""
        splits = self._create_splits(sources)
        target_split = None if target is None else self._create_splits([target])[0]
        self._ensemble = self.fit_ensemble(FitContext(splits, target_split))
        return self

    def fit_ensemble(self, context: FitContext) -> Ensemble:
        return (fit_joint_ensemble if context.target else pretrain_ensemble)(self, context)

    def create_controls(self, context: FitContext) -> Iterator[Estimator]:
        if context.target and len(context.target.fit_labels.labels.unique()) > 1:
            scratch = replace(context, sources=[context.target], target=None)
            for seed in (self.seed, (self.seed + 1) % MAX_SEED):
                yield replace(self, seed=seed).fit_clone(scratch)

    def fit_members(self, context: FitContext, schema: Schema) -> Ensemble:
        validate_xgboost_installed()
        labels = [schema.remap_split(split).fit_labels for split in context.sources]
        if not any(map(len, labels)):
            raise InputError(f"{context.sources[0].data.name} has no labels to train on")
        graphs = [self.prepare_graph(schema, s.data, context.store) for s in context.sources]
        samples = LabeledSamples.from_parts([*zip(graphs, labels, strict=True)])
        weights = compute_class_weights(self.class_weight, schema.classes, samples.labels)
        member = XGBoostTrees.fit(samples, len(schema.classes), weights, self.seed)
        return Ensemble(schema, (member,))

    def finetune_members(
        self, ensemble: Ensemble, context: FitContext, schema: Schema
    ) -> tuple[Ensemble, None]:
        if context.mode != "none":
            raise InputError("XGB-Graph cannot be fine-tuned: train it on both graphs together")
        return ensemble, None
