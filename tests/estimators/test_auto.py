from dataclasses import replace

import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import subpool_dgl as sp
from experiments.hard_cases import hard_case
from subpool_dgl.ensemble.config import MAX_SOURCE_MEMBERS
from subpool_dgl.ensemble.members.network import NetworkMember
from subpool_dgl.features.prepared import GraphStore
from subpool_dgl.features.splits import Split
from tests.estimators.test_classifier import NO_MASKS
from tests.graphs import build_graph, edited, pair
from tests.serialization.test_model_file import FORMAT_1
from tests.training.test_own_parts import OwnGnn


def sum_weights(model, text):
    return sum(candidate.weight for candidate in model.candidates_ if text in candidate.name)


def keep_labels(data, ids):
    labels = torch.full_like(data.graph.ndata["label"], -1)
    labels[ids] = data.graph.ndata["label"][ids]
    return edited(data, label=labels, **NO_MASKS)


def transform_features(graphs, change):
    return [edited(data, feat=change(data.graph.ndata["feat"])) for data in graphs]


@pytest.mark.parametrize("name", ["shuffled", "unlike", "hubs"])
def test_auto_is_not_worse_than_scratch_or_sp_plus_plus(name):
    table = sp.compare(*hard_case(name), ["scratch", "sp++", "auto"], seeds=1, target_train=0.1)
    assert table["mean"]["auto"] > table["mean"][["scratch", "sp++"]].max() - 1


def test_misleading_source_gets_no_weight():
    source, target = pair(1000)
    model = sp.AutoTransfer().fit(
        edited(source, label=(source.graph.ndata["label"] + 1) % 4), target
    )
    assert sum_weights(model, "source only") < 0.1
    assert model.score(target) == pytest.approx(model.scratch_.score(target), abs=0.01)


def test_explicit_validation_labels_fit_only_weights():
    source, target = pair(signal=1)
    labels, val_mask = target.graph.ndata["label"], target.graph.ndata["val_mask"]
    model = sp.AutoTransfer().fit(source, target)
    other = edited(target, label=torch.where(val_mask, (labels + 1) % 4, labels))
    assert torch.equal(model.predict_proba(other), model.predict_proba(target))
    first = sp.AutoTransfer().pretrain(source)
    bias = first.ensemble.bias
    assert first.finetune(sp.split(target, train=0, val=0.3)).ensemble.bias == bias
    assert sum_weights(first, "source only") == pytest.approx(1) and first.scratch_ is None


def test_label_propagation_helps_and_excludes_self_label():
    source, target = pair(600, signal=0, homophily=0.95)
    model = sp.AutoTransfer().fit(source, target := sp.split(source, 0.4, 0.1, seed=1))
    assert model.score(target) > 0.8 and sum_weights(model, "known labels") > 0.3
    before, labels = model.predict_proba(target), target.graph.ndata["label"]
    for node in target.graph.ndata["train_mask"].nonzero()[:8, 0]:
        changed = labels.index_fill(0, node, (labels[node] + 1) % 4)
        after = model.predict_proba(edited(target, label=changed))
        assert torch.equal(after[node], before[node]) and not torch.equal(after, before)


@pytest.mark.parametrize("labels", [0, 3, 6])
def test_few_or_no_labels_keep_source_weights(labels):
    source, target = pair()
    model = sp.AutoTransfer().fit(source, keep_labels(target, torch.arange(labels)))
    assert sum_weights(model, "scratch") < 0.1 and model.score(target) > 0.85


def test_out_of_memory_candidate_is_skipped_and_reported():
    source, target = pair()
    model = sp.AutoTransfer(random_walk=sp.RandomWalk(max_bytes=100)).fit([source, source], target)
    left_out = [candidate for candidate in model.candidates_ if candidate.left_out]
    assert {c.name for c in left_out} >= {
        f"linear model on walk means, {origin}" for origin in ("source only", "scratch")
    }
    assert "does not fit in memory" in left_out[0].left_out and model.score(target) > 0.9


