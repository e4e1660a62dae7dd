"""Whole training runs, with every shortcut, against a plain DGL script."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.nn.backbones import BACKBONES
from tests.graphs import edited, pair, prepared_by_dgl
from tests.nn.test_pooling import MODES, by_dgl


def plain_logits(network, graph, sampler, directed):
    prepared = prepared_by_dgl(graph, directed)
    nodes = network.backbone(prepared, graph.ndata["feat"])
    return network.head(
        by_dgl(network.pool, sampler(prepared).to_dgl(), nodes) if sampler else nodes
    )


def plain_losses(network, parameters, graphs, sampler, directed, weight_decay):
    optimizer, losses = torch.optim.AdamW(parameters, 1e-3, weight_decay=weight_decay), []
    for _ in range(4):
        loss = 0
        for graph in graphs:
            mask = graph.ndata["train_mask"]
            logits = plain_logits(network, graph, sampler, directed)
            loss += cross_entropy(logits[mask], graph.ndata["label"][mask]) / len(graphs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def sparse_features(data):
    values = data.graph.ndata["feat"]
    return edited(data, feat=values * (values > 1.8))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("pooling", [*MODES, None])
def test_pretraining_and_both_finetunings(backbone, pooling, device):
    # The cases take turns at direction and at sparse features.
    turn = list(BACKBONES).index(backbone) + [*MODES, None].index(pooling)
    directed = bool(turn % 2)
    source, target = (
        sparse_features(data) if turn % 4 < 2 else data.graph
        for data in pair(150, feature_count=64)
    )
    sampler = pooling and sp.RandomWalk(2, 3, seed=0)
    model = sp.SubgraphClassifier(
        backbone, sampler, pooling or "mean", hidden=16, directed=directed, device=device
    )

    def close(actual_values, reference_values):
        assert_close(actual_values, reference_values, rtol=1e-3, atol=1e-3)

    plain = model.fit(source, epochs=0).network_.create_copy().cpu()
    model.fit([source, target], epochs=4)
    close(
        model.history_["fit"].losses,
        plain_losses(plain, plain.parameters(), [source, target], sampler, directed, 0),
    )
    for mode in ("last_layer", "full"):
        plain = model.network_.create_copy().cpu()
        close(
            model.predict_proba(target).float(),
            plain_logits(plain, target, sampler, directed).softmax(1),
        )
        parameters = (plain if mode == "full" else plain.head).parameters()
        tuned = copy.copy(model).finetune(target, mode, epochs=4)
        close(
            tuned.history_["finetune"].losses,
            plain_losses(plain, parameters, [target], sampler, directed, 1e-5),
        )


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("pooling", [*MODES, None])
@pytest.mark.parametrize("layers", [1, 3])
def test_few_labels_embed_only_the_nodes_they_depend_on(
    backbone, pooling, layers, device, monkeypatch
):
    monkeypatch.setattr("subpool_dgl.training.network.MIN_PRUNED_NODES", 0)
    turn = list(BACKBONES).index(backbone) + [*MODES, None].index(pooling)
    directed, data = bool(turn % 2), sp.split(pair(400, feature_count=64)[1], 0.03, 0.03)
    graph = sparse_features(data) if turn % 4 < 2 else data.graph
    sampler, embedded = pooling and sp.RandomWalk(2, 2, seed=0), []
    model = sp.SubgraphClassifier(
        backbone,
        sampler,
        pooling or "mean",
        hidden=16,
        layers=layers,
        directed=directed,
        device=device,
    )
    plain = model.fit(graph, epochs=0).network_.create_copy().cpu()
    model.network_.backbone.register_forward_hook(lambda _, __, nodes: embedded.append(len(nodes)))
    losses = model.finetune(graph, "full", epochs=4).history_["finetune"].losses
    assert_close(
        losses,
        plain_losses(plain, plain.parameters(), [graph], sampler, directed, 1e-5),
        rtol=1e-4,
        atol=1e-4,
    )
    assert 0 < max(embedded) < 200
