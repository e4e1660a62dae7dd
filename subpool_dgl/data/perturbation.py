"""Adds random structural noise to a graph."""

from dataclasses import replace

import dgl
import numpy as np
import torch

from ..errors import check_number
from .container import GraphData
from .ordering import permute_nodes, sort_by_id


def perturb_edges(data: GraphData, fraction: float, seed: int) -> GraphData:
    """Return a copy of `data` in which uniformly sampled node pairs are toggled.

    A connected pair loses all its edges. Any other gains one edge in each direction, with the
    median of each tensor in `edata`.

    Args:
        fraction: the number of toggled pairs, relative to the number of connected pairs.
    """
    check_number("perturb", fraction, 0, 10)
    if data.id_ranks is not None:
        result = permute_nodes(perturb_edges(sort_by_id(data), fraction, seed), data.id_ranks)
        return replace(result, id_ranks=data.id_ranks)
    node_count = data.graph.num_nodes()
    edges = torch.stack(data.graph.edges()).cpu().long().numpy()
    low, high = edges.min(0), edges.max(0)
    # A pair's id is its row-major index in the strict lower triangle.
    offsets = np.arange(node_count) * (np.arange(node_count) - 1) // 2
    pairs = np.where(low == high, -1, offsets[high] + low)
    connected, pair_count = np.unique(pairs[pairs >= 0]), node_count * (node_count - 1) // 2
    toggle_count = min(round(fraction * len(connected)), pair_count)
    toggled = np.random.default_rng(seed).choice(pair_count, toggle_count, replace=False)
    added = np.setdiff1d(toggled, connected)
    highs = np.searchsorted(offsets, added, side="right") - 1
    new_edges = np.stack([added - offsets[highs], highs])
    keep_mask = ~np.isin(pairs, toggled)
    edges = np.concatenate([edges[:, keep_mask], new_edges, new_edges[::-1]], axis=1)
    graph = dgl.graph(tuple(torch.from_numpy(edges).contiguous()), num_nodes=node_count)
    graph.ndata.update({name: values.cpu() for name, values in data.graph.ndata.items()})
    for name, values in data.graph.edata.items():
        values = values.cpu()
        median = values.double().nanmedian(0).values.to(values.dtype) if len(values) else values
        new_values = median.expand(2 * len(added), *values.shape[1:])
        graph.edata[name] = torch.cat([values[torch.from_numpy(keep_mask)], new_values])
    return replace(data, graph=graph)