def test_custom_backbone_is_pretrained_and_finetuned():
    source, target = pair()
    model = sp.AutoTransfer(OwnGnn, epochs=3, hidden=8).pretrain(source)
    networks = [m.network for m in model.ensemble.members if isinstance(m, NetworkMember)]
    assert [type(network.backbone) for network in networks] == [OwnGnn] * 2
    origins = {c.origin for c in model.finetune(target).candidates_ if "network" in c.name}
    assert origins == {"source only", "fine-tuned", "scratch"} and model.history_


def test_networks_and_text_run_on_every_device(device):
    source, target = transform_features(
        pair(feature_count=400, signal=12), lambda x: (x > 2).float()
    )
    model = sp.AutoTransfer("sage", epochs=3, hidden=8, device=device).fit(source, target)
    assert model.score(target) > 0.9


def test_repeated_finetuning_bounds_member_count(tmp_path):
    model = sp.AutoTransfer().pretrain(pair(signal=1)[0])
    for month in range(6):
        model.save(tmp_path / "model")
        model = sp.load_model(tmp_path / "model").finetune(pair(300 + month, signal=1)[1])
        names = [candidate.name for candidate in model.candidates_]
        assert len(set(names)) == len(names) and sum_weights(model, "") == pytest.approx(1)
        source_names = [name for name in names if name.endswith("source only")]
        assert len(source_names) <= MAX_SOURCE_MEMBERS and not any(
            "known" in name for name in source_names
        )


def test_format_1_ensemble_can_be_finetuned(tmp_path):
    graph = sp.load(FORMAT_1, edge_features="amount")
    model = sp.load_model(FORMAT_1 / "auto.safetensors").finetune(graph)
    model.save(tmp_path / "model")
    assert sum_weights(model, "source only") > 0 and not model.ensemble.is_mixture
    assert torch.equal(sp.load_model(tmp_path / "model").predict(graph), model.predict(graph))


def test_scratch_candidates_encode_categories_that_source_lacks(tmp_path):
    def make_tables(data, prefix):
        labels = data.graph.ndata["label"].numpy()
        shops = np.where(np.arange(300) % 5, labels, labels[::-1])
        nodes = pd.DataFrame(
            {"id": range(300), "shop": [f"{prefix}{c}" for c in shops], "label": labels}
        )
        return sp.split(sp.from_tables(nodes, pd.DataFrame({"a": [0], "b": [1]})))

    source, target = map(make_tables, pair(), ("old", "new"))
    for parts in ({}, {"backbone": OwnGnn}):
        sp.AutoTransfer(epochs=5, **parts).fit(source, target).save(tmp_path / "model")
        assert sp.load_model(tmp_path / "model", **parts).score(target) > 0.75


def test_unseen_categories_do_not_collapse_predictions():
    def make_tables(data, shops):
        values = {"id": range(600), "x": data.graph.ndata["feat"][:, 0], "shop": shops}
        nodes = pd.DataFrame(values | {"label": data.graph.ndata["label"]})
        return sp.from_tables(nodes, pd.DataFrame({"a": [0], "b": [1]}))

    source, target = pair(600, class_prior=(0.5, 0.5), feature_count=1, signal=0.5)
    is_informative = (source.graph.ndata["label"] == 1) & (torch.arange(600) % 4 > 0)
    shops = np.where(is_informative, [f"once{node}" for node in range(600)], "usual")
    model = sp.AutoTransfer().pretrain(make_tables(source, shops))
    assert 0.3 < model.predict_proba(make_tables(target, "new"))[:, 1].mean() < 0.8


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * torch.logspace(-9, 9, 8) + torch.logspace(-7, 11, 8),
        lambda x: x @ torch.randn(8, 600, generator=torch.Generator().manual_seed(0)),
    ],
    ids=["uneven", "wide"],
)
def test_feature_scale_and_width_do_not_matter(change):
    source, target = transform_features(pair(), change)
    assert sp.AutoTransfer().fit(source, target).score(target) > 0.9


