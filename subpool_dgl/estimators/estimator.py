"""The public methods that all estimators share: predicting, scoring, explaining and saving."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor
lazy import pandas as pd

from ..data.graph_data import GraphData, as_graph_data
from ..data.ordering import sort_by_id
from ..data.types import GraphLike, Graphs
from ..devices import standard_defaults
from ..ensemble.candidates import Candidate
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..errors import InputError, emit_note
from ..features.classes import ClassName, to_class_array, validate_class_overlap
from ..features.prepared import GraphStore
from ..features.splits import Split, restore_node_order
from ..files import PathLike
from ..review.tables import build_predictions_table
from ..safeguards.leakage import select_ensemble
from ..serialization.model_file import write_model
from ..training.loop import History
from ..training.metrics import Metric
from .base import BaseEstimator
from .pipeline import pretrain_ensemble
lazy from ..review.queue import build_queue_table
lazy from ..review.reasons_table import build_reasons_table

UNKNOWN_HISTORY = "a model file of format 1 or 2 does not record which labels it trained on"


@dataclass(eq=False, kw_only=True, repr=False)
class Estimator(BaseEstimator):
    """Takes a `GraphData`, or a DGL, PyG or NetworkX graph, and returns CPU tensors, with a row
    for each node in the graph's order.

    `ModelSettings` declares the keywords that all models share, and docs/api.md explains them.
    """

    @property
    def classes_(self) -> np.ndarray:
        """The class names, or numbers where the graphs had no names."""
        return to_class_array(self.ensemble.schema.classes)

    @property
    def history_(self) -> dict[str, History]:
        """Each training's learning curves, by name."""
        return self.ensemble.summary.histories if self.is_fitted else {}

    @property
    def candidates_(self) -> list[Candidate]:
        """The models that were tried, each with its held-out score and its weight."""
        return self.ensemble.summary.candidates if self.is_fitted else []

    @property
    def scratch_(self) -> Self | None:
        """The same procedure's model without the source, if the fit produced one."""
        target_only = self.ensemble.summary.target_only if self.is_fitted else None
        if target_only is None:
            return None
        # The same object is returned until the next fit, so that changes to it last.
        if self._scratch is None or self._scratch[0] is not target_only:
            self._scratch = target_only, self.clone_with_ensemble(target_only)
        return self._scratch[1]

    @property
    def metric_(self) -> str:
        """The metric that `score` gives."""
        return self.ensemble.schema.metric.name

    @standard_defaults()
    def predict_log_proba(self, graph: GraphLike) -> Tensor:
        """Return the logarithm of `predict_proba`."""
        data = as_graph_data(graph)
        split = self.create_inference_split(sort_by_id(data))
        return restore_node_order(data, self.run_ensemble(self.ensemble, split, GraphStore()))

    def predict_proba(self, graph: GraphLike) -> Tensor:
        """Return each node's probability of each of `classes_`, in float64: float32 ties at 1."""
        return self.predict_log_proba(graph).exp()

    def predict(self, graph: GraphLike) -> Tensor:
        """Return each node's most probable class, as an index into `classes_`."""
        return self.predict_log_proba(graph).argmax(1)

    @standard_defaults()
    def predictions(self, graph: GraphLike) -> pd.DataFrame:
        """Return a table indexed by id, with each node's predicted class and all probabilities.

        Where the graph has labels, it has those too, and `held_out`, which is False where the model
        may have trained on the node's label.
        """
        data = as_graph_data(graph)
        return build_predictions_table(self.ensemble, data, self.predict_log_proba(data))

    @standard_defaults()
    def queue(
        self,
        graph: GraphLike,
        of_class: ClassName | None = None,
        *,
        top: int | None = None,
        precision: float | None = None,
        audit: int = 0,
    ) -> pd.DataFrame:
        """Return the unlabeled nodes, best first, with `id`, `probability`, `reasons` and
        `neighbours`. The table's `attrs["expected_hits"]` says how many of them will be right.

        Args:
            of_class: the class to look for. By default, the rare one of two.
            top: at most this many.
            precision: as many as held-out labels show to be this precise. If they show that of
                none, the error gives the best that they can.
            audit: this many more, drawn at random and marked in a column `audit`.
        """
        split = self.create_inference_split(sort_by_id(as_graph_data(graph)))
        return build_queue_table(self, split, of_class, top, precision, audit)

    @standard_defaults()
    def explain(
        self, graph: GraphLike, ids: Any, of_class: ClassName | None = None, top: int = 5
    ) -> pd.DataFrame:
        """Return a row for each node of `ids` and each reason for its score, the strongest first.

        Args:
            ids: one node's id or several, as in your tables. Without tables, positions. With
                several kinds of node, pairs of kind and id, and the table has `node_kind` too.
            of_class: by default the positive one of two classes, or else each node's likeliest.
            top: reasons for each node. If fewer speak for the class, the strongest against follow.

        Returns:
            `id`, `class`, the `reason` as a sentence, its `contribution` to the log-odds of the
            class beyond that of a typical value, its `kind`, the `column` that it is about, if any,
            and the ids of the `neighbours` that bear most of it. docs/reasons.md has the limits.
        """
        split = self.create_inference_split(sort_by_id(as_graph_data(graph)))
        return build_reasons_table(self, split, ids, of_class, top)

    @standard_defaults()
    def embed(self, graph: GraphLike, store: GraphStore | None = None) -> Tensor:
        """Return each node's pooled embedding, from the member with the largest weight."""
        data = as_graph_data(graph)
        ensemble = select_ensemble(self.ensemble, data)
        member = ensemble.members[int(np.argmax(ensemble.weights))]
        with self.activate():
            inputs = self.prepare_inputs(sort_by_id(data), store or GraphStore(), ensemble)
            return restore_node_order(data, member.compute_embeddings(inputs))

    @standard_defaults()
    def score(self, graph: GraphLike, metric: str | None = None) -> float:
        """Return the score on `test_mask`, from 0 to 1, in `metric` or else `metric_`.

        Nodes whose labels the model has trained on are excluded.
        """
        (split,) = self._create_splits([graph])
        schema = self.ensemble.schema
        record = self.ensemble.label_record
        validate_class_overlap(schema.classes, split.data)
        test, name = schema.remap_split(split).test, split.data.name
        if not len(test):
            raise InputError(
                f"{name} has no labels under a test_mask: make one with sp.split, before "
                "training on it (train=0, val=0 tests on all labels)"
            )
        is_recorded = record.mask_recorded(split.data, split.test)
        if is_recorded.all():
            raise InputError(
                f"{name}: the model has seen the labels of all its test nodes, so no score would "
                "be held out: call sp.split before training, and score on that same split"
            )
        if is_recorded.any():
            count = int(is_recorded.sum())
            emit_note(f"{name}: {count:,} test labels may have been seen, and do not count")
        if not record.is_complete:
            emit_note(f"this score may not be held out: {UNKNOWN_HISTORY}")
        scorer = schema.metric if metric is None else Metric(metric, schema.metric.positive)
        test = test[~is_recorded]
        outputs = self.run_ensemble(self.ensemble, split, GraphStore(), test.ids)
        score = scorer(outputs, test.labels, schema.classes)
        if math.isnan(score):
            raise InputError(f"{name}: {scorer.name} needs test labels of both classes")
        return score

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which `load_model` opens. Only rank 0 writes."""
        ensemble = self.ensemble
        if not self.process_group.rank:
            write_model(path, self.kind, self.serialize_params(), ensemble)

    def fit_ensemble(self, context: FitContext) -> Ensemble:
        """Return a new ensemble of `context.sources`, without modifying this estimator."""
        return pretrain_ensemble(self, context)

    def fit_clone(self, context: FitContext) -> Self:
        """Return a new estimator with the result of `fit_ensemble`."""
        return self.clone_with_ensemble(self.fit_ensemble(context))

    def create_controls(self, context: FitContext) -> Iterator[Estimator]:
        """Yield models that are trained on `context.target` without the source.

        Transfer must beat the first. Further ones separate training noise from a real difference.
        """
        raise NotImplementedError

    @standard_defaults()
    def create_inference_split(self, data: GraphData) -> Split:
        """Return a split of `data` that has labels only if the ensemble reads them."""
        return Split.from_masks(data, self.seed) if self.ensemble.reads_labels else Split(data)

    @standard_defaults()
    def _create_splits(self, graphs: Graphs) -> list[Split]:
        return [Split.from_masks(data, self.seed) for data in to_ordered_graphs(graphs)]


def to_ordered_graphs(graphs: Graphs) -> list[GraphData]:
    """Return one graph or several as a list in id order, so that no result depends on row order."""
    graphs = graphs if isinstance(graphs, list | tuple) else [graphs]
    if not graphs:
        raise InputError("expected a graph or a list of graphs, not an empty list")
    return [sort_by_id(as_graph_data(graph)) for graph in graphs]
