"""The table of the nodes to review next, with their reasons."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..ensemble.context import Predictor
from ..errors import InputError, check_count, check_number
from ..explain.reasons import explain_nodes
from ..features.classes import ClassName
from ..features.prepared import GraphStore
from ..features.splits import Split
from .ranking import Ranking
from .tables import build_node_table


def validate_queue_request(top: int | None, precision: float | None, audit: int) -> None:
    if top is None and precision is None:
        raise InputError("a queue needs a length or a precision: give --top or --precision")
    check_count("audit", audit, 0)
    if top is not None:
        check_count("top", top, 0 if audit and precision is None else 1)
    if precision is not None:
        check_number("precision", precision, 0, 1)


def build_queue_table(
    model: Predictor,
    split: Split,
    class_name: ClassName | None,
    top: int | None,
    precision: float | None,
    audit: int,
) -> pd.DataFrame:
    """Return the table of `Estimator.queue`, for a graph in id order."""
    validate_queue_request(top, precision, audit)
    class_index, store = model.ensemble.schema.get_class_index(class_name), GraphStore()
    ranking = Ranking.from_predictor(model, split, class_index, store)
    length = ranking.choose_length(top, precision)
    rows = torch.cat([torch.arange(length), ranking.sample_audit_rows(length, audit, model.seed)])
    table = build_explained_rows(model, split, ranking, rows, store)
    if audit:
        table["audit"] = np.arange(len(table)) >= length
    table.attrs |= {"expected_hits": ranking.estimate_hits(length), "unlabelled": len(ranking.ids)}
    return table


def build_explained_rows(
    model: Predictor, split: Split, ranking: Ranking, rows: Tensor, store: GraphStore
) -> pd.DataFrame:
    """Return the id, probability, reasons and neighbors of these `rows` of the ranking."""
    data, ids = split.data, ranking.ids[rows]
    explanations = explain_nodes(model, split, store, ids, ranking.class_index)

    def format_node(node: int) -> str:
        node_type = "" if data.node_kinds is None else f"{data.node_kinds[node]} "
        return f"{node_type}{node if data.node_ids is None else data.node_ids[node]}"

    reasons = ["; ".join(reason.text for reason in item.reasons) for item in explanations]
    neighbors = ["; ".join(map(format_node, item.neighbors)) for item in explanations]
    columns = {
        "probability": ranking.probabilities[rows].numpy(),
        "reasons": np.array(reasons, object),
        "neighbours": np.array(neighbors, object),
    }
    return build_node_table(data, columns, ids.numpy()).reset_index()
