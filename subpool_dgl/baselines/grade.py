"""GRADE (Wu, He and Ainsworth, 2023), with the Jensen-Shannon divergence."""

from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Tensor

from ..nn.backbones import BACKBONES, Backbone
from .parts.adversarial import Discriminator, compute_reversal_strength
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, concatenate_rows


@dataclass(eq=False, kw_only=True)
class GRADE(Baseline):
    """Aligns subtrees of every depth: a linear discriminator reads every layer and the logits.

    Args:
        weight: of the domain loss.
    """

    kind: ClassVar[str] = "grade"
    reads_target: ClassVar[bool] = True
    backbones: ClassVar[tuple[str, ...]] = tuple(BACKBONES)

    weight: float = 0.01

    def make_loss(self, run: Pretraining) -> Loss:
        backbone = cast(Backbone, run.network.backbone)
        width = len(backbone.layers) * backbone.hidden + run.classes
        discriminator = run.train_too(Discriminator(width))

        def compute_loss(epoch: int) -> Tensor:
            inputs = ((graph.messages, graph.get_features()) for graph in run.graphs)
            layers = [list(backbone.iterate_layer_outputs(*pair)) for pair in inputs]
            *sources, target = (
                torch.cat([*outputs, run.logits(graph, outputs[-1])], dim=1)
                for graph, outputs in zip(run.graphs, layers, strict=True)
            )
            source = concatenate_rows(sources)
            reversal = compute_reversal_strength(epoch / run.epochs)
            losses = discriminator.compute_losses(source, target, reversal)
            domain_loss = torch.lerp(*losses, len(target) / (len(source) + len(target)))
            return run.risk([outputs[-1] for outputs in layers[:-1]]) + self.weight * domain_loss

        return compute_loss
