"""The state of a pre-training, which a baseline's loss is computed from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...features.labels import LabeledNodes
from ...features.prepared import PreparedGraph
from ...ops import CrossEntropy
from ...training.network import Network
from ...training.objectives import SupervisedTask

Loss = Callable[[int], Tensor]


class Source:
    """A source graph and its training labels."""

    def __init__(
        self,
        network: Network,
        graph: PreparedGraph,
        nodes: LabeledNodes,
        class_weights: Tensor | None,
    ) -> None:
        self.network, self.graph = network, graph
        self.ids, self.labels = nodes.ids, nodes.labels.to(graph.device)
        self.rows = network.select_rows(graph, nodes.ids, prune=False)
        self.criterion = CrossEntropy(self.labels, class_weights)

    def risk(self, embeddings: Tensor) -> Tensor:
        """Return the cross-entropy of the training labels, given an embedding for every node."""
        return self.criterion(self.network.compute_logits(embeddings, self.rows))


class SourcePass(NamedTuple):
    risk: Tensor  # averaged over the sources
    embeddings: list[Tensor]  # of each source's nodes


class Pretraining:
    """The network in training, the labelled `sources`, and the `target` without its labels."""

    def __init__(
        self, network: Network, task: SupervisedTask, target: PreparedGraph | None, epochs: int
    ) -> None:
        self.network, self.epochs, self._target = network, epochs, target
        self.sources = [Source(network, *pair, task.class_weights) for pair in task.training]
        self.device = self.sources[0].graph.device
        self.classes = network.head.out_features
        self.auxiliary_modules = nn.ModuleList()

    @property
    def target(self) -> PreparedGraph:
        if self._target is None:
            raise InputError("a method that reads the target must set reads_target = True")
        return self._target

    @property
    def graphs(self) -> list[PreparedGraph]:
        """The sources, and then the target."""
        return [*(source.graph for source in self.sources), self.target]

    def train_too[Module: nn.Module](self, module: Module) -> Module:
        """Register `module` to be trained with the network, and return it. It is not saved."""
        self.auxiliary_modules.append(module.to(self.device))
        return module

    def source_pass(self) -> SourcePass:
        """Return the sources' mean cross-entropy, and each one's node embeddings."""
        embeddings = [self.network.encode_nodes(source.graph) for source in self.sources]
        return SourcePass(self.risk(embeddings), embeddings)

    def target_pass(self) -> Tensor:
        """Return the target's node embeddings. This needs `reads_target`."""
        return self.network.encode_nodes(self.target)

    def risk(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Return the mean cross-entropy, given each source's embeddings."""
        pairs = zip(self.sources, embeddings, strict=True)
        return torch.stack([source.risk(nodes) for source, nodes in pairs]).mean()

    def logits(self, graph: PreparedGraph, embeddings: Tensor) -> Tensor:
        """Return every node's logits, given its embedding."""
        return self.network.compute_logits(embeddings, self.network.select_rows(graph))


def concatenate_rows(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def sample_rows(values: Tensor, count: int) -> Tensor:
    """Return all rows, or `count` of them, drawn with replacement, if there are more."""
    if len(values) <= count:
        return values
    return values.index_select(0, torch.randint(len(values), (count,), device=values.device))
