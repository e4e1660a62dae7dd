"""EERM (Wu et al., 2022)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ..errors import check_count
from ..features.prepared import PreparedGraph
from ..nn.messages import MessageGraph
from ..ops import AdamW
from .parts.altered import AlteredGraph
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, Source


@dataclass(eq=False, kw_only=True)
class EERM(Baseline):
    """Editors toggle edges to maximize the variance of the risks, and the model minimizes that
    variance beside the mean risk.

    Args:
        editors: edited graphs per source and epoch.
        edits: edges that an editor toggles at each node.
        candidates: the fixed random nodes among which a node's partners are drawn.
        beta: the weight of the mean risk.
        editor_lr: the editors' learning rate.
    """

    kind: ClassVar[str] = "eerm"
    edits_edges: ClassVar[bool] = True

    editors: int = 3
    edits: int = 5
    candidates: int = 32
    beta: float = 1.0
    editor_lr: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("editors", self.editors, 2, 1000)
        check_count("candidates", self.candidates, self.edits, 1024)

    def make_loss(self, run: Pretraining) -> Loss:
        all_editors = [EdgeEditors(source.graph, self) for source in run.sources]

        def compute_source_loss(source: Source, editors: EdgeEditors) -> Tensor:
            choices = editors.sample_edits()
            edited = (editors.apply_edits(choice) for choice in choices)
            risks = torch.stack([source.risk(run.network.encode_nodes(graph)) for graph in edited])
            editors.apply_reward(choices, risks.var().item())
            return risks.var() + self.beta * risks.mean()

        return lambda _: torch.stack([*map(compute_source_loss, run.sources, all_editors)]).mean()


class EdgeEditors:
    """The policies of all editors: a logit for every node and each of its candidate partners."""

    def __init__(self, graph: PreparedGraph, settings: EERM) -> None:
        node_count, width = graph.node_count, min(settings.candidates, graph.node_count)
        self.graph, self.edits = graph, min(settings.edits, width)
        # One random node from each of `width` strata of a random order, so that all differ.
        stratum_size = node_count // width
        offsets = torch.randint(stratum_size, (node_count, width))
        indices, order = torch.arange(width) * stratum_size + offsets, torch.randperm(node_count)
        rotations = torch.randint(node_count, (node_count, 1))
        self.partners = order[(indices + rotations) % node_count].sort().values
        self.logits = torch.rand(settings.editors, node_count, width)
        self.optimizer = AdamW([self.logits], settings.editor_lr, 0, 0)
        self.random = np.random.default_rng(int(torch.randint(2**62, ())))
        self.adjacency = graph.messages.matrix.to_scipy().astype(bool)

    def sample_edits(self) -> Tensor:
        """Return candidate indices of shape (editors, node_count, edits).

        They are drawn from each softmax without replacement, as the smallest of exponential
        variates.
        """
        self.rates = self.logits.exp()
        times = self.random.standard_exponential(self.logits.shape, np.float32) / self.rates.numpy()
        # With its index in its lowest bits, a positive float still sorts as an integer.
        width = times.shape[2]
        mask = 2 ** width.bit_length() - 1
        keys = times.view(np.int32) & ~mask | np.arange(width, dtype=np.int32)
        keys.sort()
        return torch.from_numpy(np.sort(keys[..., : self.edits] & mask)).long()

    def apply_edits(self, choice: Tensor) -> AlteredGraph:
        senders = self.partners.gather(1, choice).numpy().ravel()
        rows = np.ones(len(senders), bool), senders, np.arange(0, len(senders) + 1, self.edits)
        toggled = self.adjacency != scipy.sparse.csr_matrix(rows, self.adjacency.shape)
        return AlteredGraph.from_original(self.graph, MessageGraph(toggled.T, directed=True))

    def apply_reward(self, choices: Tensor, variance: float) -> None:
        """REINFORCE, where a draw's log-probability is its chosen logits less one log-sum-exp."""
        gradient = self.rates.div_(self.rates.sum(2, keepdim=True) / max(variance, 1e-30))
        self.logits.grad = gradient.scatter_add_(2, choices, torch.full(choices.shape, -variance))
        self.optimizer.step()
