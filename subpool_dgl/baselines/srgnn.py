"""SR-GNN (Zhu et al., 2021), in its CMD-only mode."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from ..nn.distances import compute_cmd
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, concatenate_rows

MOMENT_COUNT = 5


@dataclass(eq=False, kw_only=True)
class SRGNN(Baseline):
    """Matches the moments of the training nodes' embeddings to those of the target's nodes.

    Args:
        weight: of the central moment discrepancy.
    """

    kind: ClassVar[str] = "srgnn"
    reads_target: ClassVar[bool] = True

    weight: float = 1.0

    def make_loss(self, run: Pretraining) -> Loss:
        ids = [source.ids.to(run.device) for source in run.sources]

        def compute_loss(epoch: int) -> Tensor:
            risk, sources = run.source_pass()
            pairs = zip(sources, ids, strict=True)
            trained = concatenate_rows([nodes.index_select(0, rows) for nodes, rows in pairs])
            # High moments of unbounded activations would swamp the risk.
            distance = compute_cmd(trained.tanh(), run.target_pass().tanh(), MOMENT_COUNT)
            return risk + self.weight * distance

        return compute_loss
