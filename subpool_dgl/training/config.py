"""The length and the rates of a training."""

import math
from dataclasses import dataclass, replace

from ..errors import check_count, check_number
from ..settings import Steps

MAX_EPOCHS = 10_000_000
# While the loss is above `plateau_loss`, early stopping waits for at least this many steps.
MIN_PLATEAU_STEPS = 100
# The least patience, in epochs, that a patience in steps converts to.
MIN_PATIENCE = 3


@dataclass(frozen=True)
class TrainingConfig:
    """Training stops after `patience` epochs in which the best score did not rise by `min_delta`.

    Attributes:
        penalty: an L2 term in the loss. It shrinks rarely used weights far more than AdamW's
            `weight_decay` does.
        plateau_loss: a training loss above this means that learning has not begun.
    """

    epochs: int
    lr: float
    weight_decay: float = 0.0
    patience: int | None = None
    penalty: float = 0.0
    min_delta: float = 0.0
    plateau_loss: float = math.inf

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, 0, MAX_EPOCHS)
        check_number("lr", self.lr, 0)
        check_number("weight_decay", self.weight_decay, 0)
        if self.patience is not None:
            check_count("patience", self.patience, 1)

    def convert_to_epochs(self, steps_per_epoch: int) -> TrainingConfig:
        """Return a copy in which the counts that are `Steps` are epochs."""
        epochs, patience = self.epochs, self.patience
        if isinstance(epochs, Steps):
            epochs = math.ceil(epochs / steps_per_epoch)
        if isinstance(patience, Steps):
            patience = max(math.ceil(patience / steps_per_epoch), MIN_PATIENCE)
        return replace(self, epochs=epochs, patience=patience)
