"""The table of reasons, for nodes that are named by the user's ids."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..data.io.tables.normalization import normalize_value, quote
from ..ensemble.context import Predictor
from ..errors import InputError, check_count
from ..explain.reasons import explain_nodes
from ..features.classes import ClassName
from ..features.prepared import GraphStore
from ..features.splits import Split
from .tables import build_node_table


def build_reasons_table(
    model: Predictor, split: Split, ids: Any, class_name: ClassName | None, top: int
) -> pd.DataFrame:
    """Return the table of `Estimator.explain`, for a graph in id order."""
    check_count("top", top, 1)
    data, schema, class_index = split.data, model.ensemble.schema, None
    has_default = schema.rare_class is not None or schema.metric.positive is not None
    if class_name is not None or (len(schema.classes) == 2 and has_default):
        class_index = schema.get_class_index(class_name, default=schema.metric.positive)
    nodes = find_node_indices(data, ids, schema.node_types)
    explanations = explain_nodes(
        model, split, GraphStore(), nodes, class_index, top, includes_negative=True
    )
    reasons = [reason for item in explanations for reason in item.reasons]
    names = build_node_table(data, {}).index.to_numpy()
    columns = {
        "class": [schema.classes[item.class_index] for item in explanations for _ in item.reasons],
        "reason": [reason.text for reason in reasons],
        "contribution": [reason.contribution for reason in reasons],
        "kind": [reason.kind for reason in reasons],
        "column": np.array([reason.column for reason in reasons], object),
        "neighbours": [tuple(names[list(reason.neighbors)].tolist()) for reason in reasons],
    }
    rows = nodes.numpy().repeat([len(item.reasons) for item in explanations])
    table = build_node_table(data, {}, rows).reset_index().rename(columns={"kind": "node_kind"})
    return table.assign(**columns)


def find_node_indices(data: GraphData, ids: Any, labeled_types: Sequence[str]) -> Tensor:
    """Return the distinct node indices of one id or several. Raise for an unknown id.

    A graph without ids uses its indices as ids. With several node types, an id is a (type, id)
    pair, or a plain id if `labeled_types` has one entry.
    """
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    index, node_types = build_node_table(data, {}).index, data.node_kinds
    is_pair = isinstance(ids, tuple) and len(ids) == 2
    is_pair = is_pair and node_types is not None and str(ids[0]) in node_types
    ids = [ids] if is_pair or isinstance(ids, str) or not np.iterable(ids) else list(ids)

    def make_key(node_id: object, normalize: Callable[[str], str]) -> str | tuple[str, str]:
        if node_types is None:
            return normalize(str(node_id))
        if isinstance(node_id, tuple | list) and len(node_id) == 2:
            return str(node_id[0]), normalize(str(node_id[1]))
        return labeled_types[0] if len(labeled_types) == 1 else "", normalize(str(node_id))

    index = index.astype(str) if data.node_ids is None else index
    exact = index.get_indexer([make_key(node_id, str) for node_id in ids])
    normalized = index.get_indexer([make_key(node_id, normalize_value) for node_id in ids])
    indices = np.where(exact < 0, normalized, exact)
    if (indices < 0).any():
        hint = f": its ids are 0 to {len(index) - 1:,}" if data.node_ids is None else ""
        hint = hint if node_types is None else f": give kind and id, as in [{index[0]}]"
        raise InputError(
            f"{data.name} has no node with the id {quote(ids[indices.argmin()])}{hint}"
        )
    return torch.from_numpy(pd.unique(indices).astype(np.int64))
