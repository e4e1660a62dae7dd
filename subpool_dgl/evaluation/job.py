"""One transfer job: graphs and settings, on which any method runs with the same splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..data.graph_data import MASK_KEYS, GraphData
from ..data.ordering import sort_by_id
from ..devices import standard_defaults
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..ensemble.schema import Schema
from ..errors import InputError
from ..estimators.estimator import Estimator
from ..features.classes import extend_classes, validate_class_overlap
from ..features.labels import read_labels
from ..features.prepared import GraphStore
from ..features.splits import Split, is_same_graph
from ..settings import Settings, get_setting_names
from .methods import LABEL_STAGES, Method, validate_settings
from .paper import get_paper_settings


class Job:
    """The graphs in id order, the resolved settings, and the classes and metric of all methods.

    Args:
        explicit_settings: those that the user gave, which override the paper's.
        start: a saved model to continue from, instead of sources.
        validation: graphs that choose the pre-training epoch. A source or the target among them
            does so with its validation labels alone.
    """

    @standard_defaults()
    def __init__(
        self,
        sources: Sequence[GraphData],
        target: GraphData,
        explicit_settings: Mapping[str, Any],
        start: Ensemble | None = None,
        validation: Sequence[GraphData] = (),
    ) -> None:
        self.sources = list(map(sort_by_id, sources))
        self.validation = list(map(sort_by_id, validation))
        self.target = sort_by_id(target)
        self.explicit_settings = explicit_settings
        self.start = start
        self.original_target = target
        self.settings = validate_settings(
            get_paper_settings(sources, target) | {**explicit_settings}
        )
        for role, graphs in (("source", sources), ("target", [target])):
            for name in sorted(explicit_settings.keys() & {f"{role}_train", f"{role}_val"}):
                for data in filter(_has_masks, graphs):
                    raise InputError(
                        f"{data.name} comes with its own split, so {name} cannot apply"
                    )
                if getattr(self.settings, f"{role}_train") is None:
                    raise InputError(f"{name} needs {role}_train beside it")
        labels = read_labels(target)
        self.is_labeled = bool((labels >= 0).any())
        context = self.create_context(0, GraphStore())
        can_train = context.target and len(context.target.non_test_labels)
        finetune = self.settings.finetune
        if not can_train and finetune not in (None, "none"):
            raise InputError(f"{target.name} has no labels to fine-tune on: use --finetune none")
        self.settings.finetune = finetune or ("last_layer" if can_train else "none")
        self.schema = schema = self._fit_schema(context)
        self.settings.metric = self.metric = schema.metric
        known = labels[labels >= 0]
        self.classes = target.class_names or extend_classes(schema.classes, target, known)
        self.target_validates = any(is_same_graph(data, self.target) for data in self.validation)
        if self.target_validates and self.is_cross_fitted:
            raise InputError(
                "the target can only choose the epoch if it has a test set: set target_train"
            )

    @property
    def is_cross_fitted(self) -> bool:
        """Whether there is no test set, so each label is scored by a model that held it out."""
        has_test_set = _has_masks(self.target) or self.settings.target_train is not None
        return self.is_labeled and not has_test_set

    def get_settings(self, method: Method) -> Settings:
        """Return the job's settings, without the paper's hyperparameters if `method` opts out."""
        if method.uses_paper_settings:
            return self.settings
        problem = {
            key: getattr(self.settings, key) for key in get_setting_names("problem", *LABEL_STAGES)
        }
        return Settings(**{**self.explicit_settings, **problem})

    def describe_configuration(self, method: Method, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that `method` uses. Custom components are named as in `flags`."""
        settings = self.get_settings(method)
        model = method.build(settings, 0)
        excluded = (*method.find_unused_settings(settings), "metric", "progress")
        used = {name: value for name, value in vars(settings).items() if name not in excluded}
        return {
            **{name: flags[name] if callable(value) else value for name, value in used.items()},
            "method_options": {k: getattr(model, k) for k in model.get_options()},
            "metric": self.metric.name,
            "positive_class": self.metric.positive,
            "cross_fitted": self.is_cross_fitted,
        }

    @standard_defaults()
    def create_context(self, seed: int, store: GraphStore) -> FitContext:
        """Return the splits of `seed`, which are the same for every method."""

        def split_graph(data: GraphData, train: float | None, val: float) -> Split:
            if train is None or _has_masks(data) or not (read_labels(data) >= 0).any():
                return Split.from_masks(data, seed)
            return Split.from_fractions(data, train, val, seed, self.settings.round_down)

        settings = self.settings
        sources = [split_graph(g, settings.source_train, settings.source_val) for g in self.sources]
        target = split_graph(self.target, settings.target_train, settings.target_val)
        splits = [target, *sources]
        validation = [Split.create_validation_only(data, seed, splits) for data in self.validation]
        return FitContext(sources, target, validation, store=store)

    def pretrain(self, method: Method, context: FitContext, seed: int) -> Estimator:
        """Return the model that a run starts from, which does not depend on fine-tuning."""
        method.validate_settings(settings := self.get_settings(method))
        return method.pretrain(replace(context, target=Split(self.target)), settings, seed)

    def _fit_schema(self, context: FitContext) -> Schema:
        """Return the classes and the metric of all methods, without reading a fixed test set."""
        settings, metric = self.settings, self.settings.metric
        start, sources = self.start, context.sources
        schema = start.schema if start else Schema.fit(sources, "structural", False, metric)
        validate_class_overlap(schema.classes, self.target)
        if settings.finetune != "none":
            schema = schema.extend_to_target(context.get_target(), metric)
        if isinstance(metric, str) and metric != "auto":
            schema = replace(schema, metric=replace(schema.metric, name=metric))
        return schema


def _has_masks(data: GraphData) -> bool:
    return any(mask in data.graph.ndata for mask in MASK_KEYS)
