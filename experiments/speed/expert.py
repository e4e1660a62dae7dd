"""The strongest peer for training: the same model as an expert would write it in torch.

Features are CSR, or are propagated once. Transposes are kept, only the labelled rows are pooled,
after the head, and AdamW is fused.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

import subpool_dgl as sp

from . import graphs
from .pooling import KeptTranspose, mean_weights

BACKBONES = ("gcn", "sage", "sgc")
Times = Callable[[Tensor], Tensor]


def create_product(matrix: Any) -> Times:
    forward, backward = graphs.torch_csr(matrix), graphs.torch_csr(matrix.T)
    return lambda x: KeptTranspose.apply(forward, backward, x.contiguous())


class ExpertProblem:
    """`first` multiplies a weight by the propagated features, and `own` by the plain ones."""

    def __init__(self, data: sp.GraphData, backbone: str) -> None:
        received = graphs.build_adjacency(data.name).T.astype(np.float32)
        inward, outward = received.sum(1).A, received.sum(0).A
        factors = {"gcn": (inward**-0.5, outward**-0.5), "sgc": (inward**-0.5, inward.T**-0.5)}
        rows, columns = factors.get(backbone, (1 / inward, 1))
        self.hop = hop = create_product(received.multiply(rows).multiply(columns))
        spread = (lambda x: hop(hop(x))) if backbone == "sgc" else hop
        x, self.labels = data.graph.ndata["feat"], data.graph.ndata["label"]
        if x.count_nonzero() < 0.1 * x.numel():
            self.own = own = create_product(scipy.sparse.coo_matrix(x.numpy()))
            self.first: Times = lambda weight: spread(own(weight))
        else:
            self.own, self.first = x.matmul, spread(x).matmul
        self.members = mean_weights(graphs.walk_matrix(data.name)).tocsr()
        self.train, self.val, self.test = (
            data.graph.ndata[f"{part}_mask"].nonzero()[:, 0] for part in ("train", "val", "test")
        )
        self.pool_training = create_product(self.members[self.train.numpy()])


class ExpertModel(nn.Module):
    """Starts from copies of our model's weights, so that the results can be compared."""

    def __init__(self, start: sp.SubgraphClassifier) -> None:
        super().__init__()
        network: Any = copy.deepcopy(start.network_)
        self.layers, self.activation = network.backbone.layers, network.backbone.activation
        self.head, self.backbone = network.head, start.backbone

    def encode_nodes(self, problem: ExpertProblem) -> Tensor:
        first, act = self.layers[0], self.activation
        if self.backbone == "sgc":
            return act(problem.first(first.fc.weight.T) + first.fc.bias)
        second = self.layers[1]
        if self.backbone == "gcn":
            x = act(problem.first(first.weight) + first.bias)
            return act(problem.hop(x @ second.weight) + second.bias)
        x = problem.own(first.fc_self.weight.T) + problem.first(first.fc_neigh.weight.T)
        x = act(nn.functional.normalize(x + first.fc_self.bias))
        return act(nn.functional.normalize(second.fc_self(x) + problem.hop(second.fc_neigh(x))))

    def loss(self, problem: ExpertProblem) -> Tensor:
        logits = problem.pool_training(self.head(self.encode_nodes(problem)))
        return nn.functional.cross_entropy(logits, problem.labels[problem.train])


def fused_adamw(module: nn.Module, weight_decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(module.parameters(), 1e-3, weight_decay=weight_decay, fused=True)
