"""What AutoTransfer costs: in runs of SP++ and of XGB-Graph, and as the whole command."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import subpool_dgl as sp
from subpool_dgl.cli import main

from .. import pairs
from . import graphs
from .measure import Row, race_jobs
from .scaling import time_command

MAX_GB = 8


def rows() -> Iterator[Row]:
    yield from race_sp_plus_plus()
    yield race_xgb_graph()
    yield from race_commands()
    yield from measure_scaling()


def race_sp_plus_plus() -> Iterator[Row]:
    for source, target, max_ratio in (
        ("arxiv-time-4", "arxiv-time-5", 1),
        ("acm", "dblp", 2),
        ("twitch-de", "twitch-fr", 3),
    ):
        job = partial(sp.compare, graphs.load(source), graphs.load(target), seeds=1)
        jobs = {"ours": partial(job, ["auto"]), "SP++": partial(job, ["sp++"])}
        yield _race_row("`auto`, one seed", f"{source} to {target}", jobs, max_ratio)


def race_xgb_graph() -> Row:
    tables = []
    for name in pairs.TABLES:
        target = pairs.load_table(name, "target")
        fraction = 100 / int((target.graph.ndata["label"] >= 0).sum())
        tables.append((pairs.load_table(name, "source"), sp.split(target, fraction, 0)))

    def fit_and_predict(model: Any) -> list:
        return [model().fit(source, target).predict_proba(target) for source, target in tables]

    models = {"ours": sp.AutoTransfer, "XGB-Graph": sp.baselines.XGBGraph}
    jobs = {name: partial(fit_and_predict, model) for name, model in models.items()}
    return _race_row("`auto`, fit and predict", "four pairs of tables", jobs, max_ratio=4, rounds=3)


def race_commands() -> Iterator[Row]:
    """In this process, and so without the start-up. Both read the files."""

    def transfer(source: str, target: str) -> None:
        try:
            with redirect_stdout(io.StringIO()):
                main(["transfer", "--source", source, "--target", target])
        except SystemExit as end:
            if end.code:
                raise

    def fit(source: str, target: str) -> None:
        sp.AutoTransfer().fit(sp.load(source), sp.load(target))

    for name in pairs.TABLES:
        directories = [str(pairs.get_directory(name, role)) for role in ("source", "target")]
        jobs = {"ours": partial(transfer, *directories), "one `fit`": partial(fit, *directories)}
        yield _race_row("`subpool transfer`, cross-fitted", name, jobs, max_ratio=2, rounds=3)


def measure_scaling() -> Iterator[Row]:
    first = None
    for scale in (1, 10):
        seconds, peak, score = time_command(scale, flags="")
        first = first or seconds
        notes = f"{seconds / first:.1f} times that at 1x; peak {peak:.2f} GB; accuracy {score:.1f}"
        missed = seconds > 1.2 * scale * first or peak > MAX_GB
        notes += f"; missed the target of 12 times and {MAX_GB} GB" * missed
        yield Row("`subpool transfer`, no flag", f"{scale}x Arxiv", {"ours": seconds}, notes=notes)


def _race_row(
    job: str, graph: str, jobs: Mapping[str, Callable[[], Any]], max_ratio: float, rounds: int = 1
) -> Row:
    """`most` is how many times the other job's seconds ours may take."""
    seconds = race_jobs(jobs, rounds)
    (_, our_seconds), (name, other) = seconds.items()
    missed = f"; missed the target of {max_ratio}" * (our_seconds / other > max_ratio)
    return Row(
        job, graph, {"ours": our_seconds}, notes=f"{our_seconds / other:.2f} times {name}{missed}"
    )
