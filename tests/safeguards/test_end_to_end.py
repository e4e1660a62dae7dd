"""The safeguards through the public API: faulty inputs must not give confident wrong answers."""

import warnings

import numpy as np
import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.errors import Note
from tests.graphs import edited, pair
from tests.tables import Tables

pytestmark = pytest.mark.filterwarnings("ignore::subpool_dgl.errors.Note")


def fit_classifier(source, target, **settings):
    model = sp.SubgraphClassifier(**settings).fit(source, target=target, epochs=40, lr=0.01)
    return model.finetune(target, epochs=40, lr=0.01) if target.class_names else model


def fit_auto(source, target, **settings):
    return sp.AutoTransfer(**settings).fit(source, target)


@pytest.fixture(params=[fit_classifier, fit_auto])
def transfer(request):
    return request.param


def save_and_load(model, tmp_path):
    model.save(tmp_path / "model")
    return sp.load_model(tmp_path / "model")


def test_unit_changes_are_inverted_and_offsets_quantile_mapped(transfer, tmp_path):
    source, target = Tables(1), Tables(2, labeled_fraction=0)
    model, amount = transfer(source.build_graph(), target.build_graph()), target.nodes["amount"]
    model, clean = (
        save_and_load(model, tmp_path),
        target.compute_accuracy(model, target.build_graph()),
    )
    for changed, message in (
        ({"amount": amount * 100}, "'amount' is about 100 times larger"),
        ({"amount": amount / 1000}, "'amount' is about 1,000 times smaller"),
        ({"amount": amount * 24}, "'amount'"),
        ({"amount": amount + 1e5}, "'amount' lies from .* ranks"),
        ({"a": target.nodes["a"] * 100}, "'a' is about 100 times larger"),
    ):
        with pytest.warns(Note, match=message):
            assert target.compute_accuracy(model, target.build_graph(**changed)) == pytest.approx(
                clean, abs=2
            )


def test_counts_over_shorter_period_are_quantile_mapped(transfer):
    source, target, random = Tables(1), Tables(2, labeled_fraction=0), np.random.default_rng(0)

    def make_count_graph(tables, months):
        return tables.build_graph(amount=random.poisson(months * tables.nodes["amount"] / 10))

    model = transfer(make_count_graph(source, 12), make_count_graph(target, 12))
    with pytest.warns(Note, match="'amount'"):
        loss = target.compute_accuracy(
            model, make_count_graph(target, 1)
        ) - target.compute_accuracy(model, make_count_graph(target, 12))
    assert round(loss, 6) >= -2


