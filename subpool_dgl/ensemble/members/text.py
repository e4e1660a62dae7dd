"""Ridge regression on TF-IDF rows, by conjugate gradients, so a step costs entries x classes."""

from dataclasses import dataclass
from typing import ClassVar

import scipy.sparse
import torch
from torch import Tensor

from ...features.labels import LabeledNodes, assign_stratified_folds
from ...features.neighbors import Neighbors, select_rows
from ...features.prepared import PreparedGraph
from ...features.projection import FeatureProjector
from ...features.sparse import to_sparse_matrix
from ...memory import check_memory
from ...sparse.product import SparseMatrix
from ..stage import FittedCandidate
from ..training_data import LabeledSamples, TrainingData, encode_one_hot
from .base import StoredFields
from .factory import MemberContext, Role
from .projected import ProjectedMember

# The teleport probability and the step count of the PageRank that smooths the scores.
TEXT_RESTART, TEXT_STEP_COUNT = 0.1, 10
TEXT_FOLD_COUNT = 5
# The ridge penalties that cross-validation chooses among.
TEXT_PENALTIES = (1.5, 6.0, 24.0)
CONJUGATE_GRADIENT_STEPS = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class TextRidge(ProjectedMember):
    """Linear scores of a node's tokens, after `step_count` steps of personalized PageRank."""

    kind: ClassVar[str] = "words"
    stored_fields: ClassVar[StoredFields] = frozendict(
        coefficients="coefficients", offsets="intercepts", steps="step_count"
    )

    coefficients: Tensor
    intercepts: Tensor
    step_count: int

    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        scores = self.projector.get_tf_idf_matrix(graph)(self.coefficients) + self.intercepts
        scores = Neighbors.from_graph(graph).propagate_ppr(scores, TEXT_RESTART, self.step_count)
        return select_rows(scores, ids)


class TextRidgeFactory:
    """Fits a `TextRidge` without and with PageRank, in a stage with one graph."""

    name, design, role = "text_ridge", "linear model on words", Role.TEXT

    def is_applicable(self, context: MemberContext) -> bool:
        return context.projector.has_text

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        data, fitted = context.data, []
        ridge = CrossFittedRidge.fit(context.projector, data, is_balanced=False)
        for design, step_count in ((self.design, 0), (f"{self.design}, pooled", TEXT_STEP_COUNT)):
            scores = ridge.predict_out_of_fold(data.training.graphs[0], step_count)
            std = compute_pooled_std(scores)
            member = TextRidge(
                design=design,
                origin=context.origin,
                projector=context.projector,
                coefficients=ridge.coefficients.mean(1) / std,
                intercepts=ridge.intercepts.mean(0) / std,
                step_count=step_count,
            )
            fitted.append((member, scores[data.all_samples.ids] / std))
        return context.stage.evaluate_members(*fitted)


@dataclass(frozen=True)
class CrossFittedRidge:
    """One ridge fit for each held-out fold.

    Attributes:
        coefficients: shape (token_count, fold_count, class_count).
        intercepts: shape (fold_count, class_count).
        folds: the fold of each row of `training`.
    """

    projector: FeatureProjector
    training: LabeledSamples
    coefficients: Tensor
    intercepts: Tensor
    folds: Tensor

    @classmethod
    def fit(
        cls, projector: FeatureProjector, data: TrainingData, is_balanced: bool
    ) -> CrossFittedRidge:
        """Return the fits. With `is_balanced`, every class has the same total weight."""
        training, labels = data.training, data.training.labels
        rows = [projector.get_tf_idf_rows(g)[nodes.ids.numpy()] for g, nodes in training.parts]
        x = to_sparse_matrix(scipy.sparse.csr_array(scipy.sparse.vstack(rows)))
        max_row_count = max(x.pattern.column_count, training.largest_graph.node_count)
        element_count = max_row_count * len(TEXT_PENALTIES) * TEXT_FOLD_COUNT * data.class_count
        check_memory(24 * element_count, "the words' scores", "merge rare classes")
        weights = 1 / labels.bincount()[labels] if is_balanced else torch.ones(len(labels))
        folds = assign_stratified_folds(labels, TEXT_FOLD_COUNT, data.seed)
        targets = encode_one_hot(labels, data.class_count)
        solution = _solve_ridge(x, targets, (weights / weights.mean())[:, None], folds)
        return cls(projector, training, *solution, folds)

    def predict_out_of_fold(self, graph: PreparedGraph, step_count: int = 0) -> Tensor:
        """Return every node's scores: from the fit without its label, or the mean of all fits."""
        tf_idf, neighbors = self.projector.get_tf_idf_matrix(graph), Neighbors.from_graph(graph)
        scores = _multiply_batched(tf_idf, self.coefficients) + self.intercepts
        smoothed = neighbors.propagate_ppr(scores.flatten(1), TEXT_RESTART, step_count)
        scores, parts = smoothed.view_as(scores), self.training.parts
        result, folds = scores.mean(1), self.folds.split([len(nodes) for _, nodes in parts])
        for (part_graph, nodes), part_folds in zip(parts, folds, strict=True):
            if part_graph is graph:
                result[nodes.ids] = scores[nodes.ids, part_folds]
        return result


def compute_pooled_std(scores: Tensor) -> Tensor:
    """Return the root mean square of the columns' standard deviations, at least 1e-6."""
    return (scores - scores.mean(0)).square().mean().sqrt().clamp(min=1e-6)


def _solve_ridge(
    x: SparseMatrix, targets: Tensor, weights: Tensor, folds: Tensor
) -> tuple[Tensor, Tensor]:
    """Return every fold's coefficients and intercepts, at the penalty of least held-out error."""
    # All systems are solved at once. The dimensions are rows or tokens, penalties, folds, classes.
    fold_weights = ((folds[:, None] != torch.arange(TEXT_FOLD_COUNT)) * weights)[:, None, :, None]
    mean_weights = fold_weights / fold_weights.sum(0).clamp(min=1e-9)
    penalties = torch.tensor(TEXT_PENALTIES)[:, None, None]

    def multiply_transposed(scores: Tensor) -> Tensor:
        centered = scores - (scores * mean_weights).sum(0)
        return _multiply_batched(x.transposed, centered * fold_weights)

    residual = multiply_transposed(targets[:, None, None]).repeat(1, len(TEXT_PENALTIES), 1, 1)
    solution, direction = torch.zeros_like(residual), residual.clone()
    squared_norm = residual.square().sum(0)
    for _ in range(CONJUGATE_GRADIENT_STEPS):
        product = multiply_transposed(_multiply_batched(x, direction))
        product.addcmul_(direction, penalties)
        step = squared_norm / (direction * product).sum(0).clamp(min=1e-20)
        solution.addcmul_(direction, step)
        previous, squared_norm = squared_norm, residual.addcmul_(product, -step).square().sum(0)
        direction = torch.addcmul(residual, direction, squared_norm / previous.clamp(min=1e-20))
    scores = _multiply_batched(x, solution)
    intercepts = -(scores * mean_weights).sum(0)
    centered_targets = targets - (targets * weights).mean(0)
    errors = (scores + intercepts)[torch.arange(len(folds)), :, folds] - centered_targets[:, None]
    best = (errors.square().sum(2) * weights).sum(0).argmin()
    return solution[:, best], intercepts[best]


def _multiply_batched(matrix: SparseMatrix, x: Tensor) -> Tensor:
    return matrix(x.flatten(1).contiguous()).unflatten(1, x.shape[1:])
