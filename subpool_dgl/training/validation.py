"""The validation score, split into work on the device and work on the host."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from torch import Tensor
from torch.nn.functional import cross_entropy

# Maps outputs and labels on the host to a score. Higher is better, and NaN is undefined.
type Scorer = Callable[[Tensor, Tensor], float]


@dataclass(frozen=True)
class Validation:
    """Has an item of `forwards` and of `labels` for each graph.

    Attributes:
        forwards: each returns the outputs for the current weights, without blocking the host.
    """

    forwards: Sequence[Callable[[], Tensor]]
    labels: Sequence[Tensor]
    scorer: Scorer

    def compute_outputs(self) -> list[Tensor]:
        return [forward() for forward in self.forwards]

    def compute_score(self, outputs: Sequence[Tensor]) -> float:
        """Return the mean score over the graphs, from `compute_outputs` on the host."""
        pairs = list(zip(outputs, self.labels, strict=True))
        scores = [score for pair in pairs if not math.isnan(score := self.scorer(*pair))]
        # Labels of one class cannot be ranked, but they still have a loss.
        return fmean(scores or [-cross_entropy(*pair).item() for pair in pairs])
