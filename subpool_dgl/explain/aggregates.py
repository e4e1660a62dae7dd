"""Attribution for the members that read neighbor aggregates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..ensemble.members.gbdt import LightGbmTrees, get_tree_blocks
from ..ensemble.members.ridge import RidgeDiscriminant
from ..ensemble.members.xgboost_trees import XGBoostTrees
from ..features.aggregates import Block, compute_log_degrees
from ..features.encoding import NumberColumn
from ..features.projection import FeatureProjector
from ..features.structural import MEASURE_WIDTH
from .attribution import (
    DEGREE_SLOT,
    NEIGHBORS,
    SELF,
    ExplainedNodes,
    attribute_member,
    attribute_trees,
    sum_structural_attribution,
)
from .text import append_token_attribution, get_token_rows


class ProjectedDeviations:
    """The nodes' deviations from the reference in a projector's columns, and the map back to slots.

    Attributes:
        groups: the deviations of the columns, of the log degrees, and of any text components.
        deviations: those, concatenated to shape (2, node_count, projected_count).
    """

    def __init__(self, projector: FeatureProjector, nodes: ExplainedNodes) -> None:
        self.projector, self.nodes = projector, nodes
        self.aggregates = projector.get_aggregates(nodes.original)
        self.feature_indices = projector.scales.nonzero()[:, 0]
        rows, references = nodes.get_features(projector.space)
        end, degrees = projector.text_offset, compute_log_degrees(nodes.original)
        scaled = nodes.compute_deviations(rows[:, :end], references[:, :end]) * projector.scales
        self.scaled, projection = scaled[..., self.feature_indices], projector.projection
        median_degrees = [degrees[sample].median(0).values for sample in nodes.node_types.samples]
        self.groups = [
            self.scaled if projection is None else self.scaled @ projection,
            nodes.compute_deviations(degrees.numpy(), torch.stack(median_degrees)),
        ]
        if projector.text_components is not None:
            components = get_token_rows(projector, nodes) @ projector.text_components.numpy()
            self.groups.append(torch.from_numpy(components).unflatten(0, (2, -1)))
        self.deviations = torch.cat(self.groups, 2)

    @classmethod
    def from_projector(
        cls, projector: FeatureProjector, nodes: ExplainedNodes
    ) -> ProjectedDeviations:
        """Return the instance that all members with equal projectors share."""
        key = projector.get_aggregates(nodes.original)
        return nodes.get_or_compute(key, lambda: cls(projector, nodes))

    def compute_block_weights(self, block: str) -> Tensor:
        """Return a mean block's weights on the node and its neighbors, shape (2, node_count, 1)."""
        match block:
            case Block.SELF:
                return self.nodes.estimate_visit_probabilities(2, has_self_loops=False)[0]
            case Block.TWO_HOP_MEAN | Block.SMOOTHED:
                return self.nodes.estimate_visit_probabilities(2, block == Block.SMOOTHED)[2]
            case Block.WALK_MEAN | Block.WEIGHTED_MEAN:
                pooling = self.aggregates.get_pooling_matrix(block, self.nodes.ids)
                return self.nodes.sum_pooling_weights(pooling)
        direction = "both" if block == Block.NEIGHBOR_MEAN else block
        is_isolated = self.aggregates.neighbors[direction].degrees[self.nodes.ids] == 0
        return torch.stack([is_isolated, ~is_isolated]).float()

    def compute_block_deviations(self, block: str) -> Tensor:
        """Return how far the node's values, and its neighbors', move a block from the reference."""
        weights = self.compute_block_weights(block)
        result = weights * self.deviations
        if block in (Block.IN_MEAN, Block.OUT_MEAN, Block.WEIGHTED_MEAN):
            # These average the neighbors differently than `deviations` does.
            values, x = (self.aggregates.get_block(b, self.nodes.ids) for b in (block, Block.SELF))
            result[NEIGHBORS] = values - weights.sum(0) * (x - self.deviations[SELF]) - result[SELF]
        return result

    def split_blocks(self, blocks: Sequence[str], table: Tensor) -> list[tuple[str, Tensor]]:
        widths = [self.aggregates.get_block(block, self.nodes.ids[:1]).shape[1] for block in blocks]
        return list(zip(blocks, table.split(widths, 1), strict=True))

    def map_to_slots(self, attribution: Tensor, measures: Tensor) -> Tensor:
        """Return the attribution by slot, from that of projected columns and of `measures`."""
        projector = self.projector
        columns, degrees, *text = attribution.split([group.shape[2] for group in self.groups], 2)
        if projector.projection is not None:
            gradients = _estimate_gradients(columns, self.groups[0])
            columns = self.scaled * (gradients @ projector.projection.T)
        features = torch.zeros(*attribution.shape[:2], projector.text_offset)
        features[..., self.feature_indices] = columns
        slots = self.nodes.sum_into_slots(features, projector.space)
        structure = sum_structural_attribution(torch.stack([measures, 0 * measures]))
        slots[..., DEGREE_SLOT] += degrees.sum(2) + structure
        if projector.text_components is None:
            return slots
        tokens = get_token_rows(projector, self.nodes)
        gradients = _estimate_gradients(text[0], self.groups[2])
        return append_token_attribution(slots, tokens, projector.text_components, gradients)


