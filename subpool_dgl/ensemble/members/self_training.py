"""The sources' text model, which adapts to each graph by self-training, without its labels."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ...features.labels import LabeledNodes
from ...features.neighbors import Neighbors, select_rows
from ...features.prepared import PreparedGraph
from ...features.statistics import compute_size_weight
from ...sparse.product import SparseMatrix
from ..stacking import minimize_convex
from ..stage import FittedCandidate
from ..training_data import (
    TrainingData,
    center_logits,
    compute_log_prior,
    encode_one_hot,
    scatter_one_hot,
)
from .base import StoredFields
from .factory import MemberContext, Role
from .projected import ProjectedMember
from .text import CrossFittedRidge, compute_pooled_std

# The weight of the propagated model rises from 0 to its maximum over this range of homophily.
HOMOPHILY_RANGE = (0.15, 0.45)
# The remaining weight stays with the two-hop model, which preserves rare classes.
MAX_PROPAGATION_WEIGHT = 0.8
# The lowest teleport probability of the PageRank on the scores, and its step count.
MIN_RESTART, PPR_STEP_COUNT = 0.08, 20
SELF_TRAINING_ROUNDS = 4
# In self-training, a node's pseudo-label is weighted by this power of its degree.
DEGREE_EXPONENT = 0.75
# The floor of the divisor that turns the scores' edge covariance into a homophily.
MIN_EXPLAINED_VARIANCE = 0.05
# The expectation-maximization steps that estimate the label shift.
LABEL_SHIFT_STEPS = 10
# Caps the fitted scale of the propagated logits, since another graph is harder than the source.
MAX_LOGIT_SCALE = 0.5
# The candidate scales, in steps of a quarter octave.
LOGIT_SCALES = tuple(MAX_LOGIT_SCALE / 2 ** (step / 4) for step in range(17))
# The standard deviation that propagated scores get before they become pseudo-labels.
PSEUDO_LOGIT_STD = 4.0
# The exponent of the estimated class prior in self-training. At 1, the estimate diverges.
PRIOR_EXPONENT = 0.15


@dataclass(frozen=True, kw_only=True, eq=False)
class SelfTrainingTextModel(ProjectedMember):
    """Gives log-probabilities, under the class prior that it estimates in each graph.

    Attributes:
        self_trains: False uses the two-hop model alone.
        coefficients, intercepts: map a node's TF-IDF row to class scores.
        self_weights: a logistic regression on a constant and those scores.
        hop_weights: the same, with the scores' one-hop and two-hop means too.
        edge_covariance: of the sources' scores across edges, shape (class_count, class_count).
        explained_variance: the fraction of the scores' variance that the classes explain.
        homophily: the sources' adjusted homophily, which is 0 by chance and at most 1.
        logit_scale: multiplies the propagated logits.
    """

    kind: ClassVar[str] = "adapted words"
    stored_fields: ClassVar[StoredFields] = frozendict(
        self_trains="self_trains",
        coefficients="coefficients",
        offsets="intercepts",
        alone="self_weights",
        with_hops="hop_weights",
        log_shares="log_prior",
        agreement="edge_covariance",
        signal="explained_variance",
        homophily="homophily",
        temperature="logit_scale",
    )

    self_trains: bool
    coefficients: Tensor
    intercepts: Tensor
    self_weights: Tensor
    hop_weights: Tensor
    log_prior: Tensor
    edge_covariance: Tensor
    explained_variance: float
    homophily: float
    logit_scale: float

    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        key = self.coefficients, self.self_trains
        logits = self.projector.get_or_compute(graph, key, lambda: self._adapt_logits(graph))
        return select_rows(logits, ids)

    def _adapt_logits(self, graph: PreparedGraph) -> Tensor:
        tf_idf, neighbors = self.projector.get_tf_idf_matrix(graph), Neighbors.from_graph(graph)
        scores = tf_idf(self.coefficients) + self.intercepts
        covariance = _compute_edge_covariance(neighbors, scores)
        size_weight = compute_size_weight(graph.node_count)
        two_hop = self._predict_two_hop(neighbors, scores, covariance, size_weight)
        # Both the sources' labels and this graph's scores must show homophily.
        score_homophily = covariance.trace().item() / max(
            self.explained_variance, MIN_EXPLAINED_VARIANCE
        )
        homophily = min(score_homophily, self.homophily)
        weight = size_weight * MAX_PROPAGATION_WEIGHT * compute_propagation_weight(homophily)
        if not self.self_trains or not weight:
            return two_hop
        propagated = self.logit_scale * _run_self_training(tf_idf, neighbors, scores, homophily)
        return two_hop.lerp(propagated.log_softmax(1), weight)

    def _predict_two_hop(
        self, neighbors: Neighbors, scores: Tensor, covariance: Tensor, size_weight: float
    ) -> Tensor:
        """Return log-probabilities that are corrected for label shift.

        Neighbors count as far as `covariance` matches the source's.
        """
        source = self.edge_covariance
        overlap = (source.lerp(covariance, size_weight) * source).sum()
        similarity = overlap / (source.square().sum() + 1e-9)
        inputs = _compute_hop_inputs(neighbors, scores)
        logits, shift = inputs[:, : len(self.self_weights)] @ self.self_weights, torch.zeros(())
        logits = logits.lerp(inputs @ self.hop_weights, similarity.clamp(0, 1))
        # Expectation-maximization estimates the label shift, which counts as far as text predicts.
        for _ in range(LABEL_SHIFT_STEPS):
            shift = ((logits + shift).T.softmax(0).mean(1) + 1e-3).log() - self.log_prior
        return (logits + size_weight * self.explained_variance * shift).log_softmax(1)


class SelfTrainingFactory:
    """Fits a `SelfTrainingTextModel` with self-training, and one without."""

    name, design, role = "self_training", "words, spread and self-trained", Role.TEXT

    def is_applicable(self, context: MemberContext) -> bool:
        return context.projector.has_text

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        data, samples = context.data, context.data.all_samples
        ridge = CrossFittedRidge.fit(context.projector, data, is_balanced=True)
        scores = {graph: ridge.predict_out_of_fold(graph) for graph in data.training.graphs}
        neighbors = {graph: Neighbors.from_graph(graph) for graph in scores}
        labeled_scores = samples.gather_rows(lambda graph, ids: scores[graph][ids])
        targets = encode_one_hot(samples.labels, data.class_count)
        counts = targets.sum(0)
        class_means = targets.T @ labeled_scores / counts.clamp(min=1)[:, None]
        residual_std = compute_pooled_std(labeled_scores - targets @ class_means)
        unexplained = (residual_std / compute_pooled_std(labeled_scores)).item() ** 2
        # The scores are centered on their mean under a uniform class prior.
        mean = class_means[counts > 0].mean(0)
        std = compute_pooled_std(torch.cat([*scores.values()]))
        scores = {graph: (values - mean) / std for graph, values in scores.items()}

        log_prior = compute_log_prior(samples.labels, data.class_count)
        homophily = _compute_homophily(data)
        inputs = samples.gather_rows(lambda g, i: _compute_hop_inputs(neighbors[g], scores[g])[i])
        propagated = {g: _propagate_scores(neighbors[g], scores[g], homophily) for g in scores}
        logits = samples.gather_rows(lambda g, ids: propagated[g][ids]) + PRIOR_EXPONENT * log_prior
        covariances = [_compute_edge_covariance(neighbors[g], scores[g]) for g in scores]
        member = SelfTrainingTextModel(
            design=self.design,
            origin=context.origin,
            projector=context.projector,
            self_trains=True,
            coefficients=ridge.coefficients.mean(1) / std,
            intercepts=(ridge.intercepts.mean(0) - mean) / std,
            self_weights=_fit_logistic(inputs[:, : data.class_count + 1], targets),
            hop_weights=_fit_logistic(inputs, targets),
            log_prior=log_prior,
            edge_covariance=torch.stack(covariances).mean(0),
            explained_variance=max(0.0, 1 - unexplained),
            homophily=homophily,
            logit_scale=min(
                LOGIT_SCALES,
                key=lambda scale: -((scale * logits.T).log_softmax(0) * targets.T).sum().item(),
            ),
        )
        two_hop = replace(member, design="words of a node and its neighbours", self_trains=False)
        held_out = (inputs @ member.hop_weights).log_softmax(1)
        return context.stage.evaluate_members((member, held_out), (two_hop, held_out))


def compute_propagation_weight(homophily: float) -> float:
    """Return how safe deep propagation is, in [0, 1]."""
    return float(np.interp(homophily, HOMOPHILY_RANGE, (0, 1)))


def _run_self_training(
    tf_idf: SparseMatrix, neighbors: Neighbors, scores: Tensor, homophily: float
) -> Tensor:
    """Return logits after naive Bayes on pseudo-labels, which learns tokens the sources lack."""
    node_count, class_count = scores.shape
    scores = scores / compute_pooled_std(scores)
    logits, log_prior = _propagate_scores(neighbors, scores, homophily), torch.zeros(class_count)
    for _ in range(SELF_TRAINING_ROUNDS):
        probabilities = (logits + log_prior).softmax(1)
        log_prior = PRIOR_EXPONENT * (probabilities.mean(0) + 1e-3).log()
        confidence, pseudo_labels = probabilities.max(1)
        weights = encode_one_hot(pseudo_labels, class_count) * confidence[:, None] ** 2
        weights *= neighbors.degrees.clamp(min=1) ** DEGREE_EXPONENT
        weights /= weights.sum(0) + 0.01 * weights.sum()  # balances the classes
        counts = tf_idf.transposed(weights).clamp(min=0) * node_count / class_count
        # Padding with the mean token distribution equalizes totals, so that length favors no class.
        totals = counts.sum(0)
        counts += (totals.max() - totals) * counts.sum(1, keepdim=True) / (totals.sum() + 1e-9)
        bayes_scores = center_logits(tf_idf((counts / 2).log1p()))
        bayes_scores -= weights.sum(1) @ bayes_scores / weights.sum()
        combined = (scores + bayes_scores / compute_pooled_std(bayes_scores)) / 2
        logits = _propagate_scores(neighbors, combined, homophily)
    return logits + log_prior


def _propagate_scores(neighbors: Neighbors, scores: Tensor, homophily: float) -> Tensor:
    """Return PageRank-smoothed scores, scaled but not centered, since the mean holds the prior."""
    restart = min(max((1 - homophily) ** 2, MIN_RESTART), 1)
    smoothed = neighbors.propagate_ppr(scores, restart, PPR_STEP_COUNT)
    return PSEUDO_LOGIT_STD * smoothed / compute_pooled_std(smoothed)


def _compute_hop_inputs(neighbors: Neighbors, scores: Tensor) -> Tensor:
    mean = neighbors.compute_mean(scores)
    return torch.cat([torch.ones(len(scores), 1), scores, mean, neighbors.compute_mean(mean)], 1)


def _compute_edge_covariance(neighbors: Neighbors, scores: Tensor) -> Tensor:
    """Return the covariance of the class scores across edges, divided by their total variance."""
    degrees = neighbors.degrees
    scores = scores - (scores * degrees).sum(0) / degrees.sum().clamp(min=1)
    variance = (scores.square() * degrees).sum().clamp(min=1e-9)
    return scores.T @ neighbors.compute_sum(scores) / variance


def _compute_homophily(data: TrainingData) -> float:
    """Return the adjusted homophily of the edges between training labels."""
    mixing = torch.zeros(data.class_count, data.class_count)
    for graph, nodes in data.training.parts:
        one_hot_labels = scatter_one_hot(nodes, graph.node_count, data.class_count)
        mixing += one_hot_labels.T @ Neighbors.from_graph(graph).compute_sum(one_hot_labels)
    mixing /= mixing.sum().clamp(min=1)
    chance = mixing.sum(0).square().sum()
    return ((mixing.trace() - chance) / (1 - chance + 1e-9)).item()


def _fit_logistic(x: Tensor, one_hot_labels: Tensor) -> Tensor:
    """Return L2-penalized weights of shape (column_count, class_count). Column 0 is unpenalized."""
    columns, targets = x.T.double().contiguous(), one_hot_labels.T.double().contiguous()
    shape = len(targets), len(columns)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.from_numpy(parameters).view(shape)
        log_probabilities, penalized = (weights @ columns).log_softmax(0), weights.clone()
        penalized[:, 0] = 0
        loss = 2 * penalized.square().sum() - (log_probabilities * targets).sum()
        gradient = 4 * penalized + (log_probabilities.exp() - targets) @ columns.T
        return loss.item() / len(x), gradient.flatten().numpy() / len(x)

    solution = minimize_convex(compute_loss, np.zeros(math.prod(shape)))
    return torch.from_numpy(solution).view(shape).T.float().contiguous()
