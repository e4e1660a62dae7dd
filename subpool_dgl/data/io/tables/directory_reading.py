"""Reads all the tables in a directory."""

from dataclasses import replace
from pathlib import Path

from ...periods import split_period
from ...table_options import TableOptions
from .delimited import EdgePredicate
from .directory import TableInfo, TableSet, find_tables
from .endpoints import make_edge_predicate
from .ids import list_id_candidates, read_ids
from .parquet_period import read_period
from .reading import is_parquet, read_file
from .table import Table


def read_directory(name: str, options: TableOptions, cache: dict[Path, Table]) -> TableSet[Table]:
    """Return the parsed tables of `name`, which is DIRECTORY or DIRECTORY@START..END.

    `cache` lets the periods of one log share each parsed file.
    """
    directory, period = split_period(name)
    files = find_tables(Path(directory))
    tables: TableSet[Table] = TableSet(name, [], [], [], files.notes, files.unlabelled, period)
    cache = {} if period is None else cache

    def read_table(path: Path, info: TableInfo, is_edge: EdgePredicate | None = None) -> Table:
        if is_edge and period and is_parquet(path):
            return replace(read_period(path, info, tables, options), info=info)
        if path not in cache:
            cache[path] = replace(read_file(path, is_edge), info=info)
        return cache[path]

    tables.nodes = [read_table(*file) for file in files.nodes]
    # The node ids help to distinguish a first edge from a header.
    ids = [read_ids(t, column) for t in tables.nodes for column in list_id_candidates(t, options)]
    tables.edges = [read_table(*file, make_edge_predicate(ids, options)) for file in files.edges]
    tables.labels = [read_table(*file) for file in files.labels]
    return tables
