"""The members that a fit tried, with their held-out results."""

import math
from dataclasses import dataclass, field

from ..training.loop import History

SOURCE_ONLY, FINE_TUNED, SCRATCH = ORIGINS = "source only", "fine-tuned", "scratch"


@dataclass(frozen=True)
class Candidate:
    """One entry of `candidates_`. `--json` writes these fields, but for `history`.

    Attributes:
        design: the display name of the model type.
        origin: "source only", "fine-tuned" or "scratch".
        loss, score: of this model alone, on labels that it did not train on.
        weight: its fraction of the ensemble's total weight.
        left_out: why it was not trained, if it was not.
    """

    design: str
    origin: str
    loss: float = math.nan
    score: float = math.nan
    weight: float = 0.0
    left_out: str = ""
    history: History = field(default_factory=History, repr=False)

    @property
    def name(self) -> str:
        return f"{self.design}, {self.origin}"