@pytest.mark.parametrize("words", [False, True])
def test_tiny_graph_uses_source_statistics(words):
    source, target = pair(600, feature_count=400 if words else 8, signal=12 if words else 4)
    source, target = transform_features((source, target), lambda x: (x > 2).float() if words else x)
    model = sp.AutoTransfer().fit(source, target)
    for count in (0, 1, 4):
        tiny = build_graph([(0, count - 1)] * bool(count), count)
        tiny.ndata["feat"] = target.ndata["feat"][target.ndata["label"] == 2][:count]
        assert model.predict(tiny).tolist() == [2] * count
        assert model.embed(tiny).shape == (count, model.embed(target).shape[1])


def test_tiny_source_without_edges_fits():
    graph = build_graph([], 4)
    graph.ndata.update(feat=torch.tensor([[0.0], [0.1], [5], [5.1]]), label=torch.arange(4) // 2)
    assert sp.AutoTransfer().fit(graph, graph).predict(graph).tolist() == [0, 0, 1, 1]


def test_edge_direction_counts_only_if_directed():
    def make_graph(seed):
        torch.manual_seed(seed)
        x, senders = torch.randn(600, 1), torch.randperm(600)
        result = build_graph(list(zip(senders.tolist(), range(600), strict=True)), 600)
        result.ndata.update(feat=x, label=(x[senders, 0] > 0).long())
        return result

    target = sp.split(make_graph(1), 0, 0)
    plain, directed = (
        sp.AutoTransfer(directed=d).fit(make_graph(0), target) for d in (False, True)
    )
    assert directed.score(target) > 0.95 > 0.85 > plain.score(target)


def test_edge_weights_scale_neighbors():
    def make_graph(seed):
        torch.manual_seed(seed)
        x, senders = torch.randn(600, 1), torch.cat([torch.randperm(600) for _ in range(4)])
        result = dgl.graph((senders, torch.arange(600).repeat(4)))
        result.ndata.update(feat=x, label=(x[senders[:600], 0] > 0).long())
        result.edata["amount"] = torch.where(torch.arange(2400) < 600, 50.0, 1.0)
        return result

    target = sp.split(make_graph(1), 0, 0)
    plain, weighted = (
        sp.AutoTransfer(directed=True, edge_weight=name).fit(make_graph(0), target)
        for name in (None, "amount")
    )
    assert weighted.score(target) > 0.9 > 0.8 > plain.score(target)
    assert len(weighted.explain(target, [0, 1]))


def test_class_weights_apply_in_both_stages():
    source, target = pair(1000, class_prior=(0.9, 0.1), signal=0.5, homophily=0.8)
    for labelled in (target, edited(target, label=None)):
        plain, balanced = (
            sp.AutoTransfer(class_weight=weight).fit(source, labelled).predict(target).sum()
            for weight in (None, "balanced")
        )
        assert balanced > 1.3 * plain


def test_thousand_classes_are_learned():
    graph = build_graph([], 4000)
    labels, random = torch.arange(4000) % 1000, torch.Generator().manual_seed(0)
    x = (
        torch.randn(1000, 16, generator=random)[labels]
        + torch.randn(4000, 16, generator=random) / 9
    )
    graph.ndata.update(feat=x, label=labels, test_mask=torch.arange(4000) >= 3000)
    assert sp.AutoTransfer().pretrain(graph).score(graph) > 0.8


def test_thread_count_changes_only_rounding(set_threads):
    source, target = pair(signal=1)
    outputs = []
    for threads in (1, 2):
        set_threads(threads)
        outputs.append(sp.AutoTransfer().fit(source, target).predict_proba(target))
    assert_close(*outputs, atol=1e-3, rtol=0)


def test_job_cache_is_keyed_by_features():
    source, target = transform_features(
        pair(feature_count=400, signal=8), lambda x: (x > 2).float()
    )
    model, store = sp.AutoTransfer().fit(source, target), GraphStore()
    data, known = sp.GraphData(target), Split(sp.GraphData(target)).fit_labels
    graph = model.prepare_inputs(data, store)
    before = model.ensemble.compute_log_probabilities(graph, known)
    flipped = replace(data, graph=edited(target, feat=target.ndata["feat"].flip(0)))
    graph = replace(
        graph, fixed_features=model.prepare_inputs(flipped, GraphStore()).get_features()
    )
    assert not torch.equal(model.ensemble.compute_log_probabilities(graph, known), before)
