import re
from dataclasses import replace
from pathlib import Path

import dgl
import numpy as np
import pandas as pd
import pytest
import torch

import subpool_dgl as sp
from experiments.honesty import keep_labels, replace_labels
from experiments.reasons import (
    CAUSES,
    find_flagged_nodes,
    generate_planted_graph,
    measure_log_odds_drop,
    measure_recovery,
)
from subpool_dgl import baselines
from subpool_dgl.explain import networks
from subpool_dgl.explain.reasons import explain_nodes
from subpool_dgl.features.prepared import GraphStore
from tests.graphs import edited, pair, steps
from tests.training.test_batches import BlockGcn
from tests.training.test_own_parts import OwnGnn, OwnPool, own_sampler

FIXTURES = Path(__file__).parents[1] / "fixtures"
EVERYTHING = 10_000


class OwnGcn(sp.nn.GCN):
    pass


def fit_on_cause(cause):
    target = keep_labels(generate_planted_graph(cause, 1, 600), np.arange(0, 600, 2))
    return sp.AutoTransfer().fit(generate_planted_graph(cause, 0, 600), target), target


@pytest.fixture(scope="module")
def by_amount():
    return fit_on_cause("own column")


@pytest.fixture(scope="module")
def by_labels():
    return fit_on_cause("neighbours' labels")


def get_neighbors(data, node):
    return np.setdiff1d(steps(data.graph, "both")[node].indices, [node])


def compute_log_odds(model, graph, node, class_index):
    scores = model.predict_log_proba(graph)[node]
    return (scores[class_index] - (-scores[class_index].expm1()).log()).item()


def compute_contribution_and_gradient(model, graph, kind):
    """A node's largest contribution of this kind, and the same from a small edit of the graph."""
    table, features = model.explain(graph, [7, 3], 2, EVERYTHING), graph.graph.ndata["feat"]
    item = table[(table["id"] == 3) & (table["kind"] == kind)]
    reason = item.loc[item["contribution"].abs().idxmax()]
    nodes = [3] if kind == "own column" else get_neighbors(graph, 3)
    column, moved = reason["column"], features.clone()
    moved[nodes, column] = moved[nodes, column].lerp(features[:, column].median(), 0.02)
    decrease = compute_log_odds(model, graph, 3, 2) - compute_log_odds(
        model, edited(graph, feat=moved), 3, 2
    )
    return reason["contribution"], decrease / 0.02


@pytest.mark.parametrize(
    ("cause", "method"),
    [(cause, "auto") for cause in CAUSES]
    + [(cause, method) for cause in list(CAUSES)[:2] for method in ("sp++", "xgbgraph")],
)
def test_planted_cause_is_among_top_three(cause, method):
    among_flagged, _, among_fraud = measure_recovery(cause, method, 0, nodes=600, grouped=True)
    # SP++ also flags nodes that only lie near the cause.
    assert (among_fraud if method == "sp++" else among_flagged) >= 0.9


def test_neutralizing_top_reasons_lowers_score_most(by_amount):
    first, drawn = measure_log_odds_drop(*by_amount, count=8, seed=0)
    assert first > 3 * abs(drawn)


@pytest.mark.parametrize(
    "model",
    [
        *(sp.SubgraphClassifier(name) for name in ("gcn", "sage", "gat", "sgc")),
        sp.SubgraphClassifier(pooling="attn", directed=True),
        sp.SubgraphClassifier(OwnGnn, own_sampler, OwnPool()),
        sp.SubgraphClassifier(batch_size=64),
        sp.SubgraphClassifier(BlockGcn, batch_size=64),
        baselines.A2GNN(),
        *(baselines.UDAGCN(backbone) for backbone in ("gcn", OwnGcn)),
        *(baselines.GTrans(backbone) for backbone in ("gcn", OwnGcn)),
    ],
    ids=lambda model: re.sub(" at 0x\\w+", "", repr(model)),
)
def test_network_contribution_matches_finite_difference(model):
    source, target = pair()
    model.fit(source, target=target, epochs=5, lr=0.01)
    for kind in ("own column", "neighbours' column"):
        contribution, gradient = compute_contribution_and_gradient(model, target, kind)
        assert contribution == pytest.approx(gradient, rel=0.1)


