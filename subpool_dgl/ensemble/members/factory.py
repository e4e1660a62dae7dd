"""The interface through which the ensemble builder fits members."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from ...features.projection import FeatureProjector
from ...sampling import KHop
from ...training.network import Architecture
from ...training.trainer import Trainer
from ..stage import FittedCandidate, Stage
from ..training_data import TrainingData


class Role(Enum):
    """How a stage weights a factory's candidates."""

    LINEAR = auto()  # cheap, with held-out logits for every label
    TEXT = auto()  # likewise, but with its own prior weight on the source
    PROPAGATION = auto()  # reads known labels, and gets a weight only on significant evidence
    TREES = auto()  # costly, with held-out logits for one fold or the validation set
    NETWORK = auto()  # likewise, and stacked last


@dataclass(frozen=True)
class NetworkOptions:
    """The estimator's settings for network members.

    Attributes:
        architecture: the user's, with the SP++ sampler.
        is_requested: whether the user chose a backbone, which is then always trained.
    """

    architecture: Architecture
    khop: KHop
    epochs: int
    trainer: Trainer
    is_requested: bool


@dataclass(frozen=True)
class MemberContext:
    """What a factory fits on.

    Attributes:
        origin: "source only" in pre-training, and "scratch" on the target.
        learners: on the target, the cheap candidates, once they have been fitted.
    """

    stage: Stage
    origin: str
    projector: FeatureProjector
    networks: NetworkOptions
    learners: Sequence[FittedCandidate] = ()

    @property
    def data(self) -> TrainingData:
        return self.stage.data


class MemberFactory(Protocol):
    @property
    def name(self) -> str:
        """A stable id, which logic may compare."""

    @property
    def design(self) -> str:
        """The display name."""

    @property
    def role(self) -> Role: ...

    def is_applicable(self, context: MemberContext) -> bool:
        """Return whether the member suits these features and labels, and is affordable."""

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        """Return the fitted member, or several that share one fit, with held-out logits."""
