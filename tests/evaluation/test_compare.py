from dataclasses import replace

import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.data.datasets import get_family
from subpool_dgl.ensemble.context import FitContext
from subpool_dgl.evaluation.job import Job
from subpool_dgl.evaluation.methods import METHODS
from subpool_dgl.evaluation.run import run_once
from subpool_dgl.features.prepared import GraphStore
from subpool_dgl.features.splits import Split
from tests.estimators.test_classifier import NO_MASKS
from tests.estimators.test_estimators import name_classes
from tests.graphs import edited, pair
from tests.training.test_own_parts import OwnGnn

FAST_SETTINGS = {"epochs": 20, "lr": 0.01, "finetune_epochs": 30, "finetune_lr": 0.01}


def make_unsplit_pair(**settings):
    return [replace(data, graph=edited(data, **NO_MASKS)) for data in pair(**settings)]


def test_row_matches_manual_classifier_runs():
    source, target = make_unsplit_pair(signal=1)
    table = sp.compare(
        source,
        target,
        ["scratch", "sp"],
        backbone=OwnGnn,
        seeds=[3, 4],
        target_train=0.1,
        **FAST_SETTINGS,
    )
    scores = []
    for seed in (3, 4):
        model = sp.SubgraphClassifier(OwnGnn, sp.KHop(), seed=seed).fit(source, epochs=20, lr=0.01)
        own_split = sp.split(target, 0.1, 0.1, seed)
        scores.append(100 * model.finetune(own_split, epochs=30, lr=0.01).score(own_split))
    row = table.loc["sp"]
    assert list(table.index) == ["scratch", "sp"]
    assert row["runs"] == pytest.approx(scores)
    assert (row["mean"], row["std"]) == pytest.approx(
        (sum(scores) / 2, abs(scores[0] - scores[1]) / 2**0.5)
    )
    assert row["majority"] == pytest.approx(
        100 * target.graph.ndata["label"].bincount().max().item() / 300, abs=1
    )


def test_methods_use_same_test_nodes_and_match_classes_by_name():
    source, target = make_unsplit_pair()
    job = Job(
        [name_classes(source, "dcba")],
        name_classes(target, "dcbA"),
        {"target_train": 0.3, **FAST_SETTINGS, "finetune": "full"},
    )
    runs = [run_once(job, METHODS[method], 0) for method in ("scratch", "erm", "sp++")]
    assert all(
        torch.equal(run.held_out.ids, runs[0].held_out.ids) and run.score > 75 for run in runs
    )


def test_cross_fitting_scores_each_label_once_without_memorizing():
    source, target = make_unsplit_pair(feature_count=64)
    noise = replace(
        target,
        graph=edited(
            target, label=torch.randint(4, (300,), generator=torch.Generator().manual_seed(0))
        ),
    )
    run = run_once(
        Job([source], noise, {**FAST_SETTINGS, "backbone": "mlp", "finetune_epochs": 100}),
        METHODS["scratch"],
        0,
    )
    assert run.held_out.ids.sort().values.tolist() == list(range(300))
    assert run.score < 36


@pytest.mark.parametrize("method", ["sp++", "auto"])
def test_no_finetuning_reads_no_target_label(method):
    source, target = make_unsplit_pair()
    shifted = replace(target, graph=edited(target, label=target.graph.ndata["label"].roll(1)))
    models = [
        run_once(
            Job([source], t, {**FAST_SETTINGS, "finetune": "none"}),
            METHODS[method],
            0,
            keep_model=True,
        ).model
        for t in (target, shifted)
    ]
    assert torch.equal(*(model.predict_proba(target) for model in models))


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (
            "acm",
            "dblp",
            {"epochs": 500, "source_train": 0.6, "target_train": 0.1, "round_down": True},
        ),
        ("dblp", "acm", {"epochs": 200}),
        ("usa", "brazil", {"pooling": "attn", "source_train": 1}),
        ("twitch-de", "twitch-pt", {"metric": "roc_auc", "k": 1}),
        ("acm", "mine", {"target_train": None, "round_down": False}),
    ],
)
def test_named_datasets_use_paper_settings(source, target, expected):
    graphs = [
        replace(data, name=name, dataset=(name, get_family(name)))
        for data, name in zip(make_unsplit_pair(), (source, target), strict=True)
    ]
    job = Job(graphs[:1], graphs[1], {})
    assert expected.items() <= {**vars(job.settings), "metric": job.metric.name}.items()
    assert Job(graphs[:1], graphs[1], {"epochs": 7}).settings.epochs == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["magic"]}, "method must be one of"),
        ({"seeds": 0}, "seeds must be"),
        ({"epoch": 3}, "no setting called 'epoch'"),
        ({"target_train": 0.1}, "its own split"),
        ({"methods": ["scratch"], "finetune": "none"}, "scratch trains on the target's labels"),
    ],
)
def test_invalid_calls_raise(options, message):
    with pytest.raises(sp.InputError, match=message):
        sp.compare(*pair(), **options)


