"""Aggregates the incoming and outgoing edges of each node into node features."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from ....errors import InputError
from ...columns import TYPE_COUNT_PATTERN
from ...table_options import SUMMARIES, TableOptions
from ...types import Arrays
from .edge_columns import EdgeColumns
from .normalization import fold_spelling, normalize_name, quote
from .table import Table

DIRECTIONS = ("out", "in")
# With more edge types than this, edges are not counted by type.
MAX_EDGE_TYPES = 32


def compute_edge_features(
    table: Table,
    endpoints: list[np.ndarray],
    ids: pa.Array,
    columns: EdgeColumns,
    reserved: Collection[str],
    options: TableOptions,
) -> tuple[Arrays, Arrays]:
    """Return the aggregate features, and the unrequested counts by edge type, each by name.

    Args:
        table: receives the notes.
        endpoints: the source and destination node index of each edge.
        ids: the id of each node.
        reserved: the names of existing node features, which are not replaced.
    """
    by_type = {} if columns.types is None else _count_by_type(endpoints, len(ids), columns.types)
    requested = _list_names(columns.aggregated, options.summaries)
    if options.feature_columns is not None:
        requested = set(map(normalize_name, options.feature_columns))
        if by_type:
            type_columns = filter(TYPE_COUNT_PATTERN.fullmatch, requested)
            by_type = dict.fromkeys(type_columns, np.zeros(len(ids))) | by_type
    elif (
        len(by_type) > len(DIRECTIONS)
        and "count" in options.summaries
        and not options.edge_features
    ):
        requested |= {*by_type}
        table.notes.append(f"{table.name}: each node's edges are counted by type, in and out")
    for name in sorted(requested & {*reserved} & _list_names(columns.aggregated, SUMMARIES)):
        table.add_note(name, "not made, as the nodes have a column of that name")
    requested -= {*reserved}
    numbers = {name: columns.numbers[name] for name in columns.aggregated}
    features = _aggregate_columns(endpoints, len(ids), numbers, requested)
    for name, values in features.items():
        if np.isinf(values).any():
            node = quote(ids[int(np.isinf(values).argmax())])
            raise InputError(
                f"{table.name}: {quote(name)} is infinite at node {node}: scale it down"
            )
    for name in numbers:
        stats = [s for s in SUMMARIES if features.keys() & _list_names([name], [s])]
        table.add_note(
            name, f"summarised at each node, in and out: {', '.join(stats) or 'nothing'}"
        )
    features |= {name: counts for name, counts in by_type.items() if name in requested}
    return features, {name: counts for name, counts in by_type.items() if name not in requested}


def _count_by_type(endpoints: list[np.ndarray], node_count: int, types: pd.Categorical) -> Arrays:
    """Return each node's edge count for each edge type and direction, by column name."""
    names, codes = np.unique(list(map(fold_spelling, types.categories)), return_inverse=True)
    if len(names) > MAX_EDGE_TYPES:
        return {}
    # Edges without a type are counted in an extra row, which is dropped.
    rows = np.append(codes, len(names)).astype(np.int64)[types.codes] * node_count
    size = (len(names) + 1) * node_count
    counts = [np.bincount(rows + ids, minlength=size).reshape(-1, node_count) for ids in endpoints]
    return {
        f"type={name} count {direction}": type_counts[i].astype(np.float64)
        for direction, type_counts in zip(DIRECTIONS, counts, strict=True)
        for i, name in enumerate(names)
    }


def _aggregate_columns(
    endpoints: list[np.ndarray], node_count: int, columns: Arrays, requested: Collection[str]
) -> Arrays:
    """Return the `requested` ones of the edge counts and the statistics of `columns`, by name."""
    features = {
        name: np.bincount(node_ids, minlength=node_count).astype(np.float64)
        for direction, node_ids in zip(DIRECTIONS, endpoints, strict=True)
        if (name := f"edge count {direction}") in requested
    }
    for column, values in columns.items():
        # Sum in ascending order, so that rounding does not depend on the file's row order.
        missing = np.isnan(values)
        order = np.argsort(np.where(missing, np.inf, values))[: len(values) - missing.sum()]
        aggregate = partial(_compute_statistics, node_count, order, values[order])
        with ThreadPoolExecutor(2) as pool:
            for direction, results in zip(DIRECTIONS, pool.map(aggregate, endpoints), strict=True):
                features |= {f"{column} {stat} {direction}": results[stat] for stat in results}
    return {name: values for name, values in features.items() if name in requested}


def _list_names(columns: Collection[str], stats: Collection[str]) -> set[str]:
    """Return the names of the features that aggregate `columns` by `stats`."""
    stems = {"edge count" if s == "count" else f"{column} {s}" for column in columns for s in stats}
    return {f"{stem} {direction}" for stem in stems for direction in DIRECTIONS}


def _compute_statistics(
    node_count: int, order: np.ndarray, values: np.ndarray, node_ids: np.ndarray
) -> Arrays:
    """Return each statistic per node. `values` ascend, and belong to the edges in `order`."""
    node_ids = node_ids[order]
    count = np.bincount(node_ids, minlength=node_count)
    total = np.bincount(node_ids, values, minlength=node_count).astype(np.float64)
    minimum, maximum = np.full((2, node_count), np.nan)
    # The values ascend, and the last assignment to an index wins.
    maximum[node_ids] = values
    minimum[node_ids[::-1].copy()] = values[::-1].copy()
    with np.errstate(invalid="ignore", over="ignore"):
        # Clipping gives equal values a standard deviation of exactly 0, despite rounding.
        mean = (total / count).clip(minimum, maximum)
        deviations = mean[node_ids]
        deviations -= values
        squares = np.bincount(node_ids, np.square(deviations, out=deviations), minlength=node_count)
        std = np.sqrt(squares / count)
    return {"sum": total, "mean": mean, "least": minimum, "most": maximum, "spread": std}
