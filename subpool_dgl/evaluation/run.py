"""One seed of one method on a job: training, held-out scoring, and the verdict."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor
lazy import pandas as pd

from ..data.graph_data import GraphData
from ..devices import standard_defaults
from ..diagnostics.verdict import Verdict, compare_with_controls
from ..ensemble.context import FitContext
from ..ensemble.findings import SelectionBias
from ..ensemble.held_out import HeldOutPredictions
from ..ensemble.label_record import TrainingLabelRecord
from ..errors import InputError
from ..estimators.estimator import UNKNOWN_HISTORY, Estimator
from ..features.labels import NO_LABELS, read_audit_flags
from ..features.prepared import GraphStore
from ..features.splits import Split, is_same_graph, restore_node_order
from ..review.calibration import update_calibration
from ..review.tables import build_predictions_table
from ..safeguards.leakage import select_ensemble
from ..safeguards.selection_bias import detect_selection_bias, should_test_selection_bias
from .job import Job
from .methods import METHODS, Method, configure_finetuning
from .overlap import OverlapScore

FOLD_COUNT = 5
# Cross-fitting stops once this many labels of every class have been scored.
SCORED_LABELS_PER_CLASS = 200
NO_HELD_OUT_LABELS = "The model had seen a label of every labelled node, so none is held out."
NO_LABEL_RECORD = f"No label is known to be held out: {UNKNOWN_HISTORY}."
QUEUE_LABELS = "The target's labels are of the nodes that rank highest, and say little of the rest."


@dataclass(frozen=True)
class Run:
    """Scores are in percent, and NaN where the held-out labels give none.

    Attributes:
        majority: the score of always predicting the most frequent class.
        held_out: the predictions that `score` is of, for nodes that had no label in a source.
        overlap: the score on the other labeled nodes.
        is_representative: False if the target's labels have a selection bias.
    """

    seed: int
    seconds: float
    score: float
    majority: float
    held_out: HeldOutPredictions | None
    overlap: OverlapScore | None
    is_representative: bool
    model: Estimator | None
    verdict: Verdict | None


@standard_defaults()
def run_once(
    job: Job,
    method: Method,
    seed: int,
    *,
    keep_model: bool = False,
    verdict: bool = False,
    store: GraphStore | None = None,
    pretrained: Estimator | None = None,
) -> Run:
    """Train and score `method`.

    Args:
        keep_model: also return a model for use, which a cross-fitted job trains on all labels.
        verdict: also compare with training from scratch.
        pretrained: the result of `job.pretrain`, if the caller has it already.
    """
    start_time, store = time.perf_counter(), store or GraphStore(keeps_sources=False)
    context, settings = job.create_context(seed, store), job.get_settings(method)
    start, target = pretrained or job.pretrain(method, context, seed), context.get_target()
    bias = _detect_bias(job, method, start, context, seed)
    store.release_sources(job.target)

    def finetune_model(split: Split, needs_fallback: bool) -> Estimator:
        model = start if needs_fallback else _drop_fallback(start, job.target)
        fold_context = replace(context, target=_restrict_labels(job, split))
        return method.finetune(model, fold_context, settings)

    record, is_finetuned = _build_label_record(job, context), settings.finetune != "none"
    folds = _create_scored_splits(job, target, seed, is_finetuned) if record.is_complete else []
    models = [finetune_model(fold, keep_model and not job.is_cross_fitted) for fold in folds]
    predictions = _predict_folds(job, models, [_restrict_labels(job, f) for f in folds], store)
    model = None
    if keep_model:
        model = models[0] if models and not job.is_cross_fitted else finetune_model(target, True)
    seconds = time.perf_counter() - start_time

    labels = target.non_test_labels if job.is_cross_fitted else target.test
    overlap_ids = labels.ids[record.mask_recorded(target.data, labels)]
    held_out = _filter_nodes(predictions, overlap_ids, invert=True)
    overlapping = _filter_nodes(predictions, overlap_ids)
    if model and held_out:
        remapped = held_out.remap_classes(model.ensemble.schema.classes, job.target)
        calibrated = update_calibration(model.ensemble, remapped, job.target, bool(bias))
        model = model.clone_with_ensemble(calibrated)
    if held_out and bias and bias.is_audited:
        is_audited = read_audit_flags(job.target, held_out.ids) == 1
        held_out = _filter_nodes(held_out, held_out.ids[is_audited])

    sources = context.sources
    overlap = OverlapScore.from_predictions(job, sources, overlapping) if overlapping else None
    comparison = None
    if verdict and method.name != "scratch":
        obstacles = {
            NO_LABEL_RECORD: not record.is_complete,
            QUEUE_LABELS: bias and bias.is_queue,
            NO_HELD_OUT_LABELS: overlapping and not held_out,
        }
        reason = next((text for text, applies in obstacles.items() if applies), "")
        trained = dict(zip(folds, models, strict=True)) if is_finetuned else {}
        controls = _predict_controls(job, start, context, seed, trained, overlap_ids)
        controls = iter(()) if reason else controls
        comparison = compare_with_controls(held_out, controls, job.metric, job.is_cross_fitted)
        overlap_count = overlap.nodes if overlap else 0
        reason = reason or comparison.reason
        comparison = replace(comparison, seen_in_source=overlap_count, reason=reason)
    return Run(
        seed=seed,
        seconds=seconds,
        score=held_out.compute_score(job.metric) if held_out else math.nan,
        majority=held_out.compute_majority_score(job.metric) if held_out else math.nan,
        held_out=held_out,
        overlap=overlap,
        is_representative=not bias or bias.is_audited,
        model=model,
        verdict=comparison,
    )


@standard_defaults()
def build_run_predictions(job: Job, run: Run, store: GraphStore) -> pd.DataFrame:
    """Return the kept model's table, in which a scored label has its held-out prediction."""
    model, data = cast(Estimator, run.model), job.original_target
    target = _restrict_labels(job, job.create_context(run.seed, store).get_target())
    outputs = model.run_ensemble(model.ensemble, target, store)
    is_held_out = torch.zeros(len(outputs), dtype=torch.bool)
    if run.held_out:
        remapped = run.held_out.remap_classes(model.ensemble.schema.classes, job.target)
        outputs[remapped.ids], is_held_out[remapped.ids] = remapped.log_probabilities, True
    outputs, is_held_out = restore_node_order(data, outputs), restore_node_order(data, is_held_out)
    return build_predictions_table(model.ensemble, data, outputs, is_held_out)


