"""Fine-tuning: stacks the earlier members with new ones that are fitted on the target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from ..features.projection import FeatureProjector
from ..sampling import RandomWalk
from . import config
from .builder import EnsembleBuilder, EnsembleWeights, average_by_evidence
from .candidates import FINE_TUNED, SCRATCH, SOURCE_ONLY
from .ensemble import Ensemble
from .held_out import HeldOutPredictions
from .members.base import Member
from .members.factory import MemberContext, NetworkOptions, Role
from .members.network import NetworkMember, finetune_network, should_train_networks
from .members.registry import TARGET_FACTORIES
from .stacking import WeightPrior
from .stage import FittedCandidate, Stage


def fit_target_ensemble(
    stage: Stage, source: Ensemble, walks: RandomWalk, networks: NetworkOptions
) -> tuple[Ensemble, HeldOutPredictions]:
    """Return the new ensemble, and its leave-one-out predictions for the target's labels.

    If members could train on the target, `summary.target_only` is the ensemble of those alone.
    """
    builder = EnsembleBuilder(stage)
    fitted, target_only = _fit_target_weights(builder, source, walks, networks)
    skipped = [c for c in source.summary.candidates if c.left_out] + builder.skipped
    skipped = [*{candidate.name: candidate for candidate in skipped}.values()]
    ensemble = builder.build_ensemble(fitted, skipped, config.MIN_WEIGHT_FRACTION)
    if target_only:
        control = builder.build_ensemble(target_only, [], config.MIN_WEIGHT_FRACTION)
        ensemble = replace(ensemble, summary=replace(ensemble.summary, target_only=control))
    return ensemble, builder.predict_held_out(fitted)


def _fit_target_weights(
    builder: EnsembleBuilder, source: Ensemble, walks: RandomWalk, networks: NetworkOptions
) -> tuple[EnsembleWeights, EnsembleWeights | None]:
    """Return the weights with the source's members, and those without them."""
    stage, source_weights = builder.stage, _evaluate_source_members(builder, source)
    bias = _extend_bias(source.bias_tensor, stage.log_prior)
    if not stage.can_train:
        return _average_priors(builder, source_weights, bias, config.TRANSFER_PRECISIONS), None

    context = MemberContext(stage, SCRATCH, _fit_projector(stage, walks), networks)
    fit_role = partial(builder.fit_candidates, TARGET_FACTORIES)
    # Learners predict from features, and propagators from the labels of other nodes.
    learners = fit_role(Role.LINEAR, context) + fit_role(Role.TEXT, context)
    propagators = fit_role(Role.PROPAGATION, context)
    if not learners:
        return _average_priors(builder, source_weights, bias, config.TRANSFER_PRECISIONS), None

    uniform = dict.fromkeys(learners, 1 / len(learners))
    target_only = _average_priors(
        builder, uniform, stage.log_prior, config.TARGET_ONLY_PRECISIONS, propagators
    )
    label_count = len(stage.data.training)
    weight = (
        config.TARGET_MEMBER_WEIGHT * label_count / (label_count + config.HALF_WEIGHT_LABEL_COUNT)
    )
    means = source_weights | dict.fromkeys(learners, weight)
    fitted = _average_priors(builder, means, bias, config.TRANSFER_PRECISIONS, propagators)
    # This drops a misleading source altogether, where its prior alone would keep a part of it.
    penalized_evidence = target_only.negative_log_evidence + config.SOURCE_LOG_ODDS
    fitted = average_by_evidence(
        [fitted, replace(target_only, negative_log_evidence=penalized_evidence)]
    )

    context = replace(context, learners=learners)
    holdout_candidates = fit_role(Role.TREES, context) + fit_role(Role.NETWORK, context)
    finetuned = []
    pretrained = [c for c in source_weights if isinstance(c.member, NetworkMember)]
    if pretrained and should_train_networks(context):
        best = min(pretrained, key=lambda candidate: candidate.result.loss)
        finetune = partial(finetune_network, context, cast(NetworkMember, best.member))
        finetuned = builder.try_candidates(best.result.design, FINE_TUNED, finetune)
    return (
        builder.add_holdout_members(fitted, holdout_candidates + finetuned),
        builder.add_holdout_members(target_only, holdout_candidates),
    )


def _fit_projector(stage: Stage, walks: RandomWalk) -> FeatureProjector:
    (graph,) = stage.data.training.graphs
    return graph.job_cache.get_or_compute(
        (FeatureProjector, walks, repr(graph.space.to_json())),
        # The encoding is refitted, since the source's may lack the target's values.
        lambda: FeatureProjector.fit([graph], walks, graph.space.refit(graph.data)),
    ).fit_class_means(stage.data.training.parts)


def _average_priors(
    builder: EnsembleBuilder,
    means: dict[FittedCandidate, float],
    bias: Tensor,
    precisions: Sequence[float],
    propagators: Sequence[FittedCandidate] = (),
) -> EnsembleWeights:
    """Return the model average of one stacking fit for each of `precisions` around `means`."""
    sparse_priors = dict.fromkeys(
        propagators, WeightPrior(0, l1_z_score=config.PROPAGATION_Z_SCORE)
    )
    priors = ({c: WeightPrior(mean, p) for c, mean in means.items()} for p in precisions)
    return average_by_evidence([builder.fit_weights(p | sparse_priors, bias) for p in priors])


def _evaluate_source_members(
    builder: EnsembleBuilder, source: Ensemble
) -> dict[FittedCandidate, float]:
    """Return the earlier members as candidates with their weights, but for label propagation."""
    stage = builder.stage

    def evaluate_member(member: Member) -> list[FittedCandidate]:
        logits = stage.data.all_samples.gather_rows(member.compute_unlabeled_logits)
        return [stage.evaluate_member(member, stage.group.broadcast_object(logits))]

    pairs = zip(source.members, source.weights, strict=True)
    by_weight = sorted((p for p in pairs if not p[0].reads_labels), key=lambda pair: -pair[1])
    weights: dict[FittedCandidate, float] = {}
    for member, weight in by_weight[: config.MAX_SOURCE_MEMBERS]:
        ordinal = 1 + sum(candidate.member.design == member.design for candidate in weights)
        member = replace(member, origin=SOURCE_ONLY, ordinal=ordinal)
        candidates = builder.try_candidates(
            member.title, SOURCE_ONLY, partial(evaluate_member, member)
        )
        weights |= dict.fromkeys(candidates, weight)
    return weights


def _extend_bias(bias: Tensor, log_prior: Tensor) -> Tensor:
    """Return `bias` with entries for new classes, which start at their prior in the target."""
    known, added = log_prior[: len(bias)], log_prior[len(bias) :]
    return torch.cat([bias, added + bias.logsumexp(0) - known.logsumexp(0)])
