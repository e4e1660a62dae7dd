"""Whether verdicts, intervals and predictions stay honest: `python -m experiments.honesty [PART]`.

The real pairs are read from `pairs/` in SUBPOOL_DATA. Each part prints a Markdown table.
"""

import argparse
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import subpool_dgl as sp
from subpool_dgl.data.loading import load_transfer
from subpool_dgl.data.ordering import sort_by_id
from subpool_dgl.data.synthetic import BlockModel
from subpool_dgl.evaluation.job import Job
from subpool_dgl.evaluation.methods import METHODS, build_finetuning_config
from subpool_dgl.evaluation.run import Run, run_once
from subpool_dgl.features.prepared import GraphStore
from subpool_dgl.review.ranking import Ranking

PAIRS = ("tolokers", "credit", "amlsim", "election")
QUEUES = {
    "tolokers": (0.4, 0.5),
    "credit": (0.5, 0.6),
    "amlsim": (0.7, 0.9),
    "election": (0.6, 0.8),
}
METHOD_NAMES = ("auto", "sp++")


def replace_labels(data: sp.GraphData, labels: Tensor) -> sp.GraphData:
    graph = data.graph.local_var()
    graph.ndata["label"] = labels
    return replace(data, graph=graph)


def keep_labels(data: sp.GraphData, ids: Any) -> sp.GraphData:
    labels = torch.full_like(data.graph.ndata["label"], -1)
    labels[ids] = data.graph.ndata["label"][ids]
    return replace_labels(data, labels)


def generate_job(kind: str, seed: int, cross_fitted: bool) -> tuple[Job, sp.GraphData]:
    """A job with 500 held-out labels, and its target with all labels. Its shape varies by seed."""
    generator = np.random.default_rng(seed)
    fractions = [(0.5, 0.5), (0.85, 0.15), (0.25,) * 4, (0.5, 0.3, 0.2)][seed % 4]
    shape = BlockModel(
        2000, fractions, generator.uniform(3, 8), generator.uniform(0.6, 0.85), 0.3, 16
    )
    shape = replace(shape, signal=generator.uniform(0.8, 1.3))
    if kind == "helpful":
        # Each class is many groups, of which a few labels miss some, and a source has all.
        groups = 150 if cross_fitted else 40
        shape = replace(shape, class_prior=(1 / groups,) * groups, signal=4 * shape.signal)
    source, truth = (
        replace_labels(data, data.graph.ndata["label"] % len(fractions))
        for data in (
            replace(shape, node_count=5000).generate_graph(2 * seed),
            shape.generate_graph(2 * seed + 1),
        )
    )

    def shuffle_labels(data: sp.GraphData) -> sp.GraphData:
        labels = data.graph.ndata["label"]
        return replace_labels(data, labels[generator.permutation(len(labels))])

    source = shuffle_labels(source) if kind == "shuffled source" else source
    truth = shuffle_labels(truth) if kind == "random target" else truth
    target = keep_labels(truth, generator.permutation(2000)[: 500 if cross_fitted else 600])
    split = {} if cross_fitted else {"target_train": 1 / 12, "target_val": 1 / 12}
    return Job([source], target, split), truth


def compute_true_gain(job: Job, run: Any, truth: sp.GraphData) -> float:
    """Over the same method without the source, on the nodes whose labels the job lacks."""
    task: Any = replace(
        job.create_context(run.seed, GraphStore()), config=build_finetuning_config(job.settings)
    )
    scratch = next(run.model.create_controls(replace(task, mode="full")))
    others = (job.target.graph.ndata["label"] < 0).nonzero()[:, 0]
    outputs = (
        model.run_ensemble(model.ensemble, task.target, task.store, others)
        for model in (run.model, scratch)
    )
    transfer_score, scratch_score = (
        job.metric(o, truth.graph.ndata["label"][others], job.classes) for o in outputs
    )
    return 100 * (transfer_score - scratch_score)


def measure_verdicts(seeds: range) -> Iterator[list[Any]]:
    """A job counts as helpful if the source truly adds 5 points. Seeds go on until enough do."""
    yield ["jobs", "method", "split", "helped", "hurt", "of"]
    kinds = "shuffled source", "random target", "helpful"
    for kind, method, cross_fitted in itertools.product(kinds, METHOD_NAMES, (False, True)):
        outcomes: Any = Counter()
        for seed in range(seeds.start, seeds.start + 10 * len(seeds)):
            job, truth = generate_job(kind, seed, cross_fitted)
            run: Any = run_once(
                job, METHODS[method], seed, keep_model=kind == "helpful", verdict=True
            )
            outcomes[run.verdict.outcome] += (
                kind != "helpful" or compute_true_gain(job, run, truth) >= 5
            )
            if outcomes.total() == len(seeds):
                break
        split = "cross-fitted" if cross_fitted else "fixed"
        yield [kind, method, split, outcomes["helped"], outcomes["hurt"], outcomes.total()]


def load_real_pair(name: str) -> tuple[sp.GraphData, sp.GraphData]:
    directory = Path(os.environ["SUBPOOL_DATA"], "pairs", name)
    (source,), target = load_transfer([directory / "source"], directory / "target")
    return sort_by_id(source), sort_by_id(target)


def labelled_ids(data: sp.GraphData) -> np.ndarray:
    return np.flatnonzero(data.graph.ndata["label"].numpy() >= 0)


def compute_score(
    model: Any, labeled_target: sp.GraphData, truth: sp.GraphData, ids: Any, metric: str
) -> float:
    schema = model.ensemble.schema
    scorer = replace(schema.metric, name=metric)
    labels = truth.graph.ndata["label"][ids]
    return 100 * scorer(model.predict_log_proba(labeled_target)[ids], labels, schema.classes)


