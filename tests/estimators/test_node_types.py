"""Graphs with several node types, from the files to the results."""

import dgl
import numpy as np
import pandas as pd
import pytest
import torch

import subpool_dgl as sp


def generate_purchases(seed, users=400, merchants=40):
    """A user is bad who buys from risky merchants. Both kinds count their ids from 0."""
    random = np.random.default_rng(seed)
    is_bad, risk = random.random(users) < 0.25, random.normal(size=merchants)
    buyers = np.repeat(np.arange(users), 3)
    ranks = random.integers(merchants // 2, size=len(buyers)) + merchants // 2 * is_bad[buyers]
    return is_bad, risk, buyers, risk.argsort()[ranks]


def write_tables(path, seed, known):
    is_bad, risk, buyers, sellers = generate_purchases(seed)
    users = pd.DataFrame({"id": range(400), "age": np.random.default_rng(seed).normal(size=400)})
    labels = pd.Series(np.where(is_bad, "bad", "ok")).where(users["id"] < known)
    path.mkdir()
    users.assign(**{"label": labels} if known else {}).to_csv(path / "nodes_user.csv", index=False)
    pd.DataFrame({"id": range(40), "risk": risk}).to_csv(path / "nodes_merchant.csv", index=False)
    edges = pd.DataFrame({"user_id": buyers, "merchant_id": sellers})
    edges.to_csv(path / "edges.csv", index=False)
    return is_bad


@pytest.mark.parametrize("known", [0, 150])
def test_results_are_indexed_by_type_and_id_for_labeled_type(subpool, tmp_path, known):
    write_tables(tmp_path / "a", 1, 400)
    is_bad = write_tables(tmp_path / "b", 2, known)
    subpool("transfer --source a --target b --output p.csv --save model --report r.html")
    table = pd.read_csv("p.csv")
    assert table[["kind", "id"]].to_numpy().tolist() == [["user", i] for i in range(400)]
    assert ((table["prediction"] == "bad") == is_bad).mean() > 0.9
    subpool("queue model b --top 20 --output queue.csv")
    queue = pd.read_csv("queue.csv")
    assert {*queue["kind"]} == {"user"} and is_bad[queue["id"]].all() and queue["id"].min() >= known
    assert "risk" in queue["reasons"][0] and queue["neighbours"][0].startswith("merchant ")


def test_heterograph_is_split_fitted_and_scored():
    def make_graph(seed):
        is_bad, risk, buyers, sellers = generate_purchases(seed)
        result = dgl.heterograph(
            {("user", "buys", "shop"): (buyers, sellers)}, {"user": 400, "shop": 40}
        )
        result.nodes["user"].data.update(feat=torch.ones(400, 1), label=torch.tensor(is_bad).long())
        result.nodes["shop"].data["feat"] = torch.tensor(risk).float()[:, None]
        return result

    target = sp.split(make_graph(2), 0.1, 0.1)
    model = sp.AutoTransfer().fit(make_graph(1), target)
    assert model.score(target, "accuracy") > 0.9
    assert (
        model.predictions(make_graph(2)).loc["user"].shape[0]
        == len(model.predictions(target))
        == 400
    )
