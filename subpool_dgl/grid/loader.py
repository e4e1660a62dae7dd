"""Loads a grid's graphs, and says what identifies each cell's result."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from ..data.datasets import is_dataset, is_present
from ..data.fingerprint import compute_graph_digest
from ..data.graph_data import GraphData, as_graph_data
from ..data.loading import load, load_transfer
from ..data.ordering import sort_by_id
from ..data.periods import is_directory
from ..data.perturbation import perturb_edges
from ..data.table_options import TableOptions
from ..errors import InputError
from ..evaluation.job import Job
from ..evaluation.methods import resolve_method
from ..evaluation.paper import get_paper_settings
from ..evaluation.references import (
    compute_file_digest,
    is_reference,
    resolve_reference,
    resolve_references,
)
from ..features.prepared import GraphStore
from ..settings import POST_PRETRAINING_SETTINGS
from .config import Cell

MAX_CACHED_GRAPHS = 16


class Loader:
    """Lasts for one run of a grid in one process, and loads each graph once."""

    def __init__(self, offline: bool) -> None:
        self.offline = offline
        self._read = lru_cache(MAX_CACHED_GRAPHS)(
            lambda *arguments: list(map(sort_by_id, self._read_graphs(*arguments)))
        )
        self._digests: WeakKeyDictionary[GraphData, str] = WeakKeyDictionary()
        self._stores: dict[tuple, GraphStore] = {}
        self._unavailable: dict[str, InputError] = {}

    def get_store(self, cell: Cell, seed: int) -> GraphStore:
        """Units with the same sources and seed come in a row, and share prepared graphs."""
        if (cell.source, seed) not in self._stores:
            self._stores = {(cell.source, seed): GraphStore()}
        return self._stores[cell.source, seed]

    def create_job(self, cell: Cell, seed: int = 0) -> Job:
        sources, target = self._load_graphs(cell, *cell.target)
        validation = [
            None if name == "target" else self._load_graphs(cell, name)[1]
            for name in cell.validation
        ]
        target = perturb_edges(target, cell.perturb, seed) if cell.perturb else target
        validation_graphs = [data or target for data in validation]
        return Job(sources, target, resolve_references(cell.settings), validation=validation_graphs)

    def load_target(self, cell: Cell) -> tuple[GraphData, bool]:
        """Return the target, and whether its edges keep their direction."""
        data = self._load_graphs(replace(cell, source=()), *cell.target)[1]
        return data, {**get_paper_settings([], data), **cell.settings}.get("directed", False)

    def compute_identities(self, cell: Cell) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what determines the cell's result, and what determines its pre-training."""
        if cell.measure == "statistics":
            data, directed = self.load_target(cell)
            identity = {
                "measure": cell.measure,
                "target": self._get_digest(data),
                "directed": directed,
            }
            return identity, identity
        job, method = self.create_job(replace(cell, perturb=0)), resolve_method(cell.method)
        method.validate_settings(resolved_settings := job.get_settings(method))
        # Defaults count too, so that a change to one is noticed.
        settings = {
            name: _identify_code(raw_value)
            if is_reference(raw_value := cell.settings.get(name, ""))
            else repr(value)
            for name, value in vars(resolved_settings).items()
            if name != "checkpoint"
        }
        model = method.build(resolved_settings, 0)
        settings["options"] = repr([getattr(model, name) for name in model.get_options()])
        pretraining_identity: dict[str, Any] = {
            "method": _identify_code(cell.method),
            "sources": [self._get_digest(data) for data in job.sources if method.name != "scratch"],
            "validation": [self._get_digest(data) for data in job.validation],
            "settings": {k: v for k, v in settings.items() if k not in POST_PRETRAINING_SETTINGS},
        }
        target = {"target": self._get_digest(job.target), "perturb": float(cell.perturb)}
        run_identity = {
            **pretraining_identity,
            **target,
            "settings": settings,
            "measure": cell.measure,
        }
        if job.target_validates:
            pretraining_identity["split"] = [job.settings.target_train, job.settings.target_val]
        # A table's columns are screened with the target in view.
        is_screened = job.target.columns is not None and not job.target.paper_protocol
        needs_target = model.reads_target or "split" in pretraining_identity or is_screened
        return run_identity, {
            **pretraining_identity,
            **target,
        } if needs_target else pretraining_identity

    def _load_graphs(self, cell: Cell, name: str) -> tuple[list[GraphData], GraphData]:
        """Return the cell's sources, and the graph `name` read with the same columns."""
        options = TableOptions(**cell.tables)
        if cell.source and all(map(is_directory, (*cell.source, name))):
            *sources, graph = self._read((*cell.source, name), options)
        else:
            *sources, graph = (
                self._read((graph_name,), options)[0] for graph_name in (*cell.source, name)
            )
        return sources, graph

    def _read_graphs(self, names: Sequence[str], options: TableOptions) -> list[GraphData]:
        *sources, name = names
        if sources:
            loaded, target = load_transfer(sources, name, **asdict(options))
            return [*loaded, target]
        if is_reference(name):
            return [as_graph_data(resolve_reference(name)())]
        if not is_dataset(name):
            return [load(name, **asdict(options) if is_directory(name) else {})]
        if self.offline and not is_present(name):
            raise InputError(f"{name} is not on this machine")
        if name not in self._unavailable:
            try:
                return [load(name)]
            except InputError as error:
                # Every further cell would wait for the same download to fail.
                self._unavailable[name] = error
        raise self._unavailable[name]

    def _get_digest(self, data: GraphData) -> str:
        if data not in self._digests:
            self._digests[data] = compute_graph_digest(data)
        return self._digests[data]


def _identify_code(name: str) -> str:
    return f"{name.rsplit(':', 1)[1]} {compute_file_digest(name)}" if is_reference(name) else name
