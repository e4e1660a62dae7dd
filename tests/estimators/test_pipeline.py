from dataclasses import dataclass, replace

import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.ensemble import source_stage
from subpool_dgl.ensemble.context import FitContext
from subpool_dgl.ensemble.members.registry import SOURCE_FACTORIES, TARGET_FACTORIES
from subpool_dgl.ensemble.members.ridge import RIDGE_FACTORIES, RidgeFactory
from subpool_dgl.estimators.pipeline import finetune_ensemble, pretrain_ensemble
from subpool_dgl.features.aggregates import Block
from subpool_dgl.features.splits import Split
from subpool_dgl.safeguards.base import Safeguard
from subpool_dgl.training.config import TrainingConfig
from tests.graphs import edited, pair


@dataclass
class RecordingSafeguard(Safeguard):
    calls: list

    def transform_inputs(self, context):
        self.calls.append("finetune" if context.ensemble else "pretrain")
        return context

    def adjust_ensemble(self, ensemble, context):
        self.calls.append("adjust")
        return ensemble


def make_rescaled_pair(**fields):
    source, target = pair()
    target = replace(target, graph=edited(target, feat=1000 * target.graph.ndata["feat"]))
    return replace(source, **fields), replace(target, **fields)


def test_user_graph_with_dataset_name_keeps_safeguards():
    probabilities = []
    for name in ("usa", "mine"):
        source, target = make_rescaled_pair(name=name)
        with pytest.warns(sp.Note, match="1,000 times larger"):
            model = sp.SubgraphClassifier().fit(source, epochs=30, lr=0.01)
            probabilities.append(model.predict_proba(target))
    assert torch.equal(*probabilities)


@pytest.mark.parametrize(
    ("protocol", "expected"), [(None, ["pretrain", "finetune", "adjust"]), ("airport", [])]
)
def test_safeguards_run_in_each_stage_except_under_paper_protocol(protocol, expected):
    calls = []

    class RecordingClassifier(sp.SubgraphClassifier):
        safeguards = (RecordingSafeguard(calls),)

    source, target = (replace(data, dataset=(data.name, protocol)) for data in pair(60))
    RecordingClassifier().fit(source, epochs=1).finetune(target, epochs=1)
    assert calls == expected


@pytest.mark.parametrize("model", [sp.SubgraphClassifier(), sp.AutoTransfer()], ids=repr)
def test_pipeline_modifies_neither_estimator_nor_starting_ensemble(model):
    source, target = pair(120)
    context = FitContext(
        [Split.from_masks(source)], Split.from_masks(target), (), TrainingConfig(5, 0.01), "full"
    )
    start = pretrain_ensemble(model, context)
    before = model.clone_with_ensemble(start).predict_proba(target)
    finetuned = finetune_ensemble(model, start, context)
    assert not model.is_fitted and len(start.label_record.graphs) == 1
    assert torch.equal(model.clone_with_ensemble(start).predict_proba(target), before)
    assert not torch.equal(model.clone_with_ensemble(finetuned).predict_proba(target), before)


def test_registry_line_adds_member_and_display_names_change_nothing(monkeypatch, tmp_path):
    source, target = pair(120)
    expected = sp.AutoTransfer().pretrain(source).predict_proba(target)
    renamed = [replace(f, design="x (1), scratch") for f in RIDGE_FACTORIES]
    factories = (*renamed, *SOURCE_FACTORIES[len(renamed) :])
    monkeypatch.setattr(source_stage, "SOURCE_FACTORIES", factories)
    assert torch.equal(sp.AutoTransfer().pretrain(source).predict_proba(target), expected)

    added = RidgeFactory("ridge_max", "maxima (3), fine-tuned", Block.MAX)
    monkeypatch.setattr(source_stage, "SOURCE_FACTORIES", (*factories, added))
    sp.AutoTransfer().pretrain(source).save(tmp_path / "model")
    members = sp.load_model(tmp_path / "model").ensemble.members
    assert [(m.ordinal, m.origin) for m in members if m.design == added.design] == [
        (1, "source only")
    ]


def test_factory_names_are_unique_within_stage():
    for factories in (SOURCE_FACTORIES, TARGET_FACTORIES):
        assert len({factory.name for factory in factories}) == len(factories)


def test_scratch_model_keeps_changes_and_allows_a_custom_constructor():
    class ShortTransfer(sp.AutoTransfer):
        def __init__(self):
            super().__init__(epochs=2)

    model = ShortTransfer().fit(*pair())
    scratch = model.scratch_
    scratch.accept_drift = True
    assert model.scratch_.accept_drift and not model.accept_drift
    assert model.fit(*pair()).scratch_ is not scratch
