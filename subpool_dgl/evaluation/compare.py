"""Runs several methods over several seeds, and summarizes their scores."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn
lazy import pandas as pd

from ..data.graph_data import as_graph_data
from ..data.types import GraphLike, Graphs
from ..errors import InputError, check_count
from ..estimators.estimator import Estimator, to_ordered_graphs
from ..features.prepared import GraphStore
from ..settings import Settings
from .job import Job
from .methods import Method, MethodLike, resolve_method
from .run import Run, run_once

DEFAULT_METHODS = ("scratch", "erm", "sp", "sp++", "auto")
BIASED_LABELS_NOTE = "the labelled nodes are unlike the others, so this is not the score on those"
FIXED_WEIGHTS_NOTE = (
    "every seed starts from the backbone's given weights: pass a factory to vary them"
)


@dataclass(frozen=True)
class Summary:
    """One method's runs on a job, with a `note` that qualifies their scores."""

    method: str
    metric: str
    runs: Sequence[Run]
    note: str = ""

    @classmethod
    def from_runs(cls, job: Job, method: Method, runs: Sequence[Run]) -> Summary:
        backbone = method.build(job.get_settings(method), 0).get_params().get("backbone")
        is_fixed = isinstance(backbone, nn.Module) and len(runs) > 1
        is_biased = not runs[0].is_representative
        notes = [FIXED_WEIGHTS_NOTE] * is_fixed + [BIASED_LABELS_NOTE] * is_biased
        return cls(method.name, job.metric.name, runs, "; ".join(notes))

    def to_row(self) -> dict[str, Any]:
        """Return scores in percent, or NaN. `std` is the sample standard deviation."""
        scores = [run.score for run in self.runs]
        return {
            "method": self.method,
            "metric": self.metric,
            "mean": float(np.mean(scores)),
            "std": float(np.std(scores, ddof=len(scores) > 1)),
            "majority": float(np.mean([run.majority for run in self.runs])),
            "seconds": float(np.mean([run.seconds for run in self.runs])),
            "runs": scores,
            **({"note": self.note} if self.note else {}),
        }


def compare(
    source: Graphs,
    target: GraphLike,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike] = DEFAULT_METHODS,
    *,
    seeds: int | Sequence[int] = 10,
    **settings: Any,
) -> pd.DataFrame:
    """Run each method on the same splits, and return a table with a row per method.

    Args:
        source: a graph or a list of graphs.
        methods: names, configured models, or subclasses of `sp.baselines.Baseline`. A dictionary
            names their rows. A model keeps its own settings, but for the seed and the metric.
        seeds: how many, or which. A graph without masks is split anew for each.
        settings: `backbone=` and the other fields of `Settings`. Named datasets take the paper's.
    """
    if isinstance(methods, Mapping):
        resolved = [replace(resolve_method(method), name=name) for name, method in methods.items()]
    else:
        is_single = isinstance(methods, str | type | Estimator)
        resolved = [*map(resolve_method, [methods] if is_single else methods)]
    if isinstance(seeds, int):
        check_count("seeds", seeds, 1)
        seeds = range(seeds)
    if not resolved or not len(seeds):
        raise InputError("compare needs at least one method and one seed")
    job = Job(to_ordered_graphs(source), as_graph_data(target), settings)
    if not job.is_labeled:
        raise InputError(f"{job.target.name} has no labels to compare the methods on")
    for method in resolved:
        method.validate_settings(job.get_settings(method))
    for name in find_unused_settings(resolved, job.settings, settings):
        warnings.warn(f"{name} is not used by {', '.join(m.name for m in resolved)}", stacklevel=2)
    runs: list[list[Run]] = [[] for _ in resolved]
    for seed in seeds:
        store = GraphStore() if len(resolved) > 1 else None
        for method, method_runs in zip(resolved, runs, strict=True):
            method_runs.append(run_once(job, method, seed, store=store))
    rows = [Summary.from_runs(job, *pair).to_row() for pair in zip(resolved, runs, strict=True)]
    return pd.DataFrame(rows).set_index("method")


def find_unused_settings(
    methods: Sequence[Method], settings: Settings, names: Iterable[str]
) -> list[str]:
    """Return those of `names` that none of `methods` uses."""
    return sorted(set(names).intersection(*(m.find_unused_settings(settings) for m in methods)))
