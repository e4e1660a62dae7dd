"""The peer for training: the same model as a plain DGL script on dense features."""

import copy

import dgl
import torch
from torch import Tensor, nn

import subpool_dgl as sp

from . import graphs


class Problem:
    """A graph with its formats and its pooling graph built beforehand."""

    def __init__(self, data: sp.GraphData) -> None:
        self.graph = graphs.prepare_graph(data.name)
        self.members = graphs.build_formats(graphs.walk_matrix(data.name).to_dgl())
        self.features, self.labels = data.graph.ndata["feat"], data.graph.ndata["label"]
        self.train, self.val, self.test = (
            data.graph.ndata[f"{part}_mask"].nonzero()[:, 0] for part in ("train", "val", "test")
        )

    def loss(self, logits: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits[self.train], self.labels[self.train])

    def accuracy(self, logits: Tensor, nodes: Tensor) -> float:
        return (logits[nodes].argmax(1) == self.labels[nodes]).float().mean().item()


class PlainModel(nn.Module):
    """Starts from copies of our model's `dgl.nn` layers, so that the results can be compared."""

    def __init__(self, start: sp.SubgraphClassifier) -> None:
        super().__init__()
        network = copy.deepcopy(start.network_)
        self.layers: nn.ModuleList = network.backbone.layers  # type: ignore[assignment]
        self.activation: nn.Module = network.backbone.activation  # type: ignore[assignment]
        self.head = network.head
        for layer in self.layers:
            if hasattr(layer, "_allow_zero_in_degree"):
                layer.set_allow_zero_in_degree(True)  # type: ignore[operator]

    def embed(self, problem: Problem) -> Tensor:
        x = problem.features
        for layer in self.layers:
            x = self.activation(layer(problem.graph, x).flatten(1))
        return dgl.ops.copy_u_mean(problem.members, x)

    def forward(self, problem: Problem) -> Tensor:
        return self.head(self.embed(problem))


def run_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def create_adamw(module: nn.Module, weight_decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(module.parameters(), 1e-3, weight_decay=weight_decay)
