"""Loads a graph from a dataset name, a directory of tables, DataFrames or a file."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

lazy import pandas as pd

from ..devices import standard_defaults
from ..errors import InputError
from ..files import PathLike
from .graph_data import GraphData, as_graph_data, is_networkx
from .io.dgl_file import get_features_path, read_dgl_file
from .io.tables.directory import TableSet, find_tables, is_table_file, list_files
from .periods import split_period
from .table_options import TableOptions
from .types import GraphLike
lazy from .datasets import CHOICES, is_dataset, load_dataset
lazy from .io.array_files import read_array_file
lazy from .io.tables.directory_reading import read_directory
lazy from .io.tables.features import find_text_columns
lazy from .io.tables.graph import build_graph, check_named_columns
lazy from .io.tables.networkx_tables import convert_to_tables, read_graphml
lazy from .io.tables.reading import read_frame
lazy from .io.tables.table import Table

type Input = PathLike | GraphLike

_ARRAY_SUFFIXES = (".npz", ".mat")
_GRAPHML_SUFFIXES = (".graphml", ".graphml.gz")


@standard_defaults()
def load(name_or_path: Input, **options: Any) -> GraphData:
    """Load a named dataset, a directory of tables, or a DGL, `.npz`, `.mat` or GraphML file.

    `DIRECTORY@START..END` is a period of a dated log. A DGL, PyG or NetworkX graph is accepted too.
    The keywords are the fields of `TableOptions`.
    """
    settings = TableOptions(**options)
    (tables,) = _read_inputs([name_or_path], settings)
    return _load_graph(name_or_path, tables, settings)


@standard_defaults()
def load_transfer(
    sources: Sequence[PathLike], target: PathLike, **options: Any
) -> tuple[list[GraphData], GraphData]:
    """Return the source graphs and the target graph, loaded with the same `TableOptions`.

    An ignored or categorical column must exist in at least one of the graphs. The target may lack
    the label column, and only the sources' features are read from it, as the same types.
    """
    settings = TableOptions(**options)
    *source_tables, target_tables = _read_inputs([*sources, target], settings)
    graphs = [_load_graph(*source, settings) for source in zip(sources, source_tables, strict=True)]
    frames = [source.columns for source in graphs if source.columns is not None]
    if frames:
        names = sorted({name for frame in frames for name in frame})
        settings = settings.restrict_to_features(names, find_text_columns(frames))
    elif any(source_tables):
        settings = settings.restrict_to_features([], [])
    return graphs, _load_graph(target, target_tables, settings)


@standard_defaults()
def from_tables(nodes: pd.DataFrame | None, edges: pd.DataFrame, **options: Any) -> GraphData:
    """Return the graph of two DataFrames. The keywords are the fields of `TableOptions`."""
    settings = TableOptions(**options)
    node_tables = [] if nodes is None else [read_frame(nodes, "the nodes table")]
    tables = TableSet("the tables", node_tables, [read_frame(edges, "the edges table")])
    check_named_columns([tables], settings)
    return build_graph(tables, settings)


def list_input_files(path: PathLike) -> list[Path]:
    """Return the user's files that loading `path` would read. A named dataset has none."""
    path, period = split_period(path)
    if (not period and _is_dataset_name(path)) or not os.path.exists(path):
        return []
    root = _resolve_path(path)
    if root.is_dir():
        files = [root / "meta.yaml", *(file for file, _ in find_tables(root).list_all())]
    else:
        is_dgl_file = not _has_suffix(root, _ARRAY_SUFFIXES + _GRAPHML_SUFFIXES)
        files = [root, get_features_path(root)] if is_dgl_file else [root]
    return [file for file in files if file.exists()]


def _read_inputs(inputs: Sequence[Input], options: TableOptions) -> list[TableSet[Table] | None]:
    """Return each input's tables, or None if it is not tabular, and check the options' columns."""
    table_cache: dict[Path, Table] = {}
    graphs = [_read_tables(graph, options, table_cache) for graph in inputs]
    if not any(graphs):
        _check_no_table_options(inputs[0], options)
    else:
        check_named_columns(list(filter(None, graphs)), options)
    return graphs


def _read_tables(graph: Input, options: TableOptions, cache: dict[Path, Table]) -> TableSet | None:
    if not isinstance(graph, str | os.PathLike):
        if is_networkx(graph) and options != TableOptions():
            return convert_to_tables(graph, GraphData.name)
        return None
    if _is_dataset_name(graph):
        return None
    directory, period = split_period(graph)
    path = _resolve_path(directory)
    if path.is_dir() or period:
        return read_directory(os.fspath(graph), options, cache)
    if _has_suffix(path, _GRAPHML_SUFFIXES):
        return read_graphml(path)
    return None


def _load_graph(graph: Input, tables: TableSet[Table] | None, options: TableOptions) -> GraphData:
    if tables is not None:
        return build_graph(tables, options)
    if not isinstance(graph, str | os.PathLike):
        return as_graph_data(graph)
    if _is_dataset_name(graph):
        return load_dataset(os.fspath(graph))
    if _has_suffix(path := _resolve_path(graph), _ARRAY_SUFFIXES):
        return as_graph_data(read_array_file(path))
    return as_graph_data(read_dgl_file(path))


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def _is_dataset_name(name: PathLike) -> bool:
    """Return whether `name` is a named dataset. Raises InputError if it is also a directory's."""
    # A dataset's name has no slash, so most paths need no look-up.
    if not isinstance(name, str) or os.path.basename(name) != name or not is_dataset(name):
        return False
    if os.path.isdir(name) and any(map(is_table_file, Path(name).iterdir())):
        raise InputError(
            f"{name} is both a dataset and a folder of tables here: write ./{name} for the "
            "folder, or run from elsewhere for the dataset"
        )
    return True


def _resolve_path(path: PathLike) -> Path:
    """Return `path` or, if it is a directory with one graph file and no tables, that file."""
    if not os.path.exists(path):
        log, separator, bounds = os.fspath(path).rpartition("@")
        if separator and ".." in bounds:
            raise InputError(f"{path}: a period is of a folder of tables, and {log} is not one")
        raise InputError(f"{path}: no such file, folder or dataset ({CHOICES})")
    files = list_files(Path(path)) if os.path.isdir(path) else []
    graphs = [f for f in files if _has_suffix(f, (".bin", *_ARRAY_SUFFIXES, *_GRAPHML_SUFFIXES))]
    has_tables = any(is_table_file(file) or "edge" in file.name.lower() for file in files)
    return graphs[0] if len(graphs) == 1 and not has_tables else Path(path)


def _check_no_table_options(graph: Input, options: TableOptions) -> None:
    """Raise InputError if a table option is set for an input that has no tables."""
    if options.feature_columns is None:
        defaults = asdict(TableOptions(directed=options.directed))
        for name, value in asdict(options).items():
            if value != defaults[name]:
                subject = graph if isinstance(graph, str | os.PathLike) else GraphData.name
                raise InputError(f"{name} applies to a folder of tables, and {subject} is not one")