@attribute_member.register
def _attribute_ridge(
    member: RidgeDiscriminant, nodes: ExplainedNodes, grad_logits: Tensor
) -> Tensor:
    projected = ProjectedDeviations.from_projector(member.projector, nodes)
    gradients = grad_logits @ member.coefficients.T
    if (layer := member.random_layer) is not None:
        width = len(layer) - 1
        is_active = member.compute_inputs(nodes.original, nodes.ids)[:, width:] > 0
        gradients = gradients[:, :width] + (gradients[:, width:] * is_active) @ layer[:-1].T
        gradients /= member.adapt_moments(nodes.original)[1]
    attribution, measures = torch.zeros_like(projected.deviations), gradients[:, :0]
    for block, gradient in projected.split_blocks(member.blocks, gradients):
        if block == Block.STRUCTURE:
            mean = projected.aggregates.get_block(block, nodes.background_ids).mean(0)
            values = (projected.aggregates.get_block(block, nodes.ids) - mean) * gradient
            measures = values.unflatten(1, (-1, MEASURE_WIDTH)).sum(2)
        else:
            attribution += gradient * projected.compute_block_deviations(block)
    return projected.map_to_slots(attribution, measures)


@attribute_member.register
def _attribute_lightgbm(
    member: LightGbmTrees, nodes: ExplainedNodes, grad_logits: Tensor
) -> Tensor:
    projected = ProjectedDeviations.from_projector(member.projector, nodes)
    table, aggregates = attribute_trees(member, nodes, grad_logits), projected.aggregates
    attribution, measures = torch.zeros_like(projected.deviations), table[:, :0]
    self_deviations, neighbor_deviations = projected.deviations
    for block, values in projected.split_blocks(get_tree_blocks(nodes.original), table):
        if block == Block.STRUCTURE_RANKS:
            measures = values
        elif block == Block.SELF_MINUS_MEAN:
            fraction = self_deviations / (self_deviations - neighbor_deviations)
            fraction = fraction.nan_to_num().clamp(0, 1)
            attribution += values * torch.stack([fraction, 1 - fraction])
        elif block in (Block.MAX, Block.MIN):
            is_self = aggregates.get_block(block, nodes.ids) == aggregates.self_features[nodes.ids]
            attribution += values * torch.stack([is_self, ~is_self])
        else:
            weights = projected.compute_block_weights(block)
            # Edge weights need not sum to 1.
            weights = normalize(weights, 1, dim=0) if block == Block.WEIGHTED_MEAN else weights
            attribution += values * weights
    return projected.map_to_slots(attribution * (projected.deviations != 0), measures)


@attribute_member.register
def _attribute_xgboost(member: XGBoostTrees, nodes: ExplainedNodes, grad_logits: Tensor) -> Tensor:
    table, space = attribute_trees(member, nodes, grad_logits), nodes.original.space
    self_values, one_hop, two_hop = table[:, :-1].tensor_split(3, 1)
    two_hop_weights = nodes.estimate_visit_probabilities(2, has_self_loops=False)[2]
    attribution = torch.stack([self_values, one_hop]) + two_hop * two_hop_weights
    if space.encoding is not None:
        # XGBoost's table lacks the missing-value flag of each numeric column.
        is_number = [isinstance(column, NumberColumn) for column in space.encoding.columns]
        starts = np.cumsum([0, *(column.width for column in space.encoding.columns)])[:-1]
        flag_indices = starts[np.array(is_number, bool)] + 1
        indices = torch.tensor(np.delete(np.arange(space.width), flag_indices))
        attribution = torch.zeros(2, len(table), space.width).index_copy(2, indices, attribution)
    slots = nodes.sum_into_slots(attribution, space)
    slots[SELF, :, DEGREE_SLOT] += table[:, -1]
    return slots


def _estimate_gradients(attribution: Tensor, deviations: Tensor) -> Tensor:
    """Return the regularized ratio, which passes a component's attribution on to features."""
    squares = deviations.square()
    return attribution * deviations / (squares + 0.01 * squares.mean(2, keepdim=True) + 1e-12)
