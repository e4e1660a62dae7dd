"""The encoder of UDAGCN and SSReg: one backbone on the graph and on its PPMI graph."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from ...features.prepared import PreparedGraph
from ...nn.messages import MessageGraph
from ...training.network import Architecture, Network, PoolingRows
from .altered import AlteredGraph, WeightedMessages
from .baseline import WEIGHTED_BACKBONES, Baseline
from .pretraining import Pretraining

# The random walks whose visit counts give the PPMI matrix.
WALKS_PER_NODE, MAX_WALK_LENGTH = 40, 10
NODE_CHUNK_SIZE = 16_384
# The final weight of the entropy of the target's predictions in the loss.
ENTROPY_WEIGHT = 0.01


class TwoBranchNetwork(Network):
    """A learned score mixes the two branches node by node."""

    can_encode_subsets = False

    def add_pool(self, dim: int) -> None:
        super().add_pool(dim)
        self.branch_scores = nn.ModuleList(nn.Linear(dim, 1) for _ in range(2))

    def encode_nodes(self, graph: PreparedGraph, rows: PoolingRows | None = None) -> Tensor:
        key = "ppmi", self.architecture.seed, graph.device

        def build_ppmi_graph() -> AlteredGraph:
            build_messages = partial(_build_ppmi_messages, graph, self.architecture.seed)
            messages = graph.messages.get_or_compute(key, build_messages)
            return AlteredGraph.from_original(graph, messages)

        local_embeddings = super().encode_nodes(graph)
        ppmi_embeddings = super().encode_nodes(graph.get_or_compute(key, build_ppmi_graph))
        scores = self.branch_scores[1](ppmi_embeddings) - self.branch_scores[0](local_embeddings)
        return torch.lerp(local_embeddings, ppmi_embeddings, scores.sigmoid())


@dataclass(eq=False)
class TwoBranchBaseline(Baseline):
    reads_target: ClassVar[bool] = True
    backbones: ClassVar[tuple[str, ...]] = WEIGHTED_BACKBONES

    def build_network(self, architecture: Architecture, in_features: int) -> Network:
        return TwoBranchNetwork(architecture, in_features)


def compute_entropy_loss(run: Pretraining, target: Tensor, epoch: int) -> Tensor:
    """Return the entropy of the target's predictions, with a weight that grows with `epoch`."""
    # Classes come first: torch's softmax is slow along a short last dimension.
    log_probabilities = run.logits(run.target, target).T.contiguous().log_softmax(0)
    negative_entropy = (log_probabilities.exp() * log_probabilities).sum(0).mean()
    return -ENTROPY_WEIGHT * epoch / run.epochs * negative_entropy


def count_walk_visits(graph: MessageGraph, seed: int) -> scipy.sparse.csr_array:
    """Return how often each node's walks visit each node. Walks are undirected, without loops."""
    edges = scipy.sparse.triu(graph.matrix.to_scipy() + graph.matrix.to_scipy().T, 1)
    edges = (edges + edges.T).tocsr()
    degrees, node_count = np.diff(edges.indptr), edges.shape[0]
    random, blocks = np.random.default_rng(seed), []
    for offset in range(0, node_count, NODE_CHUNK_SIZE):
        block = degrees[offset : offset + NODE_CHUNK_SIZE]
        starts = np.repeat(np.flatnonzero(block), WALKS_PER_NODE)
        positions, lengths = starts + offset, random.integers(1, MAX_WALK_LENGTH + 1, len(starts))
        visits = []
        for step in range(1, MAX_WALK_LENGTH + 1):
            positions = edges.indices[edges.indptr[positions] + random.integers(degrees[positions])]
            visits.append((starts, positions))
            is_active = lengths > step
            starts, positions, lengths = starts[is_active], positions[is_active], lengths[is_active]
        coordinates = np.concatenate(visits, axis=1)
        counts = np.ones(coordinates.shape[1], np.float32), tuple(coordinates)
        blocks.append(scipy.sparse.csr_array(counts, (len(block), node_count)))
    return scipy.sparse.vstack(blocks, "csr")


def compute_ppmi(counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Return the positive pointwise mutual information, with 1 where the diagonal would be 0."""
    weights = scipy.sparse.csr_array(counts, copy=True)
    weights.data /= np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    totals = weights.sum(axis=0)
    ratios = weights.data / totals[weights.indices] * np.count_nonzero(totals) / MAX_WALK_LENGTH
    weights.data = np.log(ratios).clip(min=0)
    weights = weights + scipy.sparse.diags((weights.diagonal() == 0).astype(np.float32))
    weights.eliminate_zeros()
    return weights.sorted_indices()


def _build_ppmi_messages(graph: PreparedGraph, seed: int) -> WeightedMessages:
    weights = compute_ppmi(count_walk_visits(graph.messages, seed))
    values = torch.from_numpy(weights.data).float().to(graph.device)
    # A node receives messages from the nodes that its walks visit.
    return WeightedMessages(MessageGraph(weights.T, directed=True), values, renormalize=True)
