"""Finds a graph's table files in a directory, and assigns their roles."""

import re
from dataclasses import dataclass, field
from pathlib import Path

lazy import yaml

from ....errors import InputError
from ...periods import Period

ROLES = ("nodes", "edges", "labels")
_SUFFIX = re.compile(r"\.((csv|tsv|txt|edgelist)(\.gz)?|parquet)$", re.IGNORECASE)
_ROLE_PATTERNS = {
    "edges": r"edge|link|relation|(?<![a-z])rels|transactions|transfers|payments|interactions",
    "labels": r"label|classes|verdict",
    "nodes": r"node|vert(ex|ices)|feature|attribute|accounts|users|customers|people",
}
_NON_INPUT = re.compile(r"queue|predict|score|result|output|truth|readme|licen[cs]e|^\W")
_EDGE_FILE_NAMES = "edges.csv, .tsv or .txt (also as .gz), or edges.parquet"


@dataclass(frozen=True)
class TableInfo:
    """What is known about a table from its file name or from `meta.yaml`.

    Attributes:
        name: a node type or an edge type, such as `user` for `nodes_user`, or "".
        id_columns: the id column, or the two endpoint columns.
        node_types: the node types of the two endpoints.
    """

    name: str = ""
    id_columns: tuple[str, ...] = ()
    node_types: tuple[str, ...] = ()


@dataclass
class TableSet[T]:
    """One graph's tables, or their files, by role.

    Attributes:
        unlabelled: the label values that mean "no label" in the source format.
    """

    name: str
    nodes: list[T] = field(default_factory=list)
    edges: list[T] = field(default_factory=list)
    labels: list[T] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unlabelled: tuple[str, ...] = ()
    period: Period | None = None

    def list_all(self) -> list[T]:
        return [*self.nodes, *self.edges, *self.labels]


def is_table_file(path: Path) -> bool:
    """Return whether `path` has one of the standard file names."""
    return path.name == "meta.yaml" or any(_parse_type(path, role) is not None for role in ROLES)


def list_files(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}") from error


def find_tables(directory: Path) -> TableSet[tuple[Path, TableInfo]]:
    """Return the (path, info) of each table. Raises InputError if the roles are ambiguous."""
    files = [file for file in list_files(directory) if _SUFFIX.search(file.name)]
    if (directory / "meta.yaml").exists() and (dataset := _read_meta_yaml(directory / "meta.yaml")):
        return dataset
    by_role = {role: _find_by_role(files, role) for role in ROLES}
    assigned = {file for entries in by_role.values() for file, _ in entries}
    others = [f for f in files if f not in assigned and not _NON_INPUT.search(_get_stem(f))]
    # If any file has a standard name, other names only fill the required roles.
    for role in ["edges", "nodes"] if assigned else ["edges", "labels", "nodes"]:
        candidates = [file for file in others if _guess_role(file) == role]
        if not by_role[role] and len(candidates) == 1:
            by_role[role] = [(candidates[0], TableInfo())]
            others.remove(candidates[0])
    names = " or ".join(file.name for file in others[:6])
    if not by_role["edges"]:
        hint = f"rename the one that lists the edges ({names}) to" if others else "expected"
        raise InputError(f"{directory}: no edges table: {hint} {_EDGE_FILE_NAMES}")
    if not by_role["nodes"] and others and not by_role["labels"]:
        raise InputError(
            f"{directory}: no nodes table: rename the one that lists the nodes ({names}) to nodes, "
            "with the same ending, or move them away if the edges are all there is"
        )
    notes = [f"{file}: not read" for file in others]
    return TableSet(str(directory), by_role["nodes"], by_role["edges"], by_role["labels"], notes)


def _get_stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name).lower()


def _parse_type(path: Path, role: str) -> str | None:
    """Return TYPE for a table file named `{role}_TYPE`, "" for `{role}`, and otherwise None."""
    match = re.fullmatch(rf"{role}(?:_(.+))?", _get_stem(path))
    return match[1] or "" if match and _SUFFIX.search(path.name) else None


def _guess_role(path: Path) -> str | None:
    name = path.name.lower()
    return next((role for role, words in _ROLE_PATTERNS.items() if re.search(words, name)), None)


def _find_by_role(files: list[Path], role: str) -> list[tuple[Path, TableInfo]]:
    """Return the file named `role` or, without one, all the files named `{role}_TYPE`."""
    paths: dict[str, Path] = {}
    for file in files:
        name = _parse_type(file, role)
        if name is not None and paths.setdefault(name, file) != file:
            raise InputError(
                f"{file.parent}: has both {paths[name].name} and {file.name}: keep one"
            )
    if "" in paths:
        return [(paths[""], TableInfo())]
    return [(file, TableInfo(name)) for name, file in paths.items()]


def _read_meta_yaml(path: Path) -> TableSet[tuple[Path, TableInfo]] | None:
    """Return the tables of a DGL CSVDataset, or None if the file does not describe one."""
    try:
        meta = yaml.safe_load(path.read_bytes())
        if not isinstance(meta, dict) or "edge_data" not in meta:
            return None
        tables: TableSet[tuple[Path, TableInfo]] = TableSet(str(path.parent), unlabelled=("-1",))
        for entry in meta["node_data"]:
            keys = (entry.get("node_id_field", "node_id"),)
            info = TableInfo(str(entry.get("ntype", "_V")), keys)
            tables.nodes.append((path.parent / entry["file_name"], info))
        for entry in meta["edge_data"]:
            src, name, dst = map(str, entry.get("etype", ("_V", "_E", "_V")))
            endpoints = entry.get("src_id_field", "src_id"), entry.get("dst_id_field", "dst_id")
            info = TableInfo(name, endpoints, (src, dst))
            tables.edges.append((path.parent / entry["file_name"], info))
        if not tables.edges:
            raise KeyError("edge_data")
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())
        raise InputError(f"{path}: does not describe a DGL CSVDataset: {cause}") from error
    return tables
