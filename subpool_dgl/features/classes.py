"""Matches classes between graphs: by name where a graph has names, else by index."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..errors import InputError, check_number
from .labels import LabeledNodes

ClassName = str | int
Classes = tuple[ClassName, ...]
ClassWeight = str | Mapping[ClassName, float] | Sequence[float] | None


def extend_classes(classes: Classes, data: GraphData, labels: Tensor) -> Classes:
    """Return `classes`, followed by the classes of `labels` that it lacks."""
    if data.class_names is None:
        count = int(labels.max()) + 1 if len(labels) else 0
        return classes + tuple(range(len(classes), count))
    known_names = set(map(str, classes))
    present_names = (data.class_names[label] for label in labels.unique().tolist())
    return classes + tuple(name for name in present_names if name not in known_names)


def map_class_indices(classes: Classes, names: Iterable[ClassName]) -> list[int]:
    """Return the index in `classes` of each name. Unknown names get indices past its end."""
    indices = {str(name): index for index, name in enumerate(classes)}
    return [indices.setdefault(str(name), len(indices)) for name in names]


def remap_labels(classes: Classes, data: GraphData, nodes: LabeledNodes) -> LabeledNodes:
    """Return `nodes` with labels converted from the graph's class indices to those of `classes`."""
    if data.class_names is None:
        return nodes
    indices = torch.tensor(map_class_indices(classes, data.class_names), dtype=torch.int64)
    return LabeledNodes(nodes.ids, indices[nodes.labels])


def to_class_array(classes: Classes) -> np.ndarray:
    """Return the classes as an int64 array if all are numbers, else as an object array."""
    return np.array(classes, np.int64 if all(isinstance(c, int) for c in classes) else object)


def validate_class_overlap(classes: Classes, data: GraphData) -> None:
    """Raise if the graph shares no class with `classes`, which suggests different spellings."""
    accepted_names = data.table_options.keep_classes if data.table_options else ()
    names = data.class_names or ()
    if classes and names and not {*map(str, classes), *accepted_names} & set(names):
        raise InputError(
            f"{data.name}: its classes ({_format_names(names)}) have nothing in common with the "
            f"source's ({_format_names(classes)}): spell them alike, or settle it with "
            "--unlabelled VALUE or --keep-class VALUE"
        )


def compute_class_weights(
    class_weight: ClassWeight, classes: Classes, labels: Tensor
) -> Tensor | None:
    """Return each class's loss weight, or None. "balanced" gives all classes the same total."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        return 1 / labels.bincount(minlength=len(classes)).clamp(min=1)
    names = list(map(str, classes))
    if isinstance(class_weight, Mapping):
        weights_by_name = {str(name): weight for name, weight in class_weight.items()}
        for name in weights_by_name.keys() - names:
            listed = _format_names(classes)
            raise InputError(f"class_weight names {name!r}, but the classes are {listed}")
        weights = [weights_by_name.get(name, 1.0) for name in names]
    else:
        weights = [float(weight) for weight in class_weight]
        if len(weights) != len(names):
            raise InputError(f"class_weight has {len(weights)} weights, for {len(names)} classes")
    for weight in weights:
        check_number("a class weight", weight, 1e-12)
    return torch.tensor(weights, dtype=torch.float32)


def _format_names(names: Sequence[ClassName]) -> str:
    return ", ".join(map(repr, names[:6])) + (", ..." if len(names) > 6 else "")
