"""A unit of work: the runs of one seed that share their pre-training."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import InputError
from ..estimators.estimator import Estimator
from ..evaluation.methods import resolve_method
from ..evaluation.run import run_once
from . import measures
from .config import Cell
from .loader import Loader
from .records import Record, Records, compute_key, get_versions


@dataclass(frozen=True)
class Outcome:
    key: str
    record: Record | None = None
    error: str = ""


@dataclass(frozen=True)
class Unit:
    """`cells` are under their runs' keys. With `records`, each run is stored as soon as it ends."""

    cells: dict[str, Cell]
    seed: int
    invocation: str
    offline: bool
    records: Records | None

    def run(self, loader: Loader) -> Iterator[Outcome]:
        started = time.perf_counter()
        try:
            model = self._pretrain_model(loader, next(iter(self.cells.values())))
        except Exception as error:
            yield from self.create_failures(describe_error(error))
            return
        pretraining_seconds = time.perf_counter() - started
        for key, cell in self.cells.items():
            try:
                if compute_key(loader.compute_identities(cell)[0], self.seed) != key:
                    raise InputError(
                        "a graph or a Python file differs from what the grid began with"
                    )
                record = {
                    **self._compute_record(loader, cell, model),
                    "pretraining_seconds": pretraining_seconds,
                }
            except Exception as error:
                yield Outcome(key, error=describe_error(error))
                continue
            if self.records:
                self.records.add(key, record)
            yield Outcome(key, record)

    def create_failures(self, error: str) -> list[Outcome]:
        return [Outcome(key, error=error) for key in self.cells]

    def _pretrain_model(self, loader: Loader, cell: Cell) -> Estimator | None:
        if cell.measure == "statistics":
            return None
        job = loader.create_job(cell, self.seed)
        context = job.create_context(self.seed, loader.get_store(cell, self.seed))
        return job.pretrain(resolve_method(cell.method), context, self.seed)

    def _compute_record(self, loader: Loader, cell: Cell, pretrained: Estimator | None) -> Record:
        started = time.perf_counter()
        config: dict[str, Any] = {"target": cell.target[0], "tables": cell.tables}
        if cell.measure == "statistics":
            values = measures.measure_statistics(*loader.load_target(cell))
        else:
            job, is_score = loader.create_job(cell, self.seed), cell.measure == "scores"
            method, store = resolve_method(cell.method), loader.get_store(cell, self.seed)
            run = run_once(
                job, method, self.seed, keep_model=not is_score, store=store, pretrained=pretrained
            )
            if is_score:
                values = measures.measure_scores(job, run)
            else:
                is_points = cell.measure == "points"
                measure: Any = (
                    measures.project_points if is_points else measures.measure_discrepancy
                )
                values = measure(job, run.model, self.seed, store)
            cell_config = {
                name: getattr(cell, name) for name in ("source", "validation", "method", "perturb")
            }
            config |= {**cell_config, **job.describe_configuration(method, cell.settings)}
        return {
            "config": config,
            "seed": self.seed,
            "values": values,
            "seconds": time.perf_counter() - started,
            "threads": torch.get_num_threads(),
            "versions": get_versions(),
        }


def describe_error(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
