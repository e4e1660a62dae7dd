from dataclasses import replace

import dgl
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.data.container import AUDIT_KEY
from subpool_dgl.ensemble.context import FitContext
from subpool_dgl.ensemble.ensemble import Ensemble, FitSummary
from subpool_dgl.ensemble.schema import Schema
from subpool_dgl.features.space import FeatureSpace
from subpool_dgl.features.splits import Split
from subpool_dgl.safeguards.selection_bias import (
    SelectionBiasSafeguard,
    estimate_selection_bias,
    fit_prior_shift,
    should_test_selection_bias,
)

NODE_COUNT = 2000
GENERATOR = torch.Generator().manual_seed(0)
SCORES = (1.5 * torch.randn(NODE_COUNT, generator=GENERATOR) - 2.5).double().sigmoid()
PROBABILITIES = torch.stack([1 - SCORES, SCORES], 1)
LABELS = (torch.rand(NODE_COUNT, generator=GENERATOR) < SCORES).long()
SCHEMA = Schema(FeatureSpace("structural", 64), False, (0, 1), class_prior=(0.85, 0.15))

RANDOM_IDS, TOP_IDS = torch.arange(200), SCORES.topk(100).indices
BALANCED_IDS = torch.cat([(label == LABELS).nonzero()[:100, 0] for label in (0, 1)])


class FixedPredictor:
    def run_ensemble(self, ensemble, split, store, ids=None):
        return (PROBABILITIES[ids].log() + ensemble.bias_tensor).log_softmax(1)


def make_split(labeled_ids):
    graph = dgl.graph(([], []), num_nodes=NODE_COUNT)
    graph.ndata["label"] = torch.full_like(LABELS, -1).index_put(
        (labeled_ids,), LABELS[labeled_ids]
    )
    return Split.from_masks(sp.GraphData(graph))


def estimate_bias(split):
    return estimate_selection_bias(split, PROBABILITIES.__getitem__)


def test_random_labels_have_no_bias():
    split = make_split(RANDOM_IDS)
    assert estimate_bias(split) is None and not should_test_selection_bias(SCHEMA, split)


@pytest.mark.parametrize(("ids", "is_queue"), [(TOP_IDS, True), (BALANCED_IDS, False)])
def test_queue_is_told_from_class_balanced_sample(ids, is_queue):
    bias = estimate_bias(make_split(ids))
    assert (bias.is_queue, bias.is_audited) == (is_queue, False)
    assert (
        should_test_selection_bias(SCHEMA, make_split(ids))
        and not torch.isin(bias.unlabeled_ids, ids).any()
    )
    assert bias.class_prior[1].item() == pytest.approx(
        LABELS[bias.unlabeled_ids].double().mean().item(), abs=0.02
    )


def test_audited_labels_make_queue_trainable():
    split = make_split(torch.cat([TOP_IDS, RANDOM_IDS]))
    flags = torch.full_like(LABELS, -1).index_fill(0, RANDOM_IDS, 1).index_fill(0, TOP_IDS, 0)
    split.data.graph.ndata[AUDIT_KEY] = flags
    bias = estimate_bias(split)
    assert (bias.is_queue, bias.is_audited) == (False, True)
    assert bias.class_prior[1].item() == pytest.approx(
        LABELS[flags == 1].double().mean().item(), abs=0.01
    )


def test_paper_protocol_is_never_tested():
    split = make_split(TOP_IDS)
    split = replace(split, data=replace(split.data, dataset=(split.data.name, "airport")))
    assert estimate_bias(split) is None and not should_test_selection_bias(SCHEMA, split)


def test_prior_shift_reaches_requested_prior():
    shift = fit_prior_shift(PROBABILITIES.log(), torch.tensor([0.3, 0.7]))
    mean = (PROBABILITIES.log() + shift).softmax(1).mean(0)
    assert mean.tolist() == pytest.approx([0.3, 0.7], abs=1e-4)


def test_safeguard_withholds_queue_labels_from_training():
    context = FitContext((), make_split(TOP_IDS), mode="full", ensemble=Ensemble(SCHEMA, ()))
    with pytest.warns(sp.Note, match="review queue"):
        checked = SelectionBiasSafeguard(FixedPredictor()).transform_inputs(context)
    assert (checked.mode, len(checked.target.non_test_labels)) == ("none", 0)


def test_safeguard_restores_prior_of_ensemble_and_control():
    safeguard = SelectionBiasSafeguard(FixedPredictor())
    context = FitContext((), make_split(BALANCED_IDS), ensemble=Ensemble(SCHEMA, ()))
    with pytest.warns(sp.Note, match="do not set the class shares"):
        context = safeguard.transform_inputs(context)
    summary = FitSummary(target_only=Ensemble(SCHEMA, (), bias=(0.0, 1.0)))
    adjusted = safeguard.adjust_ensemble(
        Ensemble(SCHEMA, (), bias=(0.0, 2.0), summary=summary), context
    )
    for ensemble in (adjusted, adjusted.summary.target_only):
        assert ensemble.bias[1] == pytest.approx(ensemble.bias[0], abs=1e-3)
