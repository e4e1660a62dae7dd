"""What the safeguards find in a fit, as plain values that an ensemble and a context carry."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class LeakyFeature:
    """A column that alone predicts the sources' labels, and may be unavailable when predicting.

    Attributes:
        missing_fraction: in the sources.
        categories: its values in the sources, if it is text with few distinct values.
    """

    name: str
    missing_fraction: float
    categories: Sequence[str] | None


@dataclass(frozen=True)
class SelectionBias:
    """How a target's labeled nodes differ from its unlabeled ones.

    Attributes:
        unlabeled_ids: a sample of the nodes without a label that a model may read.
        class_prior: the estimated class distribution of those nodes.
        is_queue: the labels are of top-ranked nodes, and too unrepresentative to train on.
        is_audited: enough labels were drawn at random to represent the unlabeled nodes.
    """

    unlabeled_ids: Tensor
    class_prior: Tensor
    is_queue: bool
    is_audited: bool = False