def test_label_shift_is_not_drift(transfer):
    source, target = (
        Tables(1, class_prior=(0.9, 0.1), signal=6),
        Tables(2, 0, class_prior=(0.1, 0.9), signal=6),
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (
            target.compute_accuracy(
                transfer(source.build_graph(), target.build_graph()), target.build_graph()
            )
            > 80
        )
    assert not [w for w in caught if "ranks" in str(w.message)]


def test_row_counters_and_uninformative_timestamps_are_excluded(transfer):
    source, target, times = (
        Tables(1),
        Tables(2, labeled_fraction=0),
        np.random.default_rng(0).random(400),
    )
    graphs = [
        tables.build_graph(
            number=np.arange(400) + 400 * month, created=(1.7e9 + 3e6 * (month + times)).round()
        )
        for month, tables in enumerate((source, target))
    ]
    with pytest.warns(Note, match="'created' is a point in time"):
        actual = transfer(*graphs).predict_proba(graphs[1])
    assert torch.equal(
        actual,
        transfer(source.build_graph(), target.build_graph()).predict_proba(target.build_graph()),
    )


def test_uncorrectable_drift_raises_unless_accepted(transfer):
    source, target, tiny = (
        Tables(1),
        Tables(2, labeled_fraction=0),
        Tables(3, labeled_fraction=0, node_count=12),
    )
    model = transfer(source.build_graph(), target.build_graph())
    assert len(model.predict(tiny.build_graph())) == 12
    graphs = target.build_graph(amount=np.nan), tiny.build_graph(amount=tiny.nodes["amount"] * 100)
    for graph in graphs:
        with pytest.raises(sp.InputError, match=r"'amount'.*--accept-drift"):
            model.predict(graph)
    model.set_params(accept_drift=True)
    assert target.compute_accuracy(model, graphs[0]) > 75 and len(model.predict(graphs[1])) == 12


@pytest.mark.parametrize("placeholder", [None, "pending"])
def test_post_review_column_is_excluded(transfer, placeholder):
    source, target = Tables(1), Tables(2, labeled_fraction=0.2)

    def make_reviewed_graph(tables):
        outcome = np.where((tables.truth == "bad") & (np.arange(400) % 3 > 0), "blocked", "cleared")
        return tables.build_graph(
            outcome=np.where(tables.nodes["label"].isna(), placeholder, outcome)
        )

    with pytest.warns(Note, match="'outcome' is filled in only where the label is"):
        actual = transfer(make_reviewed_graph(source), make_reviewed_graph(target)).predict_proba(
            make_reviewed_graph(target)
        )
    assert torch.equal(
        actual,
        transfer(source.build_graph(), target.build_graph()).predict_proba(target.build_graph()),
    )


def test_leaky_column_is_used_if_available_and_else_falls_back(transfer, tmp_path):
    source, target = Tables(1), Tables(2, labeled_fraction=0.2)
    graphs = [tables.build_graph(flag=(tables.truth == "bad") * 1) for tables in (source, target)]
    settings = {"backbone": "sage", "sampler": None} if transfer is fit_classifier else {}
    with pytest.warns(Note, match="'flag' alone gives away"):
        model = save_and_load(transfer(*graphs, **settings), tmp_path)
    assert target.compute_accuracy(model, graphs[1]) > 97
    expected = transfer(source.build_graph(), target.build_graph(), **settings).predict_proba(
        target.build_graph()
    )
    for later in (
        target.build_graph(flag=np.nan),
        target.build_graph(flag=0),
        target.build_graph(),
    ):
        assert torch.equal(model.predict_proba(later), expected)


@pytest.mark.parametrize("method", [fit_classifier, fit_auto, "multitask"])
@pytest.mark.parametrize(("bad", "ok"), [(40, 2), (30, 30)])
def test_biased_labels_do_not_set_class_prior(method, bad, ok):
    source, target = (Tables(s, k, 800, (0.9, 0.1), signal=2) for s, k in ((1, 1), (2, 0)))
    picked = [
        *np.flatnonzero(target.truth == "bad")[:bad],
        *np.flatnonzero(target.truth == "ok")[:ok],
    ]
    graph = target.build_graph(label=np.where(np.isin(np.arange(800), picked), target.truth, None))
    if method == "multitask":
        model = sp.baselines.MultiTask().fit(source.build_graph(), target=graph, epochs=40, lr=0.01)
        unlabeled_model = fit_classifier(source.build_graph(), target.build_graph(), sampler=None)
    else:
        model, unlabeled_model = (
            method(source.build_graph(), g) for g in (graph, target.build_graph())
        )
    assert model.ensemble.summary.selection_bias
    assert (
        target.compute_accuracy(model, graph) > target.compute_accuracy(unlabeled_model, graph) - 3
    )


def test_output_rows_follow_table_order(transfer):
    source, target = Tables(1), Tables(2, labeled_fraction=0.3)
    expected = transfer(source.build_graph(), sp.split(target.build_graph()))
    before = (
        expected.predictions(sp.split(target.build_graph())),
        expected.embed(target.build_graph()),
    )
    for tables in (source, target):
        tables.nodes = tables.nodes.sample(frac=1, random_state=0)
    graph = sp.split(target.build_graph())
    model = transfer(source.build_graph(), graph)
    table = model.predictions(graph)
    assert table.index.tolist() == target.nodes["id"].tolist()
    assert table.equals(before[0].loc[table.index])
    assert table["probability_bad"].tolist() == model.predict_proba(graph)[:, 0].tolist()
    assert torch.equal(
        model.embed(target.build_graph()), before[1][target.nodes.index.to_numpy(copy=True)]
    )


def test_unscaled_tensor_column_does_not_dominate(transfer):
    def append_timestamps(data, start):
        times = start + 1e6 * torch.rand(300, 1, generator=torch.Generator().manual_seed(0))
        return sp.GraphData(edited(data, feat=torch.cat([data.graph.ndata["feat"], times], 1)))

    source, target = pair()
    graphs = append_timestamps(source, 1.7e9), append_timestamps(target, 1.71e9)
    assert transfer(*graphs).score(graphs[1]) > transfer(source, target).score(target) - 0.03
