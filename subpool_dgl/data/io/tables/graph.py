"""Builds a graph from its parsed tables, with the nodes in the order of the nodes tables."""

from collections.abc import Sequence
from dataclasses import replace

import dgl
import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from ....errors import InputError
from ...columns import NODE_TYPE_COLUMN, build_type_column, get_type_prefix, stack_columns
from ...container import GraphData
from ...ordering import invert_permutation
from ...periods import TIMING_COLUMNS, TIMING_GROUP
from ...table_options import TableOptions
from ...types import Arrays
from .directory import TableSet
from .edge_features import compute_edge_features
from .edges import concatenate_edges, read_nodes_and_edges
from .graph_labels import merge_labels
from .ids import argsort_ids
from .label_table import LabelRecords, read_label_table
from .limits import MAX_ROWS, check_limit
from .nodes import NodeGroup, NodeGroups, find_label_column, read_node_columns, scatter_columns
from .non_data_rows import TOTAL_NAMES
from .normalization import normalize_name, quote
from .table import Table
from .timeline import TIME_FLAG, apply_timeline
from .timing_features import compute_timing_features


def check_named_columns(graphs: Sequence[TableSet[Table]], options: TableOptions) -> None:
    """Raise InputError if an option names a column that none of `graphs` has."""
    if options.feature_columns is not None:
        return
    tables = [table for graph in graphs for table in graph.list_all()]
    known = {TIMING_GROUP, *TIMING_COLUMNS} | {
        prefix + name
        for table in tables
        for prefix in ("", get_type_prefix(table.info.name))
        for name in table.columns
    }
    names_by_flag = {
        "--ignore-column": options.ignore_columns,
        "--categorical": options.categorical,
        "--id-column": [options.id_column] if options.id_column and tables[0].info.name else [],
    }
    for flag, names in names_by_flag.items():
        for name in names:
            if normalize_name(name) not in known:
                tables[0].require_column(name, flag)
    if options.time_column:
        edges = [table for graph in graphs for table in graph.edges]
        _require_in_any(edges, options.time_column, TIME_FLAG)


def build_graph(tables: TableSet[Table], user_options: TableOptions) -> GraphData:
    """Return the graph of `tables`, with a note on how each column was read."""
    markers = [value for value in tables.unlabelled if value not in user_options.keep_classes]
    options = replace(user_options, unlabelled=(*user_options.unlabelled, *markers))
    tables, timeline = apply_timeline(tables, options)
    _check_tables(tables, options)
    nodes, matched_edges = read_nodes_and_edges(tables.nodes, tables.edges, options, timeline)
    records = [r for t in tables.labels if (r := read_label_table(t, nodes, options, timeline))]
    node_count = _assign_offsets(nodes)
    if not node_count:
        raise InputError(f"{tables.list_all()[0].name}: has a header but no nodes")
    check_limit(tables.name, node_count, MAX_ROWS, "nodes")
    endpoints, edge_columns = concatenate_edges(matched_edges, nodes)
    for labels in records:
        labels.rows["node"] = labels.ids.to_global(nodes)[labels.rows.index]
    if timeline and timeline.is_period:
        endpoints = _drop_isolated_nodes(nodes, endpoints, records, node_count)
        node_count = _assign_offsets(nodes)
        for group in nodes.values():
            read_node_columns(group, options, timeline)
        tables.nodes = [group.table for group in nodes.values() if group.table is not None]
    for group in nodes.values():
        _check_no_totals_row(group, endpoints)

    graph = dgl.graph(tuple(map(torch.from_numpy, endpoints)), num_nodes=node_count)
    for name, values in edge_columns.numbers.items():
        graph.edata[name] = torch.tensor(values, dtype=torch.float32)
    ids = pa.concat_arrays([group.ids for group in nodes.values()])
    arrays, class_names = merge_labels(tables, nodes, records, node_count)
    graph.ndata.update({key: torch.from_numpy(values) for key, values in arrays.items()})

    features, extra, timestamps = scatter_columns(nodes, node_count)
    if timeline and (times := edge_columns.times) is not None:
        timing, latest = compute_timing_features(endpoints, times, node_count, timeline.are_dates)
        timing |= {name: latest - values for name, values in timestamps.items()}
        selected = _select_timing(timing, options)
        features = {name: timing[name] for name in selected} | features
        extra |= {name: values for name, values in timing.items() if name not in selected}
        user_options = replace(user_options, time_column=options.time_column or timeline.column)
    table = tables.edges[0]
    added, unused = compute_edge_features(table, endpoints, ids, edge_columns, features, options)
    features, extra, types = features | added, extra | unused, None
    if len(nodes) > 1:
        counts = {node_type: len(group.ids) for node_type, group in nodes.items()}
        features[NODE_TYPE_COLUMN] = types = build_type_column(counts)
    columns, feat = stack_columns(features)
    if feat is not None:
        graph.ndata["feat"] = feat
    ranks = np.concatenate(
        [g.offset + invert_permutation(argsort_ids(g.ids)) for g in nodes.values()]
    )
    return GraphData(
        graph,
        node_ids=ids.to_numpy(zero_copy_only=False),
        class_names=class_names,
        columns=columns if features else None,
        name=tables.name,
        table_options=user_options,
        notes=(*(note for table in tables.list_all() for note in table.notes), *tables.notes),
        id_ranks=None if (np.diff(ranks) > 0).all() else ranks,
        node_kinds=None if types is None else np.asarray(types, object),
        extra_columns=pd.DataFrame(extra) if extra else None,
    )


