"""Ranks a graph's unlabeled nodes, and decides how long a queue of them may be."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ensemble.context import Predictor
from ..ensemble.held_out import HeldOutPredictions
from ..errors import InputError, emit_note
from ..features.labels import mask_node_types, read_earlier_labels, read_labels
from ..features.prepared import GraphStore
from ..features.splits import Split
from ..safeguards.selection_bias import detect_selection_bias
from .calibration import MIN_OUTCOME_COUNT, PrecisionEstimate, update_calibration

NOT_CALIBRATED = (
    f"the model has not been checked on {MIN_OUTCOME_COUNT} held-out labels of that class and of "
    "others"
)


@dataclass(frozen=True)
class Ranking:
    """The unlabeled nodes by descending probability of one class. `estimate` needs calibration."""

    class_index: int
    ids: Tensor
    probabilities: Tensor
    estimate: PrecisionEstimate | None

    @classmethod
    def from_predictor(
        cls, model: Predictor, split: Split, class_index: int, store: GraphStore
    ) -> Ranking:
        data, outputs = split.data, model.run_ensemble(model.ensemble, split, store)
        is_eligible = torch.from_numpy(mask_node_types(data, model.ensemble.schema.node_types))
        is_eligible &= read_labels(data) < 0
        ids = is_eligible.index_fill(0, read_earlier_labels(data).ids, False).nonzero()[:, 0]
        # Log-odds still order the nodes whose probabilities have rounded to 1.
        others = outputs[ids].index_fill(1, torch.tensor(class_index), -torch.inf).logsumexp(1)
        ids = ids[(outputs[ids, class_index] - others).argsort(descending=True, stable=True)]
        calibration = _select_calibration(model, Split.from_masks(data, model.seed), outputs, store)
        scores, estimate = outputs[ids, class_index], None
        if calibration is not None:
            estimate = PrecisionEstimate.from_outcomes(calibration[class_index], scores)
        return cls(class_index, ids, scores.exp(), estimate)

    def choose_length(self, top: int | None, precision: float | None) -> int:
        """Return the largest length within `top` that supports `precision`. Raise if none does."""
        if precision is None or not len(self.ids):
            return len(self.ids[:top])
        if self.estimate is None:
            raise InputError(
                f"no precision can be promised, since {NOT_CALIBRATED}: ask for --top, or label "
                "some of the target's nodes, drawn at random, and train again"
            )
        bounds = self.estimate.precision[:top]
        if not (bounds >= precision).any():
            best = max(0, int(100 * bounds.max())) / 100
            length = np.flatnonzero(bounds >= best).max(initial=0) + 1
            raise InputError(
                f"the held-out labels cannot support a precision of {precision:g}: the best that "
                f"they can is {best:g}, for the top {length:,}"
            )
        return int(np.flatnonzero(bounds >= precision)[-1]) + 1

    def estimate_hits(self, length: int) -> float:
        if self.estimate is None:
            emit_note(f"the expected hits are the model's own guess, since {NOT_CALIBRATED}")
            return self.probabilities[:length].sum().item()
        return float(self.estimate.hits[length - 1]) if length else 0.0

    def sample_audit_rows(self, length: int, count: int, seed: int) -> Tensor:
        """Return `count` ascending indices into the ranking, drawn from those after `length`."""
        rows_by_id = self.ids[length:].argsort()
        sample = np.random.default_rng(seed).permutation(len(rows_by_id))[:count]
        return length + rows_by_id[torch.from_numpy(sample)].sort().values


def _select_calibration(
    model: Predictor, split: Split, log_probabilities: Tensor, store: GraphStore
) -> Tensor | None:
    """Return the model's calibration, or that of the graph's held-out labels if they are more."""
    ensemble = model.ensemble
    is_held_out = ensemble.label_record.mask_held_out(split.data, split.non_test_labels)
    if not is_held_out.any():
        return ensemble.calibration
    nodes = ensemble.schema.remap_split(split).non_test_labels[is_held_out]
    outputs = log_probabilities[nodes.ids]
    held_out = HeldOutPredictions(ensemble.schema.classes, nodes.ids, nodes.labels, outputs)
    is_biased = detect_selection_bias(model, ensemble, split, store) is not None
    return update_calibration(ensemble, held_out, split.data, is_biased).calibration