@pytest.mark.parametrize("settings", [{}, {"directed": True}, {"edge_weight": "weight"}], ids=repr)
def test_ridge_contribution_approximates_finite_difference(settings):
    source, target = (replace(data, graph=data.graph.local_var()) for data in pair())
    for data in (source, target):
        data.graph.edata["weight"] = 1.0 + torch.arange(data.graph.num_edges()) % 3
    model = sp.AutoTransfer(**settings).pretrain(source)
    members = [
        m for m in model.ensemble.members if m.kind == "linear" and "structure" not in m.blocks
    ]
    assert len(members) == 4
    for member in members:
        single = model.clone_with_ensemble(
            replace(model.ensemble, members=(member,), weights=(1.0,))
        )
        kind = "own column" if member.blocks == ("own",) else "neighbours' column"
        contribution, gradient = compute_contribution_and_gradient(single, target, kind)
        assert contribution == pytest.approx(gradient, rel=0.5), member.name


def test_structure_only_network_names_degree():
    source, _ = pair()
    counts = torch.tensor([len(get_neighbors(source, node)) for node in range(300)])
    graph = edited(source, feat=torch.ones(300, 2), label=(counts > counts.median()).long())
    model = sp.SubgraphClassifier(sampler=None).fit(graph, epochs=100, lr=0.01)
    assert model.explain(graph, counts.argmax(), 1)["kind"][0] == "links"


def test_shared_backward_pass_keeps_reasons(monkeypatch):
    source, target = pair()
    model = sp.SubgraphClassifier().fit(source, epochs=20, lr=0.01)
    single = model.explain(target, range(12), top=3)
    monkeypatch.setattr(networks, "MAX_BACKWARD_WORK", 0)
    shared = model.explain(target, range(12), top=3)
    assert not shared.equals(single) and len(single.merge(shared, on=["id", "reason"])) >= 30


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("format_[12]/*.safetensors")), ids=lambda f: f.stem
)
def test_old_formats_have_reasons(file):
    graph = sp.load(FIXTURES / "format_1", edge_features="amount")
    table = sp.load_model(file).explain(graph, graph.node_ids[:4])
    assert table["id"].unique().tolist() == graph.node_ids[:4].tolist()
    assert set(table["column"].dropna()) <= set(graph.columns)


def test_sentences_show_original_values_after_drift_correction(by_amount):
    model, target = by_amount
    cents = replace(target, columns=target.columns.assign(amount=100 * target.columns["amount"]))
    amounts = cents.columns["amount"]
    node = int(amounts.argsort().iloc[-30])
    with pytest.warns(UserWarning, match="100 times larger"):
        table = model.explain(cents, node, top=EVERYTHING).set_index(["kind", "column"])["reason"]
    assert table.iloc[0] == f"amount: {amounts[node]:,.0f}, above 95% of nodes"
    age = cents.columns["age"][get_neighbors(cents, node)].mean()
    assert table["neighbours' column", "age"].startswith(f"neighbours' mean age: {age:.5g}, ")


def test_sentences_for_missing_values_categories_and_edge_columns():
    random, nodes = np.random.default_rng(0), 800
    causes = random.permutation(np.arange(nodes) % 16)
    table = pd.DataFrame({"id": range(nodes), "label": np.where(causes < 3, "fraud", "ok")}).assign(
        age=np.where(causes == 0, np.nan, random.integers(18, 80, nodes)),
        town=np.where(causes == 1, "a; b", random.choice(["c", "d"], nodes)),
    )
    paid = np.where(causes == 2, 9400, random.integers(100, size=nodes))
    edges = pd.DataFrame(
        {"source": random.permutation(nodes), "target": range(nodes), "paid": paid}
    )
    graph = sp.from_tables(table, edges, edge_features="paid", edge_summaries="sum")
    ids = [np.argmax(causes == cause) for cause in range(3)]
    assert sp.AutoTransfer().pretrain(graph).explain(graph, ids, top=1)["reason"].tolist() == [
        "age: blank (6% of nodes)",
        "town: a, b (6% of nodes)",
        "total paid received: 9,400, above 93% of nodes",
    ]


