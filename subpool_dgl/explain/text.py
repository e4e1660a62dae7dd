"""Attribution for the text members, which stays sparse."""

from functools import partial

import scipy.sparse
import torch
from torch import Tensor

from ..ensemble.members.self_training import SelfTrainingTextModel
from ..ensemble.members.text import TEXT_RESTART, TextRidge
from ..features.projection import FeatureProjector
from .attribution import ExplainedNodes, attribute_member


@attribute_member.register
def _attribute_text_ridge(member: TextRidge, nodes: ExplainedNodes, grad_logits: Tensor) -> Tensor:
    step_weights = (1 - TEXT_RESTART) ** torch.arange(member.step_count + 1.0)
    step_weights[:-1] *= TEXT_RESTART
    visits = nodes.estimate_visit_probabilities(member.step_count, has_self_loops=True)
    return _attribute_tokens(member, nodes, torch.tensordot(step_weights, visits, 1) * grad_logits)


@attribute_member.register
def _attribute_self_training(
    member: SelfTrainingTextModel, nodes: ExplainedNodes, grad_logits: Tensor
) -> Tensor:
    """Uses the two-hop model, since the pseudo-labels of self-training follow from its scores."""
    hop_gradients = grad_logits @ member.hop_weights[1:].unflatten(0, (3, -1)).mT
    visits = nodes.estimate_visit_probabilities(2, has_self_loops=False)
    return _attribute_tokens(member, nodes, (visits * hop_gradients[:, None]).sum(0))


def get_token_rows(projector: FeatureProjector, nodes: ExplainedNodes) -> scipy.sparse.coo_array:
    """Return the nodes' TF-IDF rows, stacked above the means of their neighbors' rows."""
    rows = projector.get_tf_idf_rows(nodes.original)
    gather = partial(nodes.gather_self_and_mean, rows)
    return nodes.get_or_compute(id(rows), lambda: scipy.sparse.vstack(gather(), "coo"))


def append_token_attribution(
    slots: Tensor, tokens: scipy.sparse.coo_array, weights: Tensor, gradients: Tensor
) -> Tensor:
    """Return `slots` as a sparse tensor, with a slot per token bucket before the degree's.

    Args:
        tokens: from `get_token_rows`.
        weights: shape (token_count, width). Maps tokens to the values that `gradients` are of.
        gradients: shape (2, node_count, width).
    """
    rows, buckets = (torch.from_numpy(index).long() for index in (tokens.row, tokens.col))
    token_gradients = (gradients.flatten(0, 1)[rows] * weights[buckets]).sum(1)
    node_count = slots.shape[1]
    attribution = torch.sparse_coo_tensor(
        torch.stack([rows // node_count, rows % node_count, buckets]),
        torch.from_numpy(tokens.data) * token_gradients,
        (2, node_count, len(weights)),
        check_invariants=False,
    )
    return torch.cat([slots[..., :-1].to_sparse(), attribution, slots[..., -1:].to_sparse()], 2)


def _attribute_tokens(
    member: TextRidge | SelfTrainingTextModel, nodes: ExplainedNodes, gradients: Tensor
) -> Tensor:
    projector = member.projector
    zeros = torch.zeros(2, len(nodes.ids), projector.text_offset)
    slots, tokens = nodes.sum_into_slots(zeros, projector.space), get_token_rows(projector, nodes)
    return append_token_attribution(slots, tokens, member.coefficients, gradients)
