"""SSReg, the spectral smoothness regulariser of You et al., 2023."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from ..features.prepared import PreparedGraph
from ..nn.messages import MessageGraph
from ..ops import MAX_FUSED_WIDTH, AdamW, project_onto_basis
from ..sparse.product import SparseMatrix
from .parts.ppmi import TwoBranchBaseline, compute_entropy_loss
from .parts.pretraining import Loss, Pretraining, concatenate_rows, sample_rows

# The WGAN-GP critic's training in each epoch.
CRITIC_STEPS, CRITIC_LEARNING_RATE, CRITIC_SAMPLE_SIZE, GRADIENT_PENALTY = 5, 1e-4, 1024, 10
# Bounds the vectors of a large graph: Arxiv gets about 100, as in the original.
MAX_SPECTRUM_VALUES = 2**24


@dataclass(eq=False, kw_only=True)
class SSReg(TwoBranchBaseline):
    """UDAGCN's encoder with a Wasserstein critic, and a spectral smoothness penalty.

    Args:
        critic_weight, weight: of the critic's distance, and of the penalty.
        threshold: a smaller difference between adjacent frequencies is not penalized.
        vectors: how many of the Laplacian's highest frequencies count, at most.
    """

    kind: ClassVar[str] = "ssreg"

    critic_weight: float = 0.01
    weight: float = 0.1
    threshold: float = 0.01
    vectors: int = 1000

    def make_loss(self, run: Pretraining) -> Loss:
        critic = Critic(run.network.dim, run.device)
        penalties = [self._create_smoothness_penalty(graph) for graph in run.graphs]

        def compute_loss(epoch: int) -> Tensor:
            (risk, sources), target = run.source_pass(), run.target_pass()
            source = concatenate_rows(sources)
            critic.train_steps(source.detach(), target.detach())
            pairs = zip(penalties, [*sources, target], strict=True)
            jumps = sum(compute_penalty(nodes) for compute_penalty, nodes in pairs)
            alignment = self.critic_weight * critic.estimate_distance(source, target)
            return risk + alignment + self.weight * jumps + compute_entropy_loss(run, target, epoch)

        return compute_loss

    def _create_smoothness_penalty(self, graph: PreparedGraph) -> Callable[[Tensor], Tensor]:
        differences = compute_top_eigenvectors(graph, self.vectors).diff(dim=1)
        blocks = [block.contiguous() for block in differences.split(MAX_FUSED_WIDTH, dim=1)]

        def compute_penalty(nodes: Tensor) -> Tensor:
            jumps = torch.cat([project_onto_basis(block, nodes) for block in blocks]).abs()
            return (jumps - self.threshold).relu().mean()

        return compute_penalty if differences.numel() else lambda nodes: nodes.new_zeros(())


class Critic:
    """A WGAN-GP critic, which estimates the Wasserstein distance between two sets of embeddings."""

    def __init__(self, width: int, device: torch.device) -> None:
        layers = nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1)
        self.score = nn.Sequential(*layers).to(device).requires_grad_(False)
        self.optimizer = AdamW(list(self.score.parameters()), CRITIC_LEARNING_RATE, 0, 0)

    def estimate_distance(self, source: Tensor, target: Tensor) -> Tensor:
        return self.score(source).mean() - self.score(target).mean()

    def train_steps(self, source: Tensor, target: Tensor) -> None:
        self.score.requires_grad_(True)
        for _ in range(CRITIC_STEPS):
            samples = [sample_rows(domain, CRITIC_SAMPLE_SIZE) for domain in (source, target)]
            points = torch.cat(samples).requires_grad_()
            scores = self.score(points)
            (gradients,) = torch.autograd.grad(scores.sum(), points, create_graph=True)
            distance = scores[: len(samples[0])].mean() - scores[len(samples[0]) :].mean()
            penalty = GRADIENT_PENALTY * (gradients.norm(dim=1) - 1).square().mean()
            (penalty - distance).backward(inputs=list(self.score.parameters()))
            self.optimizer.step()
        self.score.requires_grad_(False)


def compute_top_eigenvectors(graph: PreparedGraph, vectors: int) -> Tensor:
    """Return the unnormalized Laplacian's top eigenvectors as columns, by subspace iteration."""
    pattern = MessageGraph(graph.messages.matrix.to_scipy()).pattern
    adjacency, degrees = SparseMatrix(pattern), torch.from_numpy(pattern.row_sizes).float()[:, None]

    def apply_laplacian(x: Tensor) -> Tensor:
        return degrees * x - adjacency(x)

    count = max(1, min(vectors, graph.node_count, MAX_SPECTRUM_VALUES // graph.node_count))
    basis = torch.randn(graph.node_count, min(count + 10, graph.node_count))
    for _ in range(2):
        basis = torch.linalg.qr(apply_laplacian(apply_laplacian(basis))).Q
    ascending = torch.linalg.eigh(basis.T @ apply_laplacian(basis)).eigenvectors
    return (basis @ ascending.flip(1)[:, :count]).to(graph.device)
