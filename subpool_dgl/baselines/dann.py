"""DANN (Ganin et al., 2016), in the graph form of Liu et al., 2023."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from .parts.adversarial import Discriminator
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, concatenate_rows


@dataclass(eq=False, kw_only=True)
class DANN(Baseline):
    """The encoder learns to fool a discriminator that tells source nodes from target nodes.

    Args:
        max_reversal: the reversed gradient's strength is the training's progress, up to this.
    """

    kind: ClassVar[str] = "dann"
    reads_target: ClassVar[bool] = True

    max_reversal: float = 0.2

    def make_loss(self, run: Pretraining) -> Loss:
        discriminator = run.train_too(Discriminator(run.network.dim, hidden=32))

        def compute_loss(epoch: int) -> Tensor:
            risk, sources = run.source_pass()
            reversal = min((epoch + 1) / run.epochs, self.max_reversal)
            source, target = concatenate_rows(sources), run.target_pass()
            return sum(discriminator.compute_losses(source, target, reversal), risk)

        return compute_loss
