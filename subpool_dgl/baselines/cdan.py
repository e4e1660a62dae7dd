"""CDAN (Long et al., 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..features.prepared import PreparedGraph
from .parts.adversarial import Discriminator, compute_reversal_strength
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, concatenate_rows, sample_rows


@dataclass(eq=False, kw_only=True)
class CDAN(Baseline):
    """DANN whose discriminator reads the outer product of a node's prediction and its embedding,
    so that the domains are aligned class by class.

    Args:
        sample: at most this many nodes of each graph meet the discriminator in an epoch.
    """

    kind: ClassVar[str] = "cdan"
    reads_target: ClassVar[bool] = True

    sample: int = 1024

    def make_loss(self, run: Pretraining) -> Loss:
        discriminator = run.train_too(Discriminator(run.classes * run.network.dim, 64, 0.5))

        def compute_outer_products(graph: PreparedGraph, embeddings: Tensor) -> Tensor:
            with torch.no_grad():
                logits = run.logits(graph, embeddings)
            ids = sample_rows(torch.arange(graph.node_count, device=run.device), self.sample)
            predictions, sampled = logits[ids].softmax(1), embeddings.index_select(0, ids)
            return (predictions[:, :, None] * sampled[:, None]).flatten(1)

        def compute_loss(epoch: int) -> Tensor:
            risk, embeddings = run.source_pass()
            embeddings = [*embeddings, run.target_pass()]
            *sources, target = map(compute_outer_products, run.graphs, embeddings)
            reversal = compute_reversal_strength(epoch / run.epochs)
            losses = discriminator.compute_losses(concatenate_rows(sources), target, reversal)
            return risk + (losses[0] + losses[1]) / 2

        return compute_loss
