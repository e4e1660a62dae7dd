"""Reads one period of a Parquet edges table, skipping the row groups outside it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...table_options import TableOptions
from .datetimes import read_times
from .directory import TableInfo, TableSet
from .normalization import normalize_name
from .reading import convert_parquet, translate_table_errors
from .table import SAMPLE_SIZE, Table, is_numeric, normalize_column
from .timeline import Timeline, find_time_column, note_missing_times


def read_period(path: Path, info: TableInfo, tables: TableSet, options: TableOptions) -> Table:
    """Return the rows in `tables.period`.

    If there are none, returns the earliest and the latest row, whose times the error will show.
    """
    with translate_table_errors(path), pa.memory_map(str(path)) as source:
        file = pq.ParquetFile(source)
        if not file.metadata.num_rows:
            return convert_parquet(file.read(), path)
        head = convert_parquet(pa.Table.from_batches([next(file.iter_batches(SAMPLE_SIZE))]), path)
        head.info = info
        column = find_time_column(head, tables, options)
        field = next((f for f in file.schema_arrow if normalize_name(f.name) == column), None)
        if column is None or field is None:
            return convert_parquet(file.read(), path)

        all_groups = list(range(file.num_row_groups))
        sizes = np.array([file.metadata.row_group(group).num_rows for group in all_groups])
        for groups in (_select_row_groups(file, field, tables), all_groups):
            if not groups:
                continue
            cells = normalize_column(file.read_row_groups(groups, [field.name])[0])
            times = read_times(Table(str(path), {column: cells}), column)
            missing = np.isnan(times.values)
            keep_mask = ~missing
            if keep_mask.any():
                timeline = Timeline.from_times(times, tables.period, tables.name)
                keep_mask = timeline.contains(times.values)
            if keep_mask.any():
                break
        if not keep_mask.any() and not missing.all():
            keep_mask[[np.nanargmin(times.values), np.nanargmax(times.values)]] = True

        others = [name for name in file.schema_arrow.names if name != field.name]
        pieces, rows = [], [np.zeros(0, np.int64)]
        for group, mask in zip(groups, np.split(keep_mask, sizes[groups].cumsum()), strict=False):
            if len(indices := np.flatnonzero(mask)):
                piece = file.read_row_group(group, others)
                pieces.append(piece if mask.all() else piece.take(indices))
                rows.append(indices + sizes[:group].sum())
        joined = pa.concat_tables(pieces or [file.schema_arrow.empty_table().select(others)])
        index = file.schema_arrow.names.index(field.name)
        table = convert_parquet(joined.add_column(index, field.name, cells.filter(keep_mask)), path)
    table.rows, table.times = np.concatenate(rows), times.filter_rows(keep_mask)
    note_missing_times(table, column, int(missing.sum()))
    return table


def _select_row_groups(file: pq.ParquetFile, field: pa.Field, tables: TableSet[Table]) -> list[int]:
    """Return the row groups whose min/max statistics overlap the period, or all for text times."""
    groups = list(range(file.num_row_groups))
    leaves = [file.schema.column(i).path for i in range(len(file.schema))]
    if not (is_numeric(field.type) or pa.types.is_temporal(field.type)):
        return groups
    stats = [file.metadata.row_group(g).column(leaves.index(field.name)).statistics for g in groups]
    if not all(stat is not None and stat.has_min_max for stat in stats):
        return groups
    limits = pa.chunked_array([[x for stat in stats for x in (stat.min, stat.max)]], field.type)
    column = normalize_name(field.name)
    times = read_times(Table(tables.name, {column: limits}), column)
    timeline = Timeline.from_times(times, tables.period, tables.name)
    return [
        group
        for group, (first, last) in enumerate(times.values.reshape(-1, 2))
        if stats[group].null_count or not (last < timeline.start or first >= timeline.end)
    ]
