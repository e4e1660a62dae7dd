import numpy as np
import pytest
import scipy.stats
import torch
from sklearn.metrics import precision_recall_fscore_support

from experiments.hard_cases import hard_case
from subpool_dgl.diagnostics.verdict import compare_with_controls
from subpool_dgl.ensemble.held_out import HeldOutPredictions
from subpool_dgl.evaluation.job import Job
from subpool_dgl.evaluation.methods import METHODS
from subpool_dgl.evaluation.run import run_once
from subpool_dgl.training.metrics import Metric


def make_predictions(labels, wrong):
    """Two classes, answered rightly but for the first `wrong` nodes."""
    predicted = torch.where(torch.arange(len(labels)) < wrong, 1 - labels, labels)
    return HeldOutPredictions(
        ("a", "b"), torch.arange(len(labels)), labels, torch.eye(2)[predicted]
    )


def compute_verdict(labels, wrong, *controls_wrong, has_folds=False):
    controls = (make_predictions(labels, count) for count in controls_wrong)
    return compare_with_controls(make_predictions(labels, wrong), controls, Metric(), has_folds)


@pytest.mark.parametrize(
    ("nodes", "wrong", "scratch_wrong", "outcome"),
    [
        (400, 10, 50, "helped"),
        (400, 50, 10, "hurt"),
        (100, 10, 12, "cannot tell"),
        (2000, 50, 51, "no difference"),
        (20, 0, 15, "cannot tell"),
    ],
)
def test_outcomes(nodes, wrong, scratch_wrong, outcome):
    assert compute_verdict(torch.arange(nodes) % 2, wrong, scratch_wrong).outcome == outcome


def test_interval_is_of_paired_differences():
    actual = compute_verdict(torch.arange(1000) % 2, 200, 300)
    radius = 196 * (0.1 * 0.9 / 1000) ** 0.5
    assert actual.interval == pytest.approx((10 - radius, 10 + radius), abs=0.35)
    assert "+10.0 points" in str(
        actual
    ) and "1,000 held-out labels (500 of 'a', 500 of 'b')" in str(actual)


def test_few_minority_labels_give_no_verdict():
    actual = compute_verdict((torch.arange(1000) < 4).long(), 0, 500)
    assert actual.interval is None and "cannot tell" in str(actual) and "4 of 'b'" in str(actual)


@pytest.mark.parametrize(
    ("wrong", "controls", "outcome"),
    [
        (10, (50, 60, 90), "helped"),
        (10, (50, 13), "cannot tell"),
        (10, (50, 60, 13), "cannot tell"),
        (40, (90, 5), "cannot tell"),
        (50, (10, 48), "cannot tell"),
        (50, (10, 12, 90), "hurt"),
    ],
)
def test_claim_must_hold_against_every_control(wrong, controls, outcome):
    assert compute_verdict(torch.arange(400) % 2, wrong, *controls).outcome == outcome


def test_chance_level_models_give_no_claim():
    actual = compute_verdict(torch.arange(400) % 2, 190, 240)
    assert actual.outcome == "cannot tell" and "commonest class" in str(actual)


@pytest.mark.parametrize("wrong", [0, 30])
def test_score_interval_approximates_wilson(wrong):
    expected = scipy.stats.binomtest(200 - wrong, 200).proportion_ci(method="wilson")
    actual = make_predictions(torch.arange(200) % 2, wrong).compute_interval(Metric())
    assert actual == pytest.approx([100 * bound for bound in expected], abs=1)


def test_class_results_match_scikit_learn():
    result = make_predictions((torch.arange(90) % 3 == 0).long(), 20)
    precision, recall, f1, labels = precision_recall_fscore_support(
        result.labels, result.log_probabilities.argmax(1)
    )
    assert np.array([row[1:] for row in result.compute_class_results()]) == pytest.approx(
        np.c_[labels, 100 * precision, 100 * recall, 100 * f1]
    )


@pytest.mark.parametrize(("case", "helped"), [("shuffled", False), ("unlike", True)])
def test_auto_reports_help_only_from_informative_source(case, helped):
    source, target = hard_case(case)
    run = run_once(Job([source], target, {"target_train": 0.1}), METHODS["auto"], 0, verdict=True)
    assert (run.verdict.outcome == "helped") == helped
