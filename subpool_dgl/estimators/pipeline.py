"""The fit pipeline: safeguards, then the estimator's members, then the record of the labels.

Each function returns a new `Ensemble`, and modifies neither the estimator nor its arguments.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..data.graph_data import GraphData
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..ensemble.label_record import TrainingLabelRecord
from ..ensemble.schema import Schema
from ..features.classes import validate_class_overlap
from ..review.calibration import update_calibration
from ..safeguards.base import Safeguard
from ..safeguards.leakage import select_ensemble
from ..safeguards.selection_bias import should_test_selection_bias
from .base import BaseEstimator


def pretrain_ensemble(estimator: BaseEstimator, context: FitContext) -> Ensemble:
    """Return an ensemble of `context.sources`, with a fallback if some column leaks the labels."""
    with estimator.activate():
        safeguards = select_safeguards(estimator, context.sources[0].data)
        context = replace(context, uses_features=estimator.features != "structural")
        checked, fallback = _transform_inputs(safeguards, context), None
        if checked.leaky_features:
            excluded = (*checked.excluded_columns, *(f.name for f in checked.leaky_features))
            reduced = replace(context, excluded_columns=excluded, is_fallback=True)
            fallback = _fit_members(estimator, _transform_inputs(safeguards, reduced))
        ensemble = _fit_members(estimator, checked)
        record = TrainingLabelRecord().add_splits([*context.sources, *context.validation])
    ensemble = replace(ensemble, leaky_features=checked.leaky_features, fallback=fallback)
    return replace(ensemble, label_record=record)


def finetune_ensemble(estimator: BaseEstimator, start: Ensemble, context: FitContext) -> Ensemble:
    """Return `start`, and its fallback, after training on the labels of `context.target`."""
    target = context.get_target()
    with estimator.activate():
        start = select_ensemble(start, target.data)
        context = replace(context, recorded_ids=start.label_record.find_recorded_ids(target))
        fallback = start.fallback and _finetune_members(estimator, start.fallback, context)
        ensemble = _finetune_members(estimator, start, context)
        bias, target_only = ensemble.summary.selection_bias, ensemble.summary.target_only
        record = start.label_record.add_splits([] if bias and bias.is_queue else [target])
    target_only = target_only and replace(target_only, label_record=record)
    summary = replace(ensemble.summary, target_only=target_only)
    ensemble = replace(ensemble, leaky_features=start.leaky_features, fallback=fallback)
    return replace(ensemble, label_record=record, summary=summary)


def fit_joint_ensemble(estimator: BaseEstimator, context: FitContext) -> Ensemble:
    """Return an ensemble that is trained on the sources' and the target's labels together."""
    target, source_context = context.get_target(), replace(context, validation=())
    if not len(target.fit_labels):
        return pretrain_ensemble(estimator, source_context)
    with estimator.activate():
        schema = Schema.fit(context.sources, "structural", estimator.directed, estimator.metric)
        validate_class_overlap(schema.classes, target.data)
        safeguards, checked = select_safeguards(estimator, target.data), context
        if should_test_selection_bias(schema, target):
            # Only a model that saw none of the target's labels can tell how they were selected.
            ensemble = pretrain_ensemble(estimator, source_context)
            checked = _transform_inputs(safeguards, replace(source_context, ensemble=ensemble))
        if len(checked.get_target().fit_labels):
            joint_context = replace(context, sources=[*context.sources, target])
            ensemble = pretrain_ensemble(estimator, joint_context)
        return _adjust_ensemble(safeguards, ensemble, checked)


def select_safeguards(estimator: BaseEstimator, data: GraphData) -> tuple[Safeguard, ...]:
    """Return the safeguards for training on `data`. The paper's protocol has none."""
    return () if data.paper_protocol else estimator.safeguards


def _fit_members(estimator: BaseEstimator, context: FitContext) -> Ensemble:
    settings = estimator.features, estimator.directed, estimator.metric
    schema = Schema.fit(context.sources, *settings, context.excluded_columns)
    return estimator.fit_members(context, replace(schema, profiles=context.profiles))


def _finetune_members(estimator: BaseEstimator, start: Ensemble, context: FitContext) -> Ensemble:
    safeguards = select_safeguards(estimator, context.get_target().data)
    start = replace(start, summary=replace(start.summary, selection_bias=None))
    context = _transform_inputs(safeguards, replace(context, ensemble=start))
    target = context.get_target()
    schema = start.schema.extend_to_target(target, estimator.metric)
    trained, held_out = estimator.finetune_members(start, context, schema)
    ensemble = _adjust_ensemble(safeguards, trained, context)
    if held_out is None:
        return ensemble
    held_out = held_out[~torch.isin(held_out.ids, context.recorded_ids)]
    # The calibration must describe the adjusted ensemble.
    logits = held_out.log_probabilities + (ensemble.bias_tensor - trained.bias_tensor)
    held_out = replace(held_out, log_probabilities=logits.log_softmax(1))
    return update_calibration(ensemble, held_out, target.data, bool(context.selection_bias))


def _transform_inputs(safeguards: Sequence[Safeguard], context: FitContext) -> FitContext:
    for safeguard in safeguards:
        context = safeguard.transform_inputs(context)
    return context


def _adjust_ensemble(
    safeguards: Sequence[Safeguard], ensemble: Ensemble, context: FitContext
) -> Ensemble:
    for safeguard in safeguards:
        ensemble = safeguard.adjust_ensemble(ensemble, context)
    return ensemble
