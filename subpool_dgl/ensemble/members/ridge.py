"""Ridge discriminants on neighbor aggregates, with closed-form leave-one-out logits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from ...features.aggregates import Block, get_mean_blocks
from ...features.prepared import PreparedGraph
from ..stage import FittedCandidate
from ..training_data import center_logits, encode_one_hot
from .base import StoredFields
from .factory import MemberContext, Role
from .projected import AggregateMember, compute_in_chunks

RANDOM_FEATURE_COUNT = 256
# The ridge penalties that leave-one-out error chooses among, for inputs of total variance 1.
PENALTIES = (0.1, 0.3, 1, 3, 10, 30, 100, 300)


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeDiscriminant(AggregateMember):
    """A linear model on some blocks of aggregates, optionally with random ReLU features.

    Attributes:
        moments: the training graph's column means and standard deviations. If set, inputs are
            centered within each graph.
        random_layer: weights, with biases in the last row. If set, inputs are standardized too,
            and this layer's outputs are appended to them.
    """

    kind: ClassVar[str] = "linear"
    stored_fields: ClassVar[StoredFields] = frozendict(
        usual="mean_logits",
        blocks="blocks",
        moments="moments",
        layer="random_layer",
        centre="input_mean",
        coefficients="coefficients",
        offsets="intercepts",
    )

    blocks: Sequence[str]
    moments: Tensor | None = None
    random_layer: Tensor | None = None
    input_mean: Tensor = field(default_factory=lambda: torch.zeros(0))
    coefficients: Tensor = field(default_factory=lambda: torch.zeros(0))
    intercepts: Tensor = field(default_factory=lambda: torch.zeros(0))

    def compute_raw_logits(self, graph: PreparedGraph, ids: Tensor | None) -> Tensor:
        return compute_in_chunks(
            lambda rows: self.apply_weights(self.compute_inputs(graph, rows)), graph, ids
        )

    def apply_weights(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.intercepts, inputs - self.input_mean, self.coefficients)

    def compute_inputs(self, graph: PreparedGraph, ids: Tensor) -> Tensor:
        x = self.projector.get_aggregates(graph).concatenate_blocks(self.blocks, ids)
        if self.moments is None:
            return x
        (mean, std), layer = self.adapt_moments(graph), self.random_layer
        if layer is None:
            return x.sub_(mean)
        x = x.sub_(mean).div_(std)
        return torch.cat([x, torch.addmm(layer[-1], x, layer[:-1]).relu_()], 1)

    def adapt_moments(self, graph: PreparedGraph) -> Tensor:
        """Return `moments`, moved to those of `graph` by the adaptation weight."""
        assert self.moments is not None
        graph_moments = self.projector.get_aggregates(graph).get_moments(self.blocks)
        return self.moments.lerp(graph_moments, self.projector.compute_adaptation_weight(graph))


@dataclass(frozen=True)
class RidgeFactory:
    """Fits one `RidgeDiscriminant`.

    Attributes:
        block: the only block that it reads. None reads all means, and adds random features.
        is_wide_mean: the block averages many nodes, so it varies little and a small shift between
            graphs would dominate it. It is then centered within each graph.
    """

    name: str
    design: str
    block: Block | None
    is_wide_mean: bool = False
    role: Role = Role.LINEAR

    def is_applicable(self, context: MemberContext) -> bool:
        return context.projector.has_features or not self.is_wide_mean

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        data, graph = context.data, context.data.training.largest_graph
        blocks, moments, layer = (self.block,) if self.block else get_mean_blocks(graph), None, None
        if self.is_wide_mean or self.block is None:
            moments = context.projector.get_aggregates(graph).get_moments(blocks)
            layer = None if self.block else _create_random_layer(moments.shape[1], data.seed)
        member = RidgeDiscriminant(
            design=self.design,
            origin=context.origin,
            projector=context.projector,
            blocks=blocks,
            moments=moments,
            random_layer=layer,
        )
        x = data.training.gather_rows(member.compute_inputs)
        input_mean = x.mean(0)
        x -= input_mean
        # The aggregates get a total variance of 1, and so do the random features.
        boundaries = [] if layer is None else [-RANDOM_FEATURE_COUNT]
        variances = x.square().mean(0).tensor_split(boundaries)
        scales = torch.cat([(group.sum() + 1e-9).rsqrt().expand(len(group)) for group in variances])
        one_hot_labels = encode_one_hot(data.training.labels, data.class_count)
        coefficients, intercepts, loo_logits = fit_discriminant(x.mul_(scales), one_hot_labels)
        member = replace(
            member,
            input_mean=input_mean,
            coefficients=(scales[:, None] * coefficients).contiguous(),
            intercepts=intercepts,
            mean_logits=data.training.compute_weighted_mean(loo_logits),
        )
        validation_logits = member.apply_weights(data.validation.gather_rows(member.compute_inputs))
        return context.stage.evaluate_members((member, torch.cat([loo_logits, validation_logits])))


SELF_RIDGE = RidgeFactory("ridge_self", "linear model on a node's own features", Block.SELF)
STRUCTURE_RIDGE = RidgeFactory("ridge_structure", "linear model on the structure", Block.STRUCTURE)
RIDGE_FACTORIES = (
    SELF_RIDGE,
    STRUCTURE_RIDGE,
    RidgeFactory("ridge_random_features", "shallow model on neighbourhood summaries", None),
    RidgeFactory("ridge_smoothed", "linear model on two-hop means", Block.SMOOTHED, True),
    RidgeFactory("ridge_walks", "linear model on walk means", Block.WALK_MEAN, True),
)


def fit_discriminant(x: Tensor, one_hot_labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the coefficients, the intercepts and the leave-one-out logits of a ridge LDA.

    Args:
        x: shape (row_count, column_count), with centered columns.
        one_hot_labels: shape (row_count, class_count).
    """
    row_count, class_count = one_hot_labels.shape
    targets = one_hot_labels - one_hot_labels.mean(0)
    coefficients, residuals = fit_ridge(x, targets)
    # Ridge scores times the inverse residual covariance are a discriminant's logits. One-hot rows
    # sum to 1, so the covariance is singular in one direction, which the last term fills.
    covariance = (residuals.T @ residuals + torch.eye(class_count)) / row_count + 1 / class_count
    precision = torch.linalg.inv(covariance.double()).float()
    logits = (targets * row_count / max(row_count - 1, 1) - residuals) @ precision
    intercepts = -0.5 * (logits * one_hot_labels).sum(0) / one_hot_labels.sum(0).clamp(min=1)
    coefficients = center_logits(coefficients @ precision)
    return coefficients, center_logits(intercepts), center_logits(logits + intercepts)


