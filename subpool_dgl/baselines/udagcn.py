"""UDAGCN (Wu et al., 2020)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from .parts.adversarial import Discriminator
from .parts.ppmi import TwoBranchBaseline, compute_entropy_loss
from .parts.pretraining import Loss, Pretraining, concatenate_rows

# The factor on each weight matrix's mean in the loss.
MEAN_WEIGHT_PENALTY = 0.003


@dataclass(eq=False, kw_only=True)
class UDAGCN(TwoBranchBaseline):
    """Mixes local and random-walk context, fools a discriminator, and lowers the target's entropy.

    Args:
        max_reversal: the reversed gradient's strength is the training's progress, up to this.
    """

    kind: ClassVar[str] = "udagcn"

    max_reversal: float = 0.05

    def make_loss(self, run: Pretraining) -> Loss:
        discriminator = run.train_too(Discriminator(run.network.dim, hidden=40, dropout=0.1))
        parameters = (*run.network.parameters(), *discriminator.parameters())
        weights = [parameter for parameter in parameters if parameter.ndim > 1]

        def compute_loss(epoch: int) -> Tensor:
            (risk, sources), target = run.source_pass(), run.target_pass()
            reversal = min((epoch + 1) / run.epochs, self.max_reversal)
            losses = discriminator.compute_losses(concatenate_rows(sources), target, reversal)
            domain_loss = sum(losses)
            penalty = MEAN_WEIGHT_PENALTY * sum(weight.mean() for weight in weights)
            return risk + domain_loss + compute_entropy_loss(run, target, epoch) + penalty

        return compute_loss
