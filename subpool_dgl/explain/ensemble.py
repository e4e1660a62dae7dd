"""Attributes an ensemble's log-odds of a class to the columns and the known labels."""

import torch
from torch import Tensor

from ..ensemble.ensemble import Ensemble
from ..features.labels import LabeledNodes
from . import aggregates, networks, text  # noqa: F401  they register their member types
from .attribution import DEGREE_SLOT, NEIGHBORS, SELF, ExplainedNodes, attribute_member


def attribute_ensemble(
    ensemble: Ensemble, nodes: ExplainedNodes, known: LabeledNodes, class_index: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each node's class, the sum of `attribute_member`, and the labels' attribution.

    Args:
        class_index: None explains each node's most probable class.
    """
    members = ensemble.members
    logits = [m.compute_logits(nodes.graph, known, nodes.ids).detach().clone() for m in members]
    with torch.enable_grad():
        outputs = ensemble.combine_logits(values.requires_grad_() for values in logits)
        classes = outputs.argmax(1)
        classes = classes if class_index is None else torch.full_like(classes, class_index)
        others = outputs.scatter(1, classes[:, None], -torch.inf).logsumexp(1)
        log_odds = outputs.gather(1, classes[:, None])[:, 0] - others
        gradients = torch.autograd.grad(log_odds.sum(), logits)
    slots, labels = torch.zeros(0), torch.zeros(len(classes))
    for member, member_logits, grad_logits in zip(members, logits, gradients, strict=True):
        if member.reads_labels:
            labels += (member_logits * grad_logits).sum(1)
        elif not len(slots):
            slots = attribute_member(member, nodes, grad_logits).to_dense()
        elif grad_logits.any():
            slots += attribute_member(member, nodes, grad_logits)
    # An isolated node has no neighbors, so their degree's attribution belongs to its own degree.
    slots[SELF, nodes.is_isolated, DEGREE_SLOT] += slots[NEIGHBORS, nodes.is_isolated, DEGREE_SLOT]
    slots[NEIGHBORS, nodes.is_isolated] = 0
    return classes, slots, labels
