"""The labels of one stage of a stacked fit, and the evaluation of members on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..features.classes import ClassWeight, compute_class_weights
from ..features.labels import NO_LABELS
from ..features.prepared import PreparedGraph
from ..features.splits import Split
from ..training.loop import History
from ..training.process_group import ProcessGroup
from . import config
from .candidates import Candidate
from .ensemble import pad_logits
from .members.base import Member
from .schema import Schema
from .stacking import StackingTargets
from .training_data import LabeledSamples, TrainingData, compute_log_prior


@dataclass(frozen=True, eq=False)
class FittedCandidate:
    """A fitted member with its held-out logits.

    Attributes:
        logits: a row for each of the stage's `all_samples`, which is NaN where the member has no
            prediction that was made without that label.
        factory_name: the stable name of the factory that fitted it in this stage, if one did.
    """

    member: Member
    result: Candidate
    logits: Tensor
    factory_name: str = ""


class Stage:
    """The sources' labels in pre-training, or the target's in fine-tuning.

    Attributes:
        splits: each graph with its labels, as indices into the schema's classes.
        data: those labels, subsampled to a size that the members can afford.
        targets: the stacking targets, with a row for each of `data.all_samples`.
        is_held_out: a mask of the rows whose labels no earlier stage has trained on.
    """

    def __init__(
        self,
        schema: Schema,
        splits: Sequence[tuple[PreparedGraph, Split]],
        class_weight: ClassWeight,
        seed: int,
        group: ProcessGroup,
        recorded_ids: Tensor = NO_LABELS.ids,
    ) -> None:
        self.schema, self.group, class_count = schema, group, len(schema.classes)
        self.splits = [(graph, schema.remap_split(split)) for graph, split in splits]
        training = LabeledSamples.from_parts([(g, split.fit_labels) for g, split in self.splits])
        validation = LabeledSamples.from_parts(
            [(g, NO_LABELS if s.has_auto_validation else s.validation) for g, s in self.splits]
        )
        labels = (training + validation).labels
        self.class_weights = compute_class_weights(class_weight, schema.classes, labels)
        self.can_train = len(training.labels.unique()) > 1
        self.max_stacking_rows = max(
            config.MIN_STACKING_LABELS, config.MAX_STACKING_ELEMENTS // class_count
        )
        max_training_rows = min(
            config.MAX_TRAINING_LABELS, config.MAX_TRAINING_ELEMENTS // class_count
        )
        self.data = TrainingData(
            training.subsample_classes(max_training_rows, seed),
            validation.subsample_classes(
                min(config.MAX_TRAINING_LABELS, self.max_stacking_rows), seed
            ),
            class_count,
            seed,
        )
        samples = self.data.all_samples
        self.is_held_out, weights = ~torch.isin(samples.ids, recorded_ids), samples.weights
        if self.class_weights is not None:
            weights = weights * self.class_weights[samples.labels]
        fits_bias = (torch.arange(len(samples)) < len(self.data.training)) & self.can_train
        self.targets = StackingTargets(samples.labels, weights / weights.mean(), fits_bias)
        prior_targets = self.targets[fits_bias] if self.can_train else self.targets
        self.log_prior = compute_log_prior(prior_targets.labels, class_count, prior_targets.weights)

    def evaluate_member(
        self, member: Member, logits: Tensor, history: History | None = None
    ) -> FittedCandidate:
        """Return the candidate of `member`, scored on its held-out `logits` plus the log prior."""
        logits = pad_logits(logits, self.data.class_count)
        rows = self.select_stacking_rows(~logits[:, 0].isnan())
        outputs, labels = logits[rows] + self.log_prior, self.targets.labels[rows]
        loss = cross_entropy(outputs, labels).item()
        score = self.schema.compute_score(outputs, labels)
        result = Candidate(member.title, member.origin, loss, score, history=history or History())
        return FittedCandidate(member, result, logits)

    def evaluate_members(self, *fitted: tuple[Member, Tensor]) -> list[FittedCandidate]:
        """Return the candidates of (member, logits) pairs. All processes take those of rank 0."""
        return [self.evaluate_member(*pair) for pair in self.group.broadcast_object(fitted)]

    def select_stacking_rows(self, mask: Tensor) -> Tensor:
        """Return the indices under `mask`, or a seeded sample of `max_stacking_rows` of them."""
        rows = mask.nonzero()[:, 0]
        if len(rows) <= self.max_stacking_rows:
            return rows
        generator = torch.Generator().manual_seed(self.data.seed)
        return rows[torch.randperm(len(rows), generator=generator)[: self.max_stacking_rows]]
