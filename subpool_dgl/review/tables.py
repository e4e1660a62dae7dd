"""Results as tables with a row per node."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy import pandas as pd

from ..data.graph_data import GraphData
from ..ensemble.ensemble import Ensemble
from ..features.classes import Classes, to_class_array
from ..features.labels import mask_node_types, read_labels, select_labeled


def build_node_table(
    data: GraphData, columns: Mapping[str, Any], rows: np.ndarray | slice = slice(None)
) -> pd.DataFrame:
    """Return `columns` for the nodes at `rows`, indexed by id, and by node type if any."""
    ids = (np.arange(data.graph.num_nodes()) if data.node_ids is None else data.node_ids)[rows]
    if data.node_kinds is None:
        return pd.DataFrame(columns, index=pd.Index(ids, name="id"))
    index = pd.MultiIndex.from_arrays([data.node_kinds[rows], ids], names=["kind", "id"])
    return pd.DataFrame(columns, index=index)


def build_predictions_table(
    ensemble: Ensemble,
    data: GraphData,
    log_probabilities: Tensor,
    cross_fitted: Tensor | None = None,
) -> pd.DataFrame:
    """Return the table of `Estimator.predictions`.

    Args:
        cross_fitted: a mask of the rows that come from other models, which held their labels out.
    """
    classes, labels = ensemble.schema.classes, read_labels(data)
    predicted = to_class_array(classes)[log_probabilities.argmax(1).numpy()]
    columns: dict[str, Any] = {"prediction": predicted}
    for name, values in zip(classes, log_probabilities.exp().numpy().T, strict=True):
        columns[f"probability_{name}"] = values
    if len(nodes := select_labeled(labels, labels >= 0)):
        names: Classes = data.class_names or (*classes, *range(len(classes), labels.max() + 1))
        columns["label"] = np.array([*names, None], object)[labels.numpy()]
        is_held_out = torch.zeros_like(labels, dtype=torch.bool)
        is_held_out[nodes.ids] = ensemble.label_record.mask_held_out(data, nodes)
        is_held_out = is_held_out if cross_fitted is None else is_held_out | cross_fitted
        columns["held_out"] = pd.arrays.BooleanArray(is_held_out.numpy(), (labels < 0).numpy())
    rows = mask_node_types(data, ensemble.schema.node_types)
    return build_node_table(data, {name: values[rows] for name, values in columns.items()}, rows)