def _detect_bias(
    job: Job, method: Method, start: Estimator, context: FitContext, seed: int
) -> SelectionBias | None:
    """Test all of the target's labels. For a method without pre-training, ERM predicts instead."""
    target = context.get_target()
    if not job.is_cross_fitted:
        target = replace(target, train=target.non_test_labels | target.test, validation=NO_LABELS)
    if not (start.is_fitted or should_test_selection_bias(job.schema, target)):
        return None
    model = start if start.is_fitted else job.pretrain(METHODS["erm"], context, seed)
    bias = detect_selection_bias(model, model.ensemble, target, context.store)
    if bias and bias.is_queue and method.name == "scratch" and not start.is_fitted:
        raise InputError(
            f"{job.target.name}: its labels are of the nodes that rank highest, as from a review "
            "queue, so scratch would learn nothing of the others: use a method with a source"
        )
    return bias


def _drop_fallback(model: Estimator, target: GraphData) -> Estimator:
    """Return `model` with only the ensemble that suits `target`, which halves the fine-tuning."""
    if not model.is_fitted:
        return model
    ensemble = select_ensemble(model.ensemble, target)
    return model.clone_with_ensemble(replace(ensemble, leaky_features=(), fallback=None))


def _build_label_record(job: Job, context: FitContext) -> TrainingLabelRecord:
    """Return the record of the labels that are trained on before the target's."""
    if job.start:
        return job.start.label_record
    validation = [s for s in context.validation if not is_same_graph(s.data, job.target)]
    return TrainingLabelRecord().add_splits([*context.sources, *validation])


def _restrict_labels(job: Job, target: Split) -> Split:
    """Without fine-tuning, remove the training labels, and the validation labels unless used."""
    if job.settings.finetune != "none":
        return target
    validation = target.validation if job.target_validates else NO_LABELS
    return replace(target, train=NO_LABELS, validation=validation, has_auto_validation=False)


def _create_scored_splits(job: Job, target: Split, seed: int, is_finetuned: bool) -> list[Split]:
    """Return the target's own split, or as many folds as the rarest class needs."""
    if not job.is_cross_fitted:
        return [target] if len(target.test) else []
    if not is_finetuned:
        return Split.create_folds(target.data, 1, seed)
    counts = target.non_test_labels.labels.unique(return_counts=True)[1]
    count = FOLD_COUNT * SCORED_LABELS_PER_CLASS / counts.min() if counts.sum() > 1 else 0
    return Split.create_folds(target.data, FOLD_COUNT, seed)[: math.ceil(count)]


def _predict_folds(
    job: Job, models: Sequence[Estimator], folds: Sequence[Split], store: GraphStore
) -> HeldOutPredictions | None:
    pairs = zip(models, folds, strict=True)
    results = [HeldOutPredictions.from_predictor(m, f, job.classes, store) for m, f in pairs]
    return HeldOutPredictions.concatenate_folds(results)


def _predict_controls(
    job: Job,
    start: Estimator,
    context: FitContext,
    seed: int,
    trained: dict[Split, Estimator],
    excluded_ids: Tensor,
) -> Iterator[HeldOutPredictions]:
    """Yield the predictions of models without the source, for the same held-out labels."""
    target = context.get_target()
    folds = list(trained) or _create_scored_splits(job, target, seed, is_finetuned=True)
    context = configure_finetuning(context, job.settings)
    controls = (trained.get(f, start).create_controls(replace(context, target=f)) for f in folds)
    for models in zip(*controls, strict=False):
        predictions = _predict_folds(job, models, folds, context.store)
        if control := _filter_nodes(predictions, excluded_ids, invert=True):
            yield control


def _filter_nodes(
    predictions: HeldOutPredictions | None, ids: Tensor, invert: bool = False
) -> HeldOutPredictions | None:
    """Return the rows of `ids`, or with `invert` the others. No rows give None."""
    if predictions is None:
        return None
    mask = torch.isin(predictions.ids, ids, invert=invert)
    return predictions[mask] if mask.any() else None