def test_free_text_reason_names_token():
    random, nodes = np.random.default_rng(0), 400
    is_fraud = np.arange(nodes) % 4 == 0
    words = ["".join(letters) for letters in random.choice(list("abcdefgh"), (100, 5))]
    texts = [" ".join(random.choice(words, 10)) for _ in range(nodes)]
    table = pd.DataFrame({"id": range(nodes), "label": np.where(is_fraud, "fraud", "ok")}).assign(
        age=random.integers(18, 80, nodes),
        remark=np.char.add(texts, np.where(is_fraud, " Urgent!", "")),
    )
    # The first node has no link.
    graph = sp.from_tables(table, pd.DataFrame({"source": range(2, nodes), "target": 1}))
    for model in (
        sp.AutoTransfer().fit(graph, graph),
        sp.SubgraphClassifier("mlp", None).fit(graph, epochs=30, lr=0.01),
    ):
        reasons = model.explain(graph, 0, "fraud", EVERYTHING)["reason"]
        assert reasons.str.startswith('remark: mentions "urgent"')[:2].any()
        assert not reasons.str.contains("neighbour").any()


@pytest.mark.parametrize("width", [300, 2000])
def test_wide_tensor_reason_names_feature(width):
    source, _ = pair()
    features = torch.randn(300, width, generator=torch.Generator().manual_seed(0))
    features = (features > 2.5).float() if width > 300 else features
    labels = (torch.arange(300) % 5 == 0).long()
    features[:, 17] = 1.0 * labels
    graph = dgl.graph(source.graph.edges(), num_nodes=300)
    graph.ndata.update(feat=features.to_sparse() if width > 300 else features, label=labels)
    table = sp.AutoTransfer().fit(graph, graph).explain(graph, 5, 1)
    assert table["reason"][0] == "feature 17: 1, above 80% of nodes"


@pytest.mark.parametrize(
    "fit", [sp.AutoTransfer().pretrain, sp.SubgraphClassifier().fit, baselines.XGBGraph().fit]
)
def test_degree_is_reason_without_features(fit):
    data = generate_planted_graph("own column", 0, 300)
    graph, counts = dgl.graph(data.graph.edges()), [len(get_neighbors(data, i)) for i in range(300)]
    graph.ndata["label"] = (torch.tensor(counts) > 5).long()
    reasons = fit(graph).explain(graph, np.argmax(counts), 1)["reason"].tolist()
    assert f"{max(counts)} links, above 99% of nodes" in reasons


def test_known_labels_are_counted_and_neighbors_named(by_labels):
    model, target = by_labels
    (node,), fraud = find_flagged_nodes(model, target, 1)
    neighbors = get_neighbors(target, node)
    known = neighbors[target.graph.ndata["label"][neighbors].numpy() == fraud]
    reason = model.explain(target, node).iloc[0]
    assert reason["reason"] == f"{len(known)} of {len(neighbors)} neighbours are known fraud"
    assert reason["neighbours"] == tuple(target.node_ids[known[:3]])
    blind = keep_labels(target, [])
    decrease = compute_log_odds(model, target, node, fraud) - compute_log_odds(
        model, blind, node, fraud
    )
    assert reason["contribution"] == pytest.approx(decrease, rel=1e-3)
    (actual,) = explain_nodes(
        model, model.create_inference_split(target), GraphStore(), torch.tensor([node]), 0
    )
    assert actual.neighbors[0] in known and actual.reasons[0].text == reason["reason"]


def test_neighbors_are_named_beside_self_reasons(by_amount):
    model, target = by_amount
    nodes, fraud = find_flagged_nodes(model, target, 10)
    split, ids = model.create_inference_split(target), torch.from_numpy(nodes)
    actual = explain_nodes(model, split, GraphStore(), ids, fraud, top=1)
    for node, item in zip(nodes, actual, strict=True):
        neighbors = set(get_neighbors(target, node))
        assert item.reasons[0].kind == "own column"
        assert set(item.neighbors) <= neighbors and bool(item.neighbors) == bool(neighbors)