def run_default_job(source: sp.GraphData, target: sp.GraphData, method: str, seed: int) -> Run:
    return run_once(Job([source], target, {}), METHODS[method], seed, keep_model=True)


def measure_intervals(seeds: range) -> Iterator[list[Any]]:
    yield ["pair", "covered", "of", "mean width"]
    for name in (*PAIRS, "cora_text"):
        source, target = load_real_pair(name)
        covered, widths = 0, []
        for seed in seeds:
            known, others = np.split(
                np.random.default_rng(seed).permutation(labelled_ids(target)), [200]
            )
            labeled_target = keep_labels(target, known)
            run: Any = run_default_job(source, labeled_target, "auto", seed)
            low, high = run.held_out.compute_interval(run.model.ensemble.schema.metric)
            truth = compute_score(run.model, labeled_target, target, others, run.model.metric_)
            covered += run.is_representative and low <= truth <= high
            widths.append(high - low)
        yield [name, covered, len(seeds), np.mean(widths)]


def measure_queues(seeds: range) -> Iterator[list[Any]]:
    """With 300 random target labels. A refused request holds no hit."""
    yield [
        "pair",
        "trained by",
        "precision",
        "within 5 points",
        "refused",
        "of",
        "share of the best queue's hits",
    ]
    for (name, precisions), route in product(QUEUES.items(), ("the command", "`fit`")):
        source, target = load_real_pair(name)
        results_by_precision: dict[float, list[tuple[bool, bool, float]]] = {
            precision: [] for precision in precisions
        }
        for seed in seeds:
            known = np.random.default_rng(seed).permutation(labelled_ids(target))[:300]
            labeled_target = keep_labels(target, known)
            model: Any = (
                sp.AutoTransfer(seed=seed).fit(source, labeled_target)
                if route == "`fit`"
                else run_default_job(source, labeled_target, "auto", seed).model
            )
            ranking = Ranking.from_predictor(
                model, model.create_inference_split(labeled_target), 1, GraphStore()
            )
            labels = target.graph.ndata["label"][ranking.ids].numpy()
            hits = (labels == 1).cumsum()
            true = hits / (labels >= 0).cumsum().clip(min=1)  # the data lacks some nodes' labels
            for precision, results in results_by_precision.items():
                try:
                    last = ranking.choose_length(None, precision) - 1
                except sp.InputError:
                    results.append((True, True, 0.0))
                    continue
                best = hits[true >= precision].max(initial=1)
                results.append((true[last] >= precision - 0.05, False, min(1, hits[last] / best)))
        for precision, results in results_by_precision.items():
            is_precise, refused, fractions = zip(*results, strict=True)
            yield [
                name,
                route,
                f"{precision}",
                sum(is_precise),
                sum(refused),
                len(seeds),
                100 * np.mean(fractions),
            ]


def measure_input_errors(seeds: range) -> Iterator[list[Any]]:
    """The worst change in average precision or accuracy, against the same job without the slip."""
    yield ["pair", "method", "each column times 100", "a running number", "labels from the top"]
    for name in PAIRS:
        for method in METHOD_NAMES:
            yield [
                name,
                method,
                *np.mean([_compute_score_changes(name, method, seed) for seed in seeds], axis=0),
            ]


def _compute_score_changes(name: str, method: str, seed: int) -> list[float]:
    source, truth = load_real_pair(name)
    target, ids = keep_labels(truth, []), labelled_ids(truth)
    model: Any = run_default_job(source, target, method, seed).model

    def compute_change(other: Any, labeled_target: sp.GraphData, among: Any = ids) -> float:
        return min(
            compute_score(other, labeled_target, truth, among, metric)
            - compute_score(model, target, truth, among, metric)
            for metric in ("average_precision", "accuracy")
        )

    def assign_columns(data: Any, **columns: Any) -> sp.GraphData:
        return replace(data, columns=data.columns.assign(**columns))

    columns: Any = target.columns
    scaled = [assign_columns(target, **{column: 100 * cells}) for column, cells in columns.items()]
    counts = np.cumsum([0, *(data.graph.num_nodes() for data in (source, target))]).astype(float)
    numbered = [
        assign_columns(g, row=np.arange(*counts[i : i + 2])) for i, g in enumerate((source, target))
    ]
    order = ids[model.predict_log_proba(target)[ids, 1].argsort(descending=True)]
    reviewed = keep_labels(truth, order[:100])
    return [
        min(compute_change(model, graph) for graph in scaled),
        compute_change(run_default_job(numbered[0], numbered[1], method, seed).model, numbered[1]),
        compute_change(
            run_default_job(source, reviewed, method, seed).model, reviewed, order[100:]
        ),
    ]


def print_parts(parts: dict[str, tuple[Any, int]], description: str) -> None:
    """Those that the command line names. Each has its function, and its number of seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part, count in map(parts.__getitem__, arguments.parts):
        for index, row in enumerate(
            part(range(arguments.first_seed, arguments.first_seed + count))
        ):
            cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
            print(
                f"| {' | '.join(cells)} |" + ("" if index else "\n" + "|---" * len(row) + "|"),
                flush=True,
            )
        print()


if __name__ == "__main__":
    PARTS = {
        "verdicts": (measure_verdicts, 5),
        "intervals": (measure_intervals, 10),
        "queues": (measure_queues, 40),
        "slips": (measure_input_errors, 1),
    }
    print_parts(PARTS, __doc__)
