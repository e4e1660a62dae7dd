"""Runs whatever the grids' cells still lack, and gathers their results."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, check_count
from ..training.process_group import ProcessGroup
from . import workers
from .config import Cell
from .loader import Loader
from .records import Records, compute_key
from .units import Unit, describe_error

MAX_JOBS = 1024


@dataclass
class Result:
    """A cell's value for each seed that has finished, and why others have not."""

    values: list[Any] = field(default_factory=list)
    error: str = ""


@dataclass(frozen=True)
class Runner:
    """Args:
    directory: stores the finished runs.
    jobs, scheduler: local processes, or the address of a Dask scheduler.
    offline: a dataset that would need a download counts as missing.
    """

    directory: Path
    jobs: int = 1
    scheduler: str | None = None
    offline: bool = False

    def __post_init__(self) -> None:
        check_count("--jobs", self.jobs, 1, MAX_JOBS)
        if ProcessGroup.from_environment().size > 1:
            raise InputError("a grid is not run under torchrun: use --jobs or --scheduler")
        if self.scheduler and self.jobs > 1:
            raise InputError("give either --jobs or --scheduler")

    def run(
        self, cells: Sequence[Cell], progress: Callable[[int, int], None] = lambda done, total: None
    ) -> list[Result]:
        records, invocation = Records(self.directory), uuid.uuid4().hex
        results = [Result() for _ in cells]
        loader = Loader(self.offline)
        keys, units = self._plan_units(cells, results, records, invocation, loader)
        total = len({key for seed_keys in keys for target_keys in seed_keys for key in target_keys})
        done = total - sum(len(unit.cells) for unit in units)
        progress(done, total)
        errors = {}
        with closing(self._iterate_outcomes(units, loader)) as outcomes:
            for outcome in outcomes:
                if outcome.record:
                    records.add(outcome.key, outcome.record)
                errors[outcome.key] = outcome.error
                progress(done + len(errors), total)
        for cell, seed_keys, result in zip(cells, keys, results, strict=True):
            for target_keys in seed_keys:
                values = [
                    record["values"][cell.value]
                    for record in filter(None, map(records.get, target_keys))
                ]
                if len(values) < len(target_keys):
                    result.error = next(
                        filter(None, map(errors.get, target_keys)), "a record was removed"
                    )
                else:
                    result.values.append(
                        values[0] if len(target_keys) == 1 else np.array(values, float).mean()
                    )
        return results

    def _plan_units(
        self,
        cells: Sequence[Cell],
        results: Sequence[Result],
        records: Records,
        invocation: str,
        loader: Loader,
    ) -> tuple[list[list[list[str]]], list[Unit]]:
        """The keys for each cell, seed and target, and the units that are left to do."""
        keys: list[list[list[str]]] = [[] for _ in cells]
        units: dict[str, Unit] = {}
        for cell, seed_keys, result in zip(cells, keys, results, strict=True):
            try:
                jobs = [(job, *loader.compute_identities(job)) for job in cell.split_by_target()]
            except Exception as error:
                result.error = describe_error(error)
                continue
            for seed in range(1 if cell.measure in ("statistics", "points") else cell.seeds):
                seed_keys.append([compute_key(identity, seed) for _, identity, _ in jobs])
                for key, (job, _, pretraining) in zip(seed_keys[-1], jobs, strict=True):
                    if records.get(key) is None:
                        unit = Unit({}, seed, invocation, self.offline, records)
                        units.setdefault(compute_key(pretraining, seed), unit).cells[key] = job
        order = list(dict.fromkeys(cell.source for cell in cells))

        def get_sort_key(unit: Unit) -> tuple[int, int]:
            return order.index(next(iter(unit.cells.values())).source), unit.seed

        return keys, sorted(units.values(), key=get_sort_key)

    def _iterate_outcomes(self, units: Sequence[Unit], loader: Loader) -> Any:
        if self.scheduler and units:
            return workers.run_on_cluster(units, self.scheduler)
        if self.jobs > 1 and len(units) > 1:
            return workers.run_in_processes(units, self.jobs)
        return (outcome for unit in units for outcome in unit.run(loader))
