"""Pre-training: fixed prior weights for the sources' members, moved part of the way by stacking."""

from dataclasses import replace
from functools import partial

import torch

from ..features.projection import FeatureProjector
from ..sampling import RandomWalk
from . import config
from .builder import EnsembleBuilder, EnsembleWeights
from .candidates import SOURCE_ONLY
from .ensemble import Ensemble
from .members.factory import MemberContext, NetworkOptions, Role
from .members.registry import SOURCE_FACTORIES
from .members.ridge import STRUCTURE_RIDGE
from .members.self_training import SelfTrainingTextModel, compute_propagation_weight
from .stacking import WeightPrior
from .stage import FittedCandidate, Stage


def fit_source_ensemble(stage: Stage, walks: RandomWalk, networks: NetworkOptions) -> Ensemble:
    """Return an ensemble of all candidates, however poor, since a target may favor any of them."""
    builder, training = EnsembleBuilder(stage), stage.data.training
    projector = FeatureProjector.fit(training.graphs, walks).fit_class_means(training.parts)
    context = MemberContext(stage, SOURCE_ONLY, projector, networks)
    fit_role = partial(builder.fit_candidates, SOURCE_FACTORIES, context=context)

    linear, text = fit_role(Role.LINEAR), fit_role(Role.TEXT)
    text_weight = _compute_text_weight(text, projector) if linear else 1.0
    trees = fit_role(Role.TREES) if text_weight < 1 else []
    trees_weight = (1 - text_weight) * config.TREES_FRACTION * bool(trees)
    prior = {candidate: (1 - text_weight - trees_weight) / len(linear) for candidate in linear}
    prior |= dict.fromkeys(text[:1], text_weight)
    if trees:
        # Each tree member holds out another fold, so they are stacked as one candidate.
        forest = replace(trees[0], logits=torch.stack([t.logits for t in trees]).nanmean(0))
        prior[forest] = trees_weight
    builder.validate_candidates(prior)

    # The text model's logits include the class prior already.
    fitted = EnsembleWeights(prior, (1 - text_weight) * stage.log_prior)
    if text_weight < 1:
        stacked = builder.fit_weights({c: WeightPrior(w) for c, w in prior.items()}, fitted.bias)
        total = sum(stacked.weights.values())
        fitted = EnsembleWeights({c: total * w for c, w in prior.items()}, stacked.bias)
        fitted = fitted.interpolate_weights(stacked, config.SOURCE_SHRINKAGE)
    for candidate in () if projector.has_features else linear:
        if candidate.factory_name == STRUCTURE_RIDGE.name:
            structural = EnsembleWeights({candidate: 1}, stage.log_prior)
            fitted = fitted.interpolate_weights(structural, config.STRUCTURE_WEIGHT)
    extended = builder.add_holdout_members(fitted, fit_role(Role.NETWORK))
    fitted = fitted.interpolate_weights(extended, config.SOURCE_SHRINKAGE)

    weights = fitted.weights | dict.fromkeys(text[1:], 0.0)
    if trees:
        unit = weights.pop(forest) / sum(config.TREE_VIEW_WEIGHTS[: len(trees)])
        weights |= {
            c: unit * weight for c, weight in zip(trees, config.TREE_VIEW_WEIGHTS, strict=False)
        }
    return builder.build_ensemble(EnsembleWeights(weights, fitted.bias), builder.skipped, 0)


def _compute_text_weight(text: list[FittedCandidate], projector: FeatureProjector) -> float:
    """Return the first text model's prior weight, which is up to 1 in a homophilous text graph."""
    if not text:
        return 0.0
    member = text[0].member
    if projector.has_columns or not isinstance(member, SelfTrainingTextModel):
        return config.TEXT_WEIGHT
    return 1 - (1 - config.TEXT_WEIGHT) * (1 - compute_propagation_weight(member.homophily))
