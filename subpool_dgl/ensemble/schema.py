"""The inputs and outputs that a fitted ensemble expects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..data.io.tables.normalization import normalize_value, quote
from ..data.table_options import TableOptions
from ..errors import InputError
from ..features.classes import (
    Classes,
    ClassName,
    extend_classes,
    remap_labels,
    validate_class_overlap,
)
from ..features.labels import LabeledNodes, find_labeled_node_types
from ..features.profiles import Profiles
from ..features.space import FeatureSpace
from ..features.splits import Split
from ..training.metrics import Metric

# Queues and explanations default to the minority of two classes if its prior is below this.
MAX_DEFAULT_CLASS_PRIOR = 0.35


@dataclass(frozen=True, eq=False)
class Schema:
    """The feature space, the classes and the metric, with statistics of the sources.

    Attributes:
        profiles: the distributions of the source's columns, for drift detection.
        class_prior: each class's fraction of the sources' labels.
        node_types: those that have labels in the sources, or () for a single type.
    """

    features: FeatureSpace
    directed: bool
    classes: Classes = ()
    metric: Metric = field(default_factory=Metric)
    table_options: TableOptions | None = None
    profiles: Profiles = field(default_factory=dict)
    class_prior: tuple[float, ...] = ()
    node_types: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls,
        sources: Sequence[Split],
        features: str,
        directed: bool,
        metric: str | Metric,
        excluded_columns: Collection[str] = (),
    ) -> Schema:
        """Return the sources' schema. Raise unless each has labels, of two classes in all."""
        graphs = [_drop_columns(source.data, excluded_columns) for source in sources]
        is_empty = any(data.columns is not None and not data.columns.shape[1] for data in graphs)
        space = FeatureSpace.fit(graphs, "structural" if is_empty else features)
        node_types = tuple(sorted({name for g in graphs for name in find_labeled_node_types(g)}))
        schema = cls(space, directed, table_options=graphs[0].table_options, node_types=node_types)
        # Sources may each lack classes, so they need not overlap.
        schema = schema._add_classes(sources)
        for source in sources:
            if not len(source.non_test_labels):
                raise InputError(f"{source.data.name} has no labels to train on")
        labels = torch.cat([schema.remap_split(s).non_test_labels.labels for s in sources])
        if len(labels.unique()) < 2:
            names, label = ", ".join(data.name for data in graphs), schema.classes[labels[0]]
            raise InputError(f"{names}: every label is {label!r}, and training needs two classes")
        prior = tuple((labels.bincount(minlength=len(schema.classes)) / len(labels)).tolist())
        metric = Metric.from_labels(metric, schema.classes, labels)
        return replace(schema, metric=metric, class_prior=prior)

    def extend_to_target(self, target: Split, metric: str | Metric) -> Schema:
        """Return a copy with the target's new classes, and a metric that suits its balance too."""
        if len(target.non_test_labels):
            validate_class_overlap(self.classes, target.data)
        schema = self._add_classes([target])
        is_metric_final = self.metric.name != "accuracy" and metric in ("auto", self.metric.name)
        if schema.classes == self.classes and is_metric_final:
            return schema
        labels = schema.remap_split(target).non_test_labels.labels
        return replace(schema, metric=Metric.from_labels(metric, schema.classes, labels))

    def remap_split(self, split: Split) -> Split:
        """Return `split` with its labels as indices into `classes`."""
        remap = partial(remap_labels, self.classes, split.data)
        roles = split.train, split.validation, split.test, split.earlier
        train, validation, test, earlier = map(remap, roles)
        return replace(split, train=train, validation=validation, test=test, earlier=earlier)

    def get_known_labels(self, split: Split) -> LabeledNodes:
        """Return the remapped labels that a prediction may read, without unknown classes."""
        known = self.remap_split(split).known_labels
        return known[known.labels < len(self.classes)]

    @property
    def rare_class(self) -> ClassName | None:
        """The clear minority of two classes, if there is one."""
        prior = self.class_prior
        if self.metric.name == "average_precision" or len(prior) != 2:
            return self.metric.positive
        return self.classes[prior[1] < 0.5] if min(prior) < MAX_DEFAULT_CLASS_PRIOR else None

    def get_class_index(self, name: object, default: ClassName | None = None) -> int:
        """Return the index of the class `name`, else of `rare_class`, else of `default`."""
        name = next((n for n in (name, self.rare_class, default) if n is not None), None)
        names = list(map(str, self.classes))
        if name is not None and normalize_value(str(name)) in names:
            return names.index(normalize_value(str(name)))
        problem = "say which class the model is to look for"
        problem = problem if name is None else f"the model has no class {quote(name)}"
        listed = ", ".join(map(quote, names[:10])) + ", ..." * (len(names) > 10)
        raise InputError(f"{problem}: its classes are {listed}")

    def compute_score(self, logits: Tensor, labels: Tensor) -> float:
        return self.metric(logits, labels, self.classes)

    def _add_classes(self, splits: Sequence[Split]) -> Schema:
        classes = self.classes
        for split in splits:
            classes = extend_classes(classes, split.data, split.non_test_labels.labels)
        return replace(self, classes=classes)


def _drop_columns(data: GraphData, names: Collection[str]) -> GraphData:
    if data.columns is None or not names:
        return data
    return replace(data, columns=data.columns.drop(columns=list(names)))
