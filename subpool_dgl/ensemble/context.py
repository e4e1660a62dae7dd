"""The inputs of one stage of a fit, and the interface that runs an ensemble on a graph."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from torch import Tensor

from ..data.graph_data import GraphData
from ..features.labels import NO_LABELS
from ..features.prepared import GraphStore, PreparedGraph
from ..features.profiles import Profiles
from ..features.splits import Split
from ..training.config import TrainingConfig
from .ensemble import Ensemble
from .findings import LeakyFeature, SelectionBias
from .schema import Schema


@dataclass(frozen=True)
class FitContext:
    """The graphs, labels and settings of pre-training or fine-tuning.

    Attributes:
        validation: graphs whose validation labels choose the pre-training epoch.
        config, mode: how to train, for an estimator that does not choose that itself.
        ensemble: the one that fine-tuning starts from, or None in pre-training.
        recorded_ids: the target's nodes whose labels `ensemble` was trained on.
        uses_features: False if the model reads only the structure.
        is_fallback: whether this fit is of the fallback ensemble, without the leaky columns.
        excluded_columns, leaky_features, profiles, selection_bias: set by the safeguards.
    """

    sources: Sequence[Split]
    target: Split | None = None
    validation: Sequence[Split] = ()
    config: TrainingConfig = field(default_factory=lambda: TrainingConfig(0, 0))
    mode: str = "none"
    store: GraphStore = field(default_factory=GraphStore)
    ensemble: Ensemble | None = None
    recorded_ids: Tensor = NO_LABELS.ids
    uses_features: bool = True
    is_fallback: bool = False
    excluded_columns: tuple[str, ...] = ()
    leaky_features: tuple[LeakyFeature, ...] = ()
    profiles: Profiles = field(default_factory=dict)
    selection_bias: SelectionBias | None = None

    def get_target(self) -> Split:
        """Return the target, in a stage that must have one."""
        assert self.target is not None
        return self.target

    def map_graphs(self, transform: Callable[[GraphData], GraphData]) -> FitContext:
        """Return a copy with `transform` applied to the graph of every split."""

        def map_split(split: Split) -> Split:
            return replace(split, data=transform(split.data))

        sources, validation = [*map(map_split, self.sources)], [*map(map_split, self.validation)]
        target = self.target and map_split(self.target)
        return replace(self, sources=sources, target=target, validation=validation)

    def use_target_as_source(self) -> FitContext:
        """Return the context for training from scratch on the target, which also validates."""
        target = self.get_target()
        validation = [target] if len(target.validation) else []
        return replace(self, sources=[target], target=None, validation=validation)


class Predictor(Protocol):
    """What safeguards, explanations and queues need of an estimator."""

    seed: int

    @property
    def ensemble(self) -> Ensemble: ...

    def activate(self) -> AbstractContextManager[None]:
        """Return a context with the model's seed and torch's standard defaults."""

    def prepare_graph(self, schema: Schema, data: GraphData, store: GraphStore) -> PreparedGraph:
        """Return `data` after the safeguards, encoded by `schema`, on the model's device."""

    def adapt_graph(self, ensemble: Ensemble, graph: PreparedGraph) -> PreparedGraph:
        """Return the graph after any test-time adaptation to `ensemble`."""

    def run_ensemble(
        self, ensemble: Ensemble, split: Split, store: GraphStore, ids: Tensor | None = None
    ) -> Tensor:
        """Return float64 log-probabilities of shape (node_count, class_count), for `ids` or all."""