def fit_ridge(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coefficients and the leave-one-out residuals at the best of `PENALTIES`."""
    is_wide = len(x) < x.shape[1]
    eigenvalues, eigenvectors = torch.linalg.eigh((x @ x.T if is_wide else x.T @ x).double())
    keep_mask = eigenvalues > 1e-5 * eigenvalues[-1]
    eigenvalues, eigenvectors = eigenvalues[keep_mask].float(), eigenvectors[:, keep_mask].float()
    basis = eigenvectors if is_wide else x @ (eigenvectors / eigenvalues.sqrt())
    projected, squares = basis.T @ targets, basis.square()

    def compute_residuals(penalty: float) -> Tensor:
        shrinkage = (eigenvalues / (eigenvalues + penalty))[:, None]
        leverages = 1 / len(x) + squares @ shrinkage
        return (targets - basis @ (shrinkage * projected)) / (1 - leverages).clamp(min=1e-3)

    best = min(PENALTIES, key=lambda penalty: compute_residuals(penalty).square().sum().item())
    return x.T @ (basis @ (projected / (eigenvalues + best)[:, None])), compute_residuals(best)


def _create_random_layer(width: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    layer = torch.randn(width + 1, RANDOM_FEATURE_COUNT, generator=generator)
    return layer * torch.tensor([width**-0.5] * width + [0.7])[:, None]
