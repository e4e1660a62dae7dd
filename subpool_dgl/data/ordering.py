"""Permutes a graph's nodes."""

from dataclasses import replace
from typing import Any

import dgl
import numpy as np
import torch

from .container import GraphData


def sort_by_id(data: GraphData) -> GraphData:
    """Return the graph with its nodes sorted by id, which makes it independent of the row order.

    `result[data.id_ranks]` maps a per-node result on it back to the order of `data`.
    """
    return data if data.id_ranks is None else permute_nodes(data, invert_permutation(data.id_ranks))


def permute_nodes(data: GraphData, order: np.ndarray) -> GraphData:
    """Return the graph whose node i is node `order[i]` of `data`. The edges keep their order."""
    old = data.graph
    rows, new_ids = (torch.tensor(i, device=old.device) for i in (order, invert_permutation(order)))
    endpoints = tuple(new_ids.index_select(0, ids) for ids in old.edges())
    graph = dgl.graph(endpoints, num_nodes=len(order))
    graph.ndata.update({name: values.index_select(0, rows) for name, values in old.ndata.items()})
    graph.edata.update(old.edata)
    arrays = {"node_ids": data.node_ids, "node_kinds": data.node_kinds}
    frames = {"columns": data.columns, "extra_columns": data.extra_columns}
    fields: dict[str, Any] = {key: a[order] for key, a in arrays.items() if a is not None}
    for key, frame in frames.items():
        fields[key] = None if frame is None else frame.take(order).reset_index(drop=True)
    return replace(data, graph=graph, id_ranks=None, **fields)


def invert_permutation(order: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks
