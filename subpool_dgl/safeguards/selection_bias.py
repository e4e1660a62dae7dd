"""Detects labels that are not a random sample of the target, and corrects the class prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..ensemble.context import FitContext, Predictor
from ..ensemble.ensemble import Ensemble
from ..ensemble.findings import SelectionBias
from ..ensemble.schema import Schema
from ..errors import emit_note
from ..features.labels import mask_labelable_nodes, read_audit_flags
from ..features.prepared import GraphStore
from ..features.splits import Split
from .base import Safeguard

# The test needs this many labeled and unlabeled nodes, and samples at most that many of each.
MIN_LABELED_NODES, MIN_UNLABELED_NODES, MAX_COMPARED_NODES = 3, 20, 5000
# Labels are biased if a class's mean predicted probability is this many times higher on labeled
# than on unlabeled nodes, with this z-score.
MIN_PROBABILITY_RATIO, STRONG_Z_SCORE = 1.4, 3.5
# The weaker z-score suffices if the class's label odds are this many times the predicted odds.
MIN_ODDS_RATIO, WEAK_Z_SCORE = 4, 2
# Biased labels come from a queue if the predictions separate labeled from unlabeled nodes with this
# ROC-AUC, or if this fraction of the labels has the favored class.
QUEUE_AUC, QUEUE_CLASS_FRACTION = 0.8, 0.75
# With this many randomly audited labels, a queue's labels are safe to train on. It is also the
# pseudo-count of the predicted class prior.
MIN_AUDITED_LABELS = 20


@dataclass(frozen=True)
class SelectionBiasSafeguard(Safeguard):
    """Keeps a queue's labels from training, and other biased labels from setting the prior."""

    predictor: Predictor

    def transform_inputs(self, context: FitContext) -> FitContext:
        ensemble, target = context.ensemble, context.target
        if ensemble is None or target is None:
            return context
        if not (target.has_auto_validation or should_test_selection_bias(ensemble.schema, target)):
            return context
        bias = detect_selection_bias(self.predictor, ensemble, target, context.store)
        if bias and len(target.fit_labels):
            emit_note(f"{target.data.name}: {_describe_bias(bias)}")
        if bias and bias.is_queue:
            context = replace(context, target=Split(target.data), mode="none")
        return replace(context, selection_bias=bias)

    def adjust_ensemble(self, ensemble: Ensemble, context: FitContext) -> Ensemble:
        finding, target = context.selection_bias, context.target
        summary = replace(ensemble.summary, selection_bias=finding)
        if finding and target and len(target.fit_labels):
            if summary.target_only:
                target_only = self.adjust_ensemble(summary.target_only, context)
                summary = replace(summary, target_only=target_only)
            ids = finding.unlabeled_ids
            log_probabilities = self.predictor.run_ensemble(ensemble, target, context.store, ids)
            shift = fit_prior_shift(log_probabilities, finding.class_prior)
            ensemble = replace(ensemble, bias=tuple((shift + ensemble.bias_tensor).tolist()))
        return replace(ensemble, summary=summary)


def should_test_selection_bias(schema: Schema, target: Split) -> bool:
    """Return whether the target's labels are audited, or have significantly more of some class
    than the source's. Otherwise `detect_selection_bias` is not worth its cost."""
    if target.data.paper_protocol:
        return False
    prior, nodes = torch.tensor(schema.class_prior), schema.remap_split(target).non_test_labels
    if not len(prior) or (read_audit_flags(target.data, nodes.ids) >= 0).any():
        return True
    counts, expected = _count_classes(nodes.labels, len(prior)), len(nodes) * prior
    is_significant = counts > expected + WEAK_Z_SCORE * (expected * (1 - prior)).sqrt()
    return bool((is_significant & (counts > expected + 0.03 * len(nodes))).any())


def detect_selection_bias(
    predictor: Predictor, ensemble: Ensemble, target: Split, store: GraphStore
) -> SelectionBias | None:
    """Return how the labeled nodes differ from the others in the ensemble's predictions, if so."""
    predict = partial(predictor.run_ensemble, ensemble, Split(target.data), store)
    return estimate_selection_bias(ensemble.schema.remap_split(target), lambda i: predict(i).exp())


def estimate_selection_bias(
    split: Split, predict_proba: Callable[[Tensor], Tensor]
) -> SelectionBias | None:
    """Return the result of a two-sample test of labeled against unlabeled nodes, or None.

    Args:
        split: with labels that are indices into the model's classes.
        predict_proba: maps node indices to the probabilities of a model that saw no such label.
    """
    nodes, is_unlabeled = split.non_test_labels, torch.from_numpy(mask_labelable_nodes(split.data))
    is_unlabeled[torch.cat([nodes.ids, split.earlier.ids])] = False
    unlabeled_ids = is_unlabeled.nonzero()[:, 0]
    is_testable = len(nodes) >= MIN_LABELED_NODES and len(unlabeled_ids) >= MIN_UNLABELED_NODES
    if not is_testable or split.data.paper_protocol:
        return None
    labeled_ids, unlabeled_ids = _sample_ids(nodes.ids), _sample_ids(unlabeled_ids)
    probabilities = predict_proba(torch.cat([labeled_ids, unlabeled_ids]))
    labeled, unlabeled = probabilities.split([len(labeled_ids), len(unlabeled_ids)])
    predicted_prior, class_count = unlabeled.mean(0), probabilities.shape[1]
    ratios = labeled.mean(0) / predicted_prior.clamp(min=1e-9)
    standard_errors = probabilities.std(0) * (1 / len(labeled) + 1 / len(unlabeled)) ** 0.5
    z_scores = (labeled.mean(0) - predicted_prior) / standard_errors.clamp(min=1e-9)
    z_score, favored = z_scores.max(0)

    reference = unlabeled[:, favored].sort().values
    ranks = torch.searchsorted(reference, labeled[:, favored].contiguous())
    is_separable = ranks.double().mean() / len(unlabeled) >= QUEUE_AUC
    counts = _count_classes(nodes.labels, class_count)
    odds = counts[favored] / (len(nodes) - counts[favored] + 1)
    has_high_odds = odds > MIN_ODDS_RATIO * predicted_prior[favored].logit().exp()
    is_large = ratios[favored] >= MIN_PROBABILITY_RATIO or is_separable
    is_skewed = z_score >= WEAK_Z_SCORE and has_high_odds and counts[favored] >= 5
    is_biased = is_skewed or (z_score >= STRONG_Z_SCORE and is_large)

    flags = read_audit_flags(split.data, torch.cat([nodes.ids, split.test.ids]))
    if (flags == 1).sum() >= MIN_AUDITED_LABELS and (is_biased or (flags == 0).any()):
        audited_counts = _count_classes(nodes.labels[flags[: len(nodes)] == 1], class_count)
        prior = audited_counts + MIN_AUDITED_LABELS * predicted_prior
        return SelectionBias(unlabeled_ids, prior / prior.sum(), is_queue=False, is_audited=True)
    if not is_biased:
        return None
    is_queue = is_separable or counts[favored] >= QUEUE_CLASS_FRACTION * len(nodes)
    # With more than two classes, reweighted label counts estimate the prior better than the model.
    prior = predicted_prior if class_count == 2 else (counts + 1) / ratios.clamp(min=1e-9)
    return SelectionBias(unlabeled_ids, prior / prior.sum(), bool(is_queue))


def fit_prior_shift(log_probabilities: Tensor, class_prior: Tensor) -> Tensor:
    """Return the logit offsets that give the mean prediction `class_prior`, by iterative scaling.

    Args:
        log_probabilities: shape (node_count, class_count). Classes beyond `class_prior` get 0.
    """
    count, shift = len(class_prior), log_probabilities.new_zeros(log_probabilities.shape[1])
    for _ in range(200):
        mean = (log_probabilities + shift).softmax(1).mean(0)[:count].clamp(min=1e-12)
        shift[:count] += (class_prior.clamp(min=1e-12) * mean.sum() / mean).log()
    return shift


def _describe_bias(bias: SelectionBias) -> str:
    if bias.is_audited:
        return "only its audited labels were drawn at random, so they set the shares and score"
    if bias.is_queue:
        return (
            "its labels are of the nodes that rank highest, as from a review queue, so they do "
            f"not train: they would beside {MIN_AUDITED_LABELS} that were drawn with --audit"
        )
    return "its labelled nodes are unlike the others, so they do not set the class shares"


def _count_classes(labels: Tensor, class_count: int) -> Tensor:
    return labels.bincount(minlength=class_count)[:class_count]


def _sample_ids(ids: Tensor) -> Tensor:
    rows = np.random.default_rng(0).permutation(len(ids))[:MAX_COMPARED_NODES]
    return ids[torch.from_numpy(np.sort(rows))]
