"""What every member of an ensemble implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from ...features.labels import NO_LABELS, LabeledNodes
from ...features.prepared import PreparedGraph

type StoredFields = Mapping[str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Member(ABC):
    """A fitted model that gives logits.

    Attributes:
        kind: the type's stable id in model files.
        stored_fields: maps each of the type's keys in a model file to the field that it holds.
        reads_labels: whether a prediction reads the labels of the graph's other nodes.
        design: the display name of the model type, which no logic interprets.
        ordinal: numbers the members of one ensemble that have the same design.
        origin: as in `Candidate`, or "" for the only member of a model that chooses nothing.
    """

    kind: ClassVar[str]
    stored_fields: ClassVar[StoredFields] = frozendict()
    reads_labels: ClassVar[bool] = False

    design: str = "model"
    ordinal: int = 1
    origin: str = ""

    @property
    def title(self) -> str:
        return self.design if self.ordinal == 1 else f"{self.design} ({self.ordinal})"

    @property
    def name(self) -> str:
        return f"{self.title}, {self.origin}" if self.origin else self.title

    @abstractmethod
    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        """Return host logits of shape (node_count, class_count), for `ids` or all nodes."""

    @abstractmethod
    def compute_embeddings(self, graph: PreparedGraph) -> Tensor:
        """Return a pooled embedding for every node, on the host."""

    def compute_unlabeled_logits(self, graph: PreparedGraph, ids: Tensor) -> Tensor:
        """Return `compute_logits` without any known label."""
        return self.compute_logits(graph, NO_LABELS, ids)
