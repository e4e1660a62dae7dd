"""An epoch of a user's 3-layer DGL model in their own loop, with and without `accelerate`."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import dgl
import torch
from dgl.nn import GATConv, GATv2Conv, GraphConv, SAGEConv
from torch import Tensor, nn

from subpool_dgl.nn import accelerate, constant

from . import graphs
from .measure import Row, race_jobs, require_close
from .plain_dgl import create_adamw, run_step

WIDTH, HEADS = 128, 4
LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "GraphConv": lambda inputs: GraphConv(inputs, WIDTH),
    "SAGEConv": lambda inputs: SAGEConv(inputs, WIDTH, "mean"),
    "GATConv": lambda inputs: GATConv(inputs, WIDTH // HEADS, HEADS),
    "GATConv with attn_drop": lambda inputs: GATConv(inputs, WIDTH // HEADS, HEADS, attn_drop=0.3),
    "GATv2Conv": lambda inputs: GATv2Conv(inputs, WIDTH // HEADS, HEADS),
}


class OwnModel(nn.Module):
    """With batch normalisation, dropout and residuals."""

    def __init__(self, kind: str, inputs: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(LAYERS[kind], (inputs, WIDTH, WIDTH)))
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in self.layers)
        self.dropout, self.head = nn.Dropout(0.5), nn.Linear(WIDTH, classes)

    def forward(self, graph: dgl.DGLGraph, x: Tensor) -> Tensor:
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            out = self.dropout(norm(layer(graph, x).flatten(1)).relu())
            x = x + out if depth else out
        return self.head(x)


def epochs(name: str, kind: str) -> dict[str, Callable[[], float]]:
    graph, ndata = graphs.prepare_graph(name), graphs.load(name).graph.ndata
    x, labels = ndata["feat"].float(), ndata["label"]
    train = ((labels >= 0) & (torch.rand(len(x)) < 0.6)).nonzero()[:, 0]
    plain = OwnModel(kind, x.shape[1], int(labels.max()) + 1)

    def create_epoch(model: nn.Module, features: Tensor) -> Callable[[], float]:
        def loss() -> Tensor:
            return nn.functional.cross_entropy(model(graph, features)[train], labels[train])

        return partial(lambda optimizer: run_step(optimizer, loss()), create_adamw(model))

    return {
        "ours": create_epoch(accelerate(copy.deepcopy(plain)), x),
        "DGL": create_epoch(plain, x),
        "constant": create_epoch(accelerate(copy.deepcopy(plain)), constant(x.clone())),
    }


def rows() -> Iterator[Row]:
    for name in ("acm", "arxiv-time-4"):
        for kind in LAYERS:
            jobs, losses = epochs(name, kind), []
            for job in jobs.values():
                torch.manual_seed(0)
                losses.append([job(), job()])
            require_close(losses[:1], losses[1:2])
            seconds = race_jobs(jobs, rounds=3)
            target = 8 if name == "acm" else 3 if "GAT" in kind else 2
            note = f"{seconds['DGL'] / seconds.pop('constant'):.1f}x with `constant`"
            yield Row(f"epoch, a user's 3 layers of {kind}", name, seconds, target, note)
