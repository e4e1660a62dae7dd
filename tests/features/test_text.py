import dgl
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfTransformer

import subpool_dgl as sp
from subpool_dgl.features import sparse as sparse_module
from subpool_dgl.features.text import compute_idf, compute_tf_idf, hash_texts
from tests.graphs import edited, pair
from tests.training.test_own_parts import OwnGnn

TOPICS = ["walrus narwhal puffin", "quince medlar damson"]
FILLER = [
    "the",
    "of",
    "and",
    "to",
    "in",
    "is",
    "that",
    "for",
    "it",
    "as",
    "with",
    "was",
    "on",
    "be",
    "by",
    "at",
    "this",
    "had",
    "not",
    "are",
]


def make_text_graph(seed, node_count=200):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=node_count)
    notes = [
        " ".join([*random.choice(FILLER, 8), random.choice(TOPICS[c].split())]) for c in labels
    ]
    table = {"id": range(node_count), "note": [None, *notes[1:]], "age": random.random(node_count)}
    return sp.from_tables(
        pd.DataFrame(table | {"label": labels}), pd.DataFrame([[0, 1]], columns=["s", "t"])
    )


def test_hashing_ignores_case_punctuation_and_order():
    rows = hash_texts(["Late fee, late!", "ﬁne", "fee late LATE", "fine", ""], 2**14).toarray()
    assert (rows[0] == rows[2]).all() and (rows[1] == rows[3]).all() and not rows[4].any()
    counts = np.array([1, 1 + np.log(2)])
    assert sorted(rows[0][rows[0] > 0]) == pytest.approx(counts / np.linalg.norm(counts))


def test_tf_idf_matches_scikit_learn():
    counts = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.2, (40, 9)).astype("f"))
    expected = TfidfTransformer().fit_transform(counts).toarray()
    np.testing.assert_allclose(
        compute_tf_idf(counts, compute_idf(counts)).toarray(), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (sp.AutoTransfer(), {}),
        (sp.SubgraphClassifier(hidden=8), {"epochs": 20, "lr": 0.02}),
        (sp.SubgraphClassifier(hidden=8, batch_size=80), {"epochs": 10, "lr": 0.02}),
    ],
)
def test_free_text_stays_sparse_and_no_token_is_saved(model, options, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse_module, "to_dense_tensor", None)
    model.pretrain(make_text_graph(0), **options).save(tmp_path / "model")
    assert sp.load_model(tmp_path / "model").score(sp.split(make_text_graph(1), 0, 0)) > 0.9
    assert b"walrus" not in (tmp_path / "model").read_bytes()


def test_custom_backbone_receives_dense_text_features():
    model = sp.SubgraphClassifier(OwnGnn, hidden=4).fit(make_text_graph(0), epochs=15, lr=0.02)
    assert model.score(sp.split(make_text_graph(1), 0, 0)) > 0.9


def test_sparse_tensor_stays_sparse_and_matches_dense(monkeypatch):
    monkeypatch.setattr(sparse_module, "to_dense_tensor", None)
    source = pair(feature_count=300)[0]
    values = (source.graph.ndata["feat"] > 1.8).float()
    dense, sparse = (edited(source, feat=x) for x in (values, values.to_sparse()))
    for model in (sp.AutoTransfer(), sp.SubgraphClassifier()):
        options = {} if model.kind == "auto" else {"epochs": 2}
        assert torch.equal(
            *(model.pretrain(g, **options).predict_proba(g) for g in (dense, sparse))
        )


def test_nan_in_sparse_tensor_raises_with_node():
    graph = dgl.rand_graph(9, 9)
    graph.ndata["label"] = torch.arange(9) % 2
    values = torch.zeros(9, 100)
    values[7, 3] = torch.nan
    with pytest.raises(sp.InputError, match=r"node 7 .* NaN"):
        sp.AutoTransfer().pretrain(edited(graph, feat=values.to_sparse()))
