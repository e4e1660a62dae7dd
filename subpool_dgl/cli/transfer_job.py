"""Runs the job that the flags of `subpool transfer` describe."""

import math
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

from ..data.loading import load_transfer
from ..data.table_options import TableOptions
from ..declaration import get_declarations
from ..errors import InputError
from ..evaluation.compare import Summary
from ..evaluation.job import Job
from ..evaluation.methods import (
    Method,
    create_saved_model_method,
    resolve_method,
    validate_settings,
)
from ..evaluation.references import resolve_references
from ..evaluation.run import build_run_predictions, run_once
from ..features.prepared import GraphStore
from ..files import write_json
from ..grid.records import get_versions
from ..settings import DECLARATIONS, Settings, get_setting_names
from ..training.process_group import ProcessGroup
from . import options
from .display import print_graph_summary, print_members, print_table, track_progress
from .outputs import check_outputs, check_rank_class, write_predictions
from .predict import load_for_model, open_model
lazy from ..diagnostics.report import Report

# Under torchrun, one batch of everything shares the full-graph gradient between the ranks.
ONE_BATCH = {"batch_size": 2**31 - 1, "fanout": -1, "max_pooled": -1}


def run_transfer(flags: Mapping[str, Any]) -> None:
    if ProcessGroup.from_environment().rank:
        with redirect_stdout(None), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _run_seeds(flags)
        return
    results = [flags[name] for name in ("json", "output", "report")]
    check_outputs([*results, flags["save"]], [*(flags["source"] or ()), flags["target"]])
    # Only --save may replace the model that the job starts from.
    check_outputs(results, [flags["from_model"]] if flags["from_model"] else [])
    _write_results(*_run_seeds(flags), flags)


def _run_seeds(flags: Mapping[str, Any]) -> tuple[Job, Method, Summary, GraphStore]:
    with track_progress("epoch") as update_progress:
        update_progress(0, 0, "reading")
        settings = {
            **resolve_references(options.select_given_flags(flags, Settings)),
            "progress": update_progress,
        }
        job, method = (_create_job_from_model if flags["from_model"] else _create_job_from_sources)(
            settings, flags
        )
        for name in sorted(settings.keys() & method.find_unused_settings(job.settings)):
            warnings.warn(f"--{name.replace('_', '-')} is unused by {method.name}", stacklevel=1)
        if flags["rank_by"] is not None:
            check_rank_class(flags["rank_by"], job.schema.classes)
        keeps_model = any(flags[name] for name in ("save", "output", "report"))
        store, runs = GraphStore(keeps_sources=bool(flags["report"])), []
        for seed in range(flags["seed"], flags["seed"] + flags["seeds"]):
            update_progress(0, 0, f"{method.name}, seed {seed}")
            first = {"keep_model": keeps_model, "verdict": flags["verdict"], "store": store}
            runs.append(run_once(job, method, seed, **first if seed == flags["seed"] else {}))
    return job, method, Summary.from_runs(job, method, runs), store


def _write_results(
    job: Job, method: Method, summary: Summary, store: GraphStore, flags: Mapping[str, Any]
) -> None:
    json, save, output, report = (flags[name] for name in ("json", "save", "output", "report"))
    first = summary.runs[0]
    if first.model:
        print_members(first.model)
    print_table(job, [summary])
    if first.model and save:
        first.model.save(save)
        print(f"Saved the model to {save}")
    if first.model and output:
        write_predictions(build_run_predictions(job, first, store), output, flags["rank_by"])
    if json:
        write_json(_build_record(job, method, summary, flags), json)
    if first.model and report:
        graphs, findings = (job.sources, job.target), (first.held_out, first.verdict)
        details: Any = job.metric, first.is_representative, flags["rank_by"], store
        Report(method.name, first.model, *graphs, *findings, *details).write(report)
        print(f"Wrote the report to {report}")
    if first.verdict:
        print(f"Verdict{f' (seed {first.seed})' if len(summary.runs) > 1 else ''}: {first.verdict}")


def _create_job_from_sources(
    settings: dict[str, Any], flags: Mapping[str, Any]
) -> tuple[Job, Method]:
    if ProcessGroup.from_environment().size > 1 and "batch_size" not in settings:
        settings = {**settings, **ONE_BATCH}
    method = resolve_method(flags["method"] or "auto")
    # Bad settings are refused before large files are read.
    method.validate_settings(validate_settings(settings))
    tables = options.select_given_flags(flags, TableOptions)
    sources, target = load_transfer(flags["source"], flags["target"], **tables)
    for source in sources:
        print_graph_summary("source", source)
    print_graph_summary("target", target)
    return Job(sources, target, settings), method


def _create_job_from_model(
    settings: dict[str, Any], flags: Mapping[str, Any]
) -> tuple[Job, Method]:
    declared = get_declarations(TableOptions) | DECLARATIONS
    changeable_names = get_setting_names("target labels", "fine-tuning", "running")
    for name in (
        *settings,
        *options.select_given_flags(flags, TableOptions),
        *["method"] * bool(flags["method"]),
    ):
        if name not in changeable_names and not (name in declared and declared[name].per_graph):
            raise InputError(f"the saved model fixes {name.replace('_', ' ')}: leave out that flag")
    model = open_model(flags["from_model"], settings)
    if ProcessGroup.from_environment().size > 1 and model.batch_size is None:
        model = open_model(flags["from_model"], {**settings, **ONE_BATCH})
    target = load_for_model(model, flags["target"], flags)
    print_graph_summary("target", target)
    return Job([], target, settings, model.ensemble), create_saved_model_method(model)


def _build_record(
    job: Job, method: Method, summary: Summary, flags: Mapping[str, Any]
) -> dict[str, Any]:
    tables, first = job.target.table_options, summary.runs[0]
    is_scored = first.is_representative and not math.isnan(first.score)
    return {
        **summary.to_row(),
        "interval": first.held_out.compute_interval(job.metric)
        if first.held_out and is_scored
        else None,
        "representative": first.is_representative,
        "seen_before": first.overlap and asdict(first.overlap),
        "verdict": first.verdict and asdict(first.verdict),
        "candidates": [
            {name: value for name, value in vars(candidate).items() if name != "history"}
            for candidate in (first.model.candidates_ if first.model else [])
        ],
        "config": {
            "source": flags["source"],
            "from_model": flags["from_model"] and str(flags["from_model"]),
            "target": flags["target"],
            "method": method.name,
            "seeds": [run.seed for run in summary.runs],
            **job.describe_configuration(method, flags),
            "tables": tables and asdict(tables),
        },
        "versions": get_versions(),
    }