def _assign_offsets(nodes: NodeGroups) -> int:
    """Set each node type's `offset`, and return the total node count."""
    count = 0
    for group in nodes.values():
        group.offset, count = count, count + len(group.ids)
    return count


def _drop_isolated_nodes(
    nodes: NodeGroups, endpoints: list[np.ndarray], records: list[LabelRecords], count: int
) -> list[np.ndarray]:
    """Remove nodes without edges from `nodes` and `records`, and return renumbered endpoints."""
    has_edge = np.zeros(count, bool)
    for ids in endpoints:
        has_edge[ids] = True
    new_ids = has_edge.cumsum() - 1
    for group in nodes.values():
        group.filter_nodes(has_edge[group.offset : group.offset + len(group.ids)])
    for labels in records:
        rows = labels.rows[has_edge[labels.rows["node"]]]
        labels.rows = rows.assign(node=new_ids[rows["node"]])
    return endpoints if has_edge.all() else [new_ids[ids] for ids in endpoints]


def _select_timing(timing: Arrays, options: TableOptions) -> list[str]:
    """Return the names of the timing and age columns that become features."""
    if options.feature_columns is not None:
        return [name for name in timing if name in options.feature_columns]
    ignored = options.ignored_names
    if TIMING_GROUP in ignored or not options.summaries:
        ignored |= {*TIMING_COLUMNS}
    ignored |= {name for name in timing.keys() - TIMING_COLUMNS if np.isnan(timing[name]).all()}
    return [name for name in timing if name not in ignored]


def _require_in_any(tables: Sequence[Table], name: str, flag: str) -> None:
    if not any(normalize_name(name) in table.columns for table in tables):
        tables[0].require_column(name, flag)


def _check_tables(tables: TableSet[Table], options: TableOptions) -> None:
    """Check the options against one graph's tables, and remove a CSVDataset's `graph_id`."""
    for name in options.edge_features:
        _require_in_any(tables.edges, name, "--edge-feature")
    if not tables.labels and not any(find_label_column(table, options) for table in tables.nodes):
        if options.label_column is not None and options.feature_columns is None:
            if not tables.nodes:
                raise InputError(f"{tables.name}: has no nodes or labels table (--label-column)")
            tables.nodes[0].require_column(options.label_column, "--label-column")
        label = quote(options.label_name)
        tables.notes.append(f"{tables.name}: no column {label}, so no node is labelled")
    for table in tables.list_all():
        # A DGL CSVDataset may hold many graphs, each with its own ids.
        graphs = table.columns.pop("graph_id", None) if table.info.id_columns else None
        if graphs is not None and len(graphs.unique()) > 1:
            raise InputError(f"{table.name}: holds several graphs (graph_id): keep one")


def _check_no_totals_row(group: NodeGroup, endpoints: list[np.ndarray]) -> None:
    """Raise InputError if the nodes table's last id is like "total", and has no edge."""
    last = group.row_count - 1
    if group.table is None or last < 0 or group.ids[last].as_py().lower() not in TOTAL_NAMES:
        return
    if not any((ids == group.offset + last).any() for ids in endpoints):
        raise InputError(
            f"{group.table.name}: the last row, {quote(group.ids[last])}, is in no edge and looks "
            "like a row of totals: remove it, or move it up if it is a node"
        )
