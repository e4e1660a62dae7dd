"""EGI, ego-graph infomax (Zhu et al., 2021)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..features.prepared import PreparedGraph
from ..nn.constants import transform_features
from ..training.config import TrainingConfig
from ..training.loop import History
from ..training.network import Network
from ..training.objectives import SupervisedTask
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining

# The discriminator's width, and the radius of the ego graphs.
HIDDEN_WIDTH, HOP_COUNT = 32, 2
# The training of the head on the frozen embeddings.
CLASSIFIER_EPOCHS, CLASSIFIER_LEARNING_RATE = 100, 0.01


@dataclass(eq=False, kw_only=True)
class EGI(Baseline):
    """Without labels, the encoder learns embeddings that tell a node's ego graph from another's.
    The source's labels then train the classifier alone.

    Args:
        centres: ego graphs per source and epoch.
        fanout: sampled neighbours per node and hop.
    """

    kind: ClassVar[str] = "egi"

    centres: int = 256
    fanout: int = 5

    def make_loss(self, run: Pretraining) -> Loss:
        in_features = run.sources[0].graph.space.width
        discriminator = run.train_too(EgoEdgeDiscriminator(in_features, run.network.dim))

        def compute_jsd_loss(graph: PreparedGraph) -> Tensor:
            centers = torch.randperm(graph.node_count, device=run.device)[: self.centres]
            embeddings = run.network.encode_nodes(graph).index_select(0, centers)
            # The centres are in random order, so each one's successor is a random other.
            edges = discriminator.encode_edges(graph, centers, self.fanout)
            positive = softplus(-discriminator(embeddings, edges)).mean()
            return positive + softplus(discriminator(embeddings.roll(1, 0), edges)).mean()

        return lambda epoch: torch.stack([compute_jsd_loss(s.graph) for s in run.sources]).mean()

    def _train_network(
        self,
        network: Network,
        task: SupervisedTask,
        target: PreparedGraph | None,
        config: TrainingConfig,
    ) -> History:
        history = super()._train_network(network, replace(task, validation=[]), target, config)
        classifier = TrainingConfig(CLASSIFIER_EPOCHS, CLASSIFIER_LEARNING_RATE)
        self.create_trainer().train(network, task, classifier, task.pool_embeddings(network))
        return history


class EgoEdgeDiscriminator(nn.Module):
    """Scores an ego graph's edge from the centre's embedding, the message that has reached its
    tail, and its head's features."""

    def __init__(self, in_features: int, dim: int) -> None:
        super().__init__()
        weight = nn.Linear(in_features, 2 * HIDDEN_WIDTH).weight.data
        self.feature_weight = nn.Parameter(weight.T.contiguous())
        self.center_layer = nn.Linear(dim, HIDDEN_WIDTH)
        self.tail_layer = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH, bias=False)
        self.message_layer = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.output_layer = nn.Linear(HIDDEN_WIDTH, 1)

    def encode_edges(self, graph: PreparedGraph, centers: Tensor, fanout: int) -> Tensor:
        """Return the edges' terms of the hidden layer, shape (center_count, edge_count, width)."""
        pattern, device = graph.messages.pattern, centers.device
        indptr, indices = pattern.get_indptr(device), pattern.get_indices(device)
        projected = transform_features(graph.get_features(), self.feature_weight)
        tails, messages, hops = centers, projected.new_zeros(len(centers), HIDDEN_WIDTH), []
        for _ in range(HOP_COUNT):
            tails = tails.repeat_interleave(fanout)
            degrees = indptr[tails + 1] - indptr[tails]
            heads = indices[indptr[tails] + torch.randint_like(degrees, 2**62) % degrees].long()
            score_terms, message_terms = projected.index_select(0, heads).chunk(2, dim=1)
            messages = messages.repeat_interleave(fanout, 0)
            terms = self.tail_layer(messages) + score_terms
            hops.append(terms.reshape(len(centers), -1, HIDDEN_WIDTH))
            tails, messages = heads, (message_terms + self.message_layer(messages)).relu()
        return torch.cat(hops, dim=1)

    def forward(self, centers: Tensor, edges: Tensor) -> Tensor:
        return self.output_layer((self.center_layer(centers)[:, None] + edges).relu())