def test_self_label_and_test_labels_are_not_read(by_labels):
    model, target = by_labels
    target = sp.split(target, 0.7, 0)
    labels, masks = target.graph.ndata["label"], target.graph.ndata
    for node in masks["train_mask"].nonzero()[:5, 0].tolist():
        flipped = torch.where(masks["test_mask"] | (torch.arange(600) == node), 1 - labels, labels)
        tables = (
            model.explain(g, node, top=EVERYTHING)
            for g in (target, replace_labels(target, flipped))
        )
        pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_fallback_explains_where_it_predicts():
    source = generate_planted_graph("own column", 0, 600)
    closed = source.columns.assign(closed=1.0 - source.graph.ndata["label"].numpy())
    source = replace(source, columns=closed)
    with pytest.warns(UserWarning):
        model = sp.AutoTransfer().pretrain(source)
        later = replace(source, columns=closed.assign(closed=0.0))
        tables = [model.explain(g, closed["amount"].argmax()) for g in (source, later)]
    assert model.ensemble.fallback and "closed" in set(tables[0]["column"]) - set(
        tables[1]["column"]
    )


@pytest.mark.parametrize(
    "fit",
    [
        sp.AutoTransfer().pretrain,
        baselines.XGBGraph().fit,
        lambda g: sp.SubgraphClassifier("sage", None).fit(g, epochs=50, lr=0.01),
    ],
)
def test_node_is_compared_within_node_type(fit, tmp_path):
    random = np.random.default_rng(0)
    ages = random.integers(18, 80, 200)
    labels = np.where(ages + random.integers(20, size=200) < 45, "fraud", "ok")
    tables = {
        "nodes_user": {"id": range(200), "age": ages, "label": labels},
        "nodes_shop": {"id": range(600), "size": random.integers(1, 50, 600)},
        "edges": {"user_id": np.arange(900) % 200, "shop_id": random.integers(600, size=900)},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    graph, young = sp.load(tmp_path), ages.argmin()
    model = fit(graph)
    table = model.explain(graph, [("shop", young), ("user", young)], top=EVERYTHING)
    user = table[table["node_kind"] == "user"].reset_index(drop=True)
    assert user.equals(model.explain(graph, young, top=EVERYTHING))
    assert user["reason"][0].startswith(f"user.age: {ages.min()}, below 9")
    assert not user["reason"].str.contains("blank|node kind").any()
    assert {kind for item in user["neighbours"] for kind, _ in item} == {"shop"}
    with pytest.raises(sp.InputError, match="give kind and id"):
        model.explain(graph, 300)


def test_id_and_class_argument_forms(by_amount):
    model, target = by_amount
    table = model.explain(target, ["17", "5"])
    assert table["id"].tolist() == ["17"] * 5 + ["5"] * 5 and set(table["class"]) == {"fraud"}
    assert table["contribution"][:5].is_monotonic_decreasing
    for ids in ([17, 5, 17], torch.tensor([17, 5]), pd.Series([17.0, 5.0])):
        assert model.explain(target, ids).equals(table)
    assert model.explain(target, []).columns.equals(table.columns)
    nodes = target.columns.assign(id=target.node_ids).iloc[::-1]
    edges = pd.DataFrame(torch.stack(target.graph.edges(), 1).numpy(), columns=["source", "target"])
    blind = keep_labels(target, [])
    assert model.explain(sp.from_tables(nodes, edges, id_column="id"), 17).equals(
        model.explain(blind, 17)
    )
    for message, arguments in {
        "no node with the id '600'": ([1, 600],),
        "no class 'Fraud': its classes are 'fraud', 'ok'": (1, "Fraud"),
        "top": (1, None, 0),
    }.items():
        with pytest.raises(sp.InputError, match=message):
            model.explain(target, *arguments)
