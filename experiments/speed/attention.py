"""Attention pooling, the GAT layer and max pooling, forward and backward, at width 64."""

from collections.abc import Iterator
from functools import partial

import dgl.nn
import torch

import subpool_dgl as sp

from . import graphs
from .measure import Row
from .pooling import race_layers


def rows() -> Iterator[Row]:
    for name in ("usa", "twitch-de", "arxiv-time-5"):
        yield from _race_graph(name)


def _race_graph(name: str) -> Iterator[Row]:
    matrix = graphs.walk_matrix(name)
    members, x = graphs.build_formats(matrix.to_dgl()), torch.randn(matrix.shape[0], 64)

    pool = sp.SubgraphPool("attn", dim=64)
    dgl_layer = dgl.nn.GATConv(64, 64, 1, allow_zero_in_degree=True)  # spares DGL its check
    dgl_layer.load_state_dict(pool.attention.state_dict(keep_vars=True), assign=True)
    seconds = race_layers(
        {"ours": partial(pool, matrix), "DGL": lambda x: dgl_layer(members, x).flatten(1)},
        x,
        list(pool.parameters()),
    )
    yield Row("attention pooling", name, seconds, 3)

    gat = sp.nn.GAT(64, 64, layers=1)
    gat.layers[0].set_allow_zero_in_degree(True)  # type: ignore[operator]
    graph = graphs.prepare_graph(name)
    seconds = race_layers(
        {
            "ours": partial(gat, sp.nn.MessageGraph(graph, graphs.is_directed(name))),
            "DGL": partial(gat, graph),
        },
        x,
        list(gat.parameters()),
    )
    yield Row("GAT layer, 4 heads", name, seconds, 3)

    seconds = race_layers(
        {
            "ours": partial(sp.SubgraphPool("max"), matrix),
            "DGL": partial(dgl.ops.copy_u_max, members),
        },
        x,
    )
    yield Row("max pooling", name, seconds, 1.5 if name == "twitch-de" else 2)