def test_auto_ignores_paper_hyperparameters():
    source, target = make_unsplit_pair()
    job = Job(
        [replace(source, name="facebook-yale4", dataset=("facebook-yale4", "facebook"))],
        replace(target, name="facebook-duke14", dataset=("facebook-duke14", "facebook")),
        {"walks": 7},
    )
    assert (
        job.get_settings(METHODS["sp"]).layers,
        job.get_settings(METHODS["auto"]).layers,
        job.get_settings(METHODS["auto"]).walks,
    ) == (5, 2, 7)


def test_acm_to_dblp_reaches_paper_accuracy(real_data):
    table = sp.compare(sp.load("acm"), sp.load("dblp"), ["erm", "sp++"], seeds=1)
    assert table.loc["sp++", "mean"] > 97 > 90 > table.loc["erm", "mean"]


def test_configured_models_match_equivalent_settings():
    source, target = pair(signal=1)
    model = sp.SubgraphClassifier("sage", sp.KHop(1), hidden=8)
    table = sp.compare(source, target, [model], seeds=2, **FAST_SETTINGS)
    by_name = sp.compare(
        source, target, {"mine": "sp"}, seeds=2, backbone="sage", k=1, hidden=8, **FAST_SETTINGS
    )
    assert table["runs"].tolist() == by_name["runs"].tolist() and list(by_name.index) == ["mine"]
    assert table.index[0].startswith("SubgraphClassifier(hidden=8, backbone='sage'")
    assert not model.is_fitted


def test_table_notes_fixed_initial_weights():
    module, factory = (
        sp.compare(*pair(), "erm", seeds=2, backbone=b, **FAST_SETTINGS)
        for b in (OwnGnn(8), OwnGnn)
    )
    assert "given weights" in module["note"].item() and "note" not in factory


def test_unused_setting_warns():
    with pytest.warns(UserWarning, match="walks is not used by erm, sp$"):
        sp.compare(*pair(), ["erm", "sp"], seeds=1, walks=3, k=1, **FAST_SETTINGS)


def test_auto_trains_on_no_label_of_validation_only_target():
    source, target = pair()
    labels, trains = target.graph.ndata["label"], target.graph.ndata["train_mask"]
    other = replace(
        target, graph=edited(target, label=torch.where(trains, (labels + 1) % 4, labels))
    )
    jobs = (
        Job([source], t, {"epochs": 5, "finetune": "none"}, validation=[t]) for t in (target, other)
    )
    first, second = (run_once(job, METHODS["auto"], 0).held_out.log_probabilities for job in jobs)
    assert torch.equal(first, second)


def test_source_copy_validates_without_training_labels():
    (source, target), (copy, _) = make_unsplit_pair(), make_unsplit_pair()
    context = Job([source], target, {"source_train": 0.5}, validation=[copy]).create_context(
        0, GraphStore()
    )
    assert torch.equal(context.validation[0].validation.ids, context.sources[0].validation.ids)


@pytest.mark.parametrize("method", ["sp++", "auto"])
def test_job_prepares_and_samples_each_graph_once(method, monkeypatch):
    calls = []
    for owner, name in ((sp.nn.MessageGraph, "__init__"), (sp.RandomWalk, "_sample_pattern")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original, **k: calls.append(f) or f(*a, **k))
    monkeypatch.setattr(sp.PoolingMatrix, "to_dgl", None)
    source, target = make_unsplit_pair()
    job = Job([source], target, {"epochs": 2, "finetune_epochs": 2})
    run_once(job, METHODS[method], 0, keep_model=True, verdict=True)
    assert sorted(map(calls.count, set(calls))) == [2, 2]


def test_control_inherits_model_params():
    model = sp.SubgraphClassifier("sage", class_weight="balanced", dropout=0.3, hidden=8)
    control = next(model.create_controls(FitContext((), Split.from_masks(pair()[1]))))
    assert control.sampler == model.sampler
    assert (control.backbone, control.class_weight, control.dropout, control.hidden) == (
        "sage",
        "balanced",
        0.3,
        8,
    )


def test_graph_name_does_not_select_paper_settings():
    source, target = (replace(data, name="usa") for data in make_unsplit_pair())
    assert Job([source], target, {}).settings.pooling == "mean"


def test_only_paper_datasets_carry_paper_protocol(real_data):
    graph = sp.load("usa")
    assert graph.paper_protocol == sp.split(graph).paper_protocol == "airport"
    assert sp.GraphData(graph.graph, name="usa").paper_protocol is None
    assert replace(graph, name="mine").paper_protocol is None
