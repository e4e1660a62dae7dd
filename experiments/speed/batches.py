"""A mini-batch epoch, against the same model on plain DGL sampling with the same fan-outs."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import dgl
import torch
from torch import Tensor

import subpool_dgl as sp
from subpool_dgl.ops import Pattern
from subpool_dgl.settings import Settings

from . import graphs
from .epochs import time_epoch
from .large import SCALES, get_graph_path
from .measure import Row, time_job

BATCH_SIZE, BATCHES = 1024, 24


def as_dgl(pattern: Pattern) -> dgl.DGLGraph:
    """A graph with an edge from each column to its row, in the format that DGL samples from."""
    arrays = torch.from_numpy(pattern.indptr), torch.from_numpy(pattern.indices), torch.empty(0)
    return dgl.graph(("csc", tuple(a.int() for a in arrays)), num_nodes=pattern.row_count)


class PlainSampler(dgl.dataloading.Sampler):
    def __init__(self, pooling: dgl.DGLGraph, fused: bool) -> None:
        super().__init__()
        self.pooling = pooling
        self.neighbours = dgl.dataloading.NeighborSampler([Settings.fanout] * 2, fused=fused)

    def sample(self, graph: dgl.DGLGraph, ids: Tensor) -> Any:
        rows = dgl.to_block(
            self.pooling.sample_neighbors(ids.int(), Settings.max_pooled), ids.int()
        )
        inputs, _, blocks = self.neighbours.sample(graph, rows.srcdata[dgl.NID].to(graph.idtype))
        return inputs, ids, blocks, rows


def plain_epoch(model: sp.SubgraphClassifier, data: sp.GraphData, loader: Any) -> None:
    """It normalises by the blocks' own degrees, which is less exact and no slower."""
    network: Any = model.network_.create_copy().train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    for inputs, ids, blocks, rows in loader:
        hidden = data.graph.ndata["feat"].index_select(0, inputs)
        for layer, block in zip(network.backbone.layers, blocks, strict=True):
            hidden = network.backbone.activation(layer(block, hidden).flatten(1))
        logits = network.head(dgl.ops.copy_u_mean(rows, hidden))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, data.graph.ndata["label"][ids]).backward()
        optimizer.step()


def race_epochs(data: sp.GraphData, backbone: str) -> dict[str, float]:
    data = sp.split(
        data, min(0.6, BATCHES * BATCH_SIZE / data.graph.num_nodes()), 0, round_down=True
    )
    messages = sp.nn.MessageGraph(data.graph)
    matrix = sp.RandomWalk(seed=0)(messages.to_dgl())
    model = sp.SubgraphClassifier(backbone, sp.RandomWalk(seed=0), batch_size=BATCH_SIZE)
    ids, seconds = (
        data.graph.ndata["train_mask"].nonzero()[:, 0],
        {"ours": time_epoch(model, data, 4)},
    )
    # DGL's fused sampler crashes on 32-bit ids, and GATConv's backward pass on its blocks.
    for name, fused, idtype in (("DGL", False, torch.int32), ("DGL fused", True, torch.int64)):
        if not (fused and backbone == "gat"):
            graph, sampler = as_dgl(messages.pattern), PlainSampler(as_dgl(matrix.pattern), fused)
            loader = dgl.dataloading.DataLoader(
                graph.astype(idtype), ids.to(idtype), sampler, batch_size=BATCH_SIZE, shuffle=True
            )
            epoch = partial(plain_epoch, model, data, loader)
            seconds[name] = statistics.median(time_job(epoch) for _ in range(3))
    return seconds


def rows() -> Iterator[Row]:
    yield Row("batched epoch, GCN", "acm", race_epochs(graphs.load("acm"), "gcn"), 2)
    for backbone, scale in (("sage", 1), ("gat", 1), *(("gcn", scale) for scale in SCALES)):
        seconds = race_epochs(sp.load(get_graph_path(scale)), backbone)
        yield Row(f"batched epoch, {backbone.upper()}", f"{scale}x Arxiv", seconds, 2)
