"""Elliptic's Bitcoin transactions, in 49 snapshots (Weber et al., 2019)."""

import re
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
lazy from pyarrow import csv

from ...errors import InputError
from ..io.readers import to_text, translate_errors
from ..types import Arrays
from .building import build_graph, load_arrays
from .download import open_member
from .raw_files import RawFiles
lazy from ..container import GraphData

URL = "https://data.pyg.org/datasets/elliptic"
SNAPSHOT_COUNT = 49
FEATURE_COUNT = 165
NAMES = ("elliptic", *(f"elliptic-{snapshot}" for snapshot in range(SNAPSHOT_COUNT)))
CLASS_NAMES = ("licit", "illicit")
LABELS = {"2": 0, "1": 1, "unknown": -1}

# Holds the whole graph (140 MB), so that loading another snapshot does not read it again.
_memory_cache: dict[str, Arrays] = {}


def parse_snapshots(name: str) -> range:
    """Return the snapshots of `elliptic`, `elliptic-A` or `elliptic-A-B`; none for other names."""
    if name == "elliptic":
        return range(SNAPSHOT_COUNT)
    match = re.fullmatch(r"elliptic-([1-9]?[0-9])(?:-([1-9]?[0-9]))?", name)
    if match is None:
        return range(0)
    first, last = int(match[1]), int(match[2] or match[1])
    return range(first, last + 1) if last < SNAPSHOT_COUNT else range(0)


def get_raw_files(name: str) -> RawFiles:
    file_names = (f"elliptic_txs_{part}.csv" for part in ("features", "edgelist", "classes"))
    return RawFiles("elliptic", "elliptic", dict.fromkeys(file_names), (URL,), zip_per_file=True)


def load(name: str) -> GraphData:
    all_arrays = load_arrays(get_raw_files(name), _parse_files, _memory_cache)
    keep_mask = np.isin(all_arrays["snapshot"], parse_snapshots(name))
    if not keep_mask.any():
        raise InputError(f"{name}: elliptic_txs_features.csv has no transaction in that time")
    arrays = {key: all_arrays[key][keep_mask] for key in ("ids", "snapshot", "feat", "label")}
    new_ids = keep_mask.cumsum() - 1
    arrays["edges"] = new_ids[all_arrays["edges"][:, keep_mask[all_arrays["edges"][0]]]]
    ids = to_text(arrays["ids"])
    return build_graph(
        arrays, arrays["feat"], ["snapshot"], node_ids=ids, class_names=CLASS_NAMES, name=name
    )


def _parse_files(features: Path, edgelist: Path, classes: Path) -> Arrays:
    with translate_errors(features):
        arrays = _read_features(features)
    ids, snapshot = arrays["ids"], arrays["snapshot"]
    with translate_errors(edgelist):
        endpoints = _read_columns(edgelist, {"txId1": "int64", "txId2": "int64"})
        edges = np.stack([_find_rows(column, ids, features) for column in endpoints])
        if (is_across := snapshot[edges[0]] != snapshot[edges[1]]).any():
            sender, receiver = ids[edges[:, is_across.argmax()]]
            raise ValueError(f"the edge from {sender} to {receiver} joins two time steps")
    with translate_errors(classes):
        label = _read_labels(classes, ids, features)
    return arrays | {"edges": edges, "label": label}


def _read_features(path: Path) -> Arrays:
    types = {"txId": "int64", "step": "int64"} | {str(i): "float32" for i in range(FEATURE_COUNT)}
    ids, step, *columns = _read_columns(path, types, header=False)
    feat = np.stack(columns, axis=1)
    _check_unique(ids)
    if (outside := (step < 1) | (step > SNAPSHOT_COUNT)).any():
        tx, value = ids[outside.argmax()], step[outside.argmax()]
        raise ValueError(f"transaction {tx} has time step {value}, not 1 to {SNAPSHOT_COUNT}")
    if not (finite := np.isfinite(feat).all(axis=1)).all():
        raise ValueError(f"transaction {ids[finite.argmin()]} has a feature that is not finite")
    return {"ids": ids, "snapshot": step - 1, "feat": feat}


def _read_labels(path: Path, ids: np.ndarray, features: Path) -> np.ndarray:
    label_ids, classes = _read_columns(path, {"txId": "int64", "class": "string"})
    _check_unique(label_ids)
    rows = _find_rows(label_ids, ids, features)
    if len(rows) < len(ids):
        raise ValueError(f"it lacks transaction {np.setdiff1d(ids, label_ids)[0]}")
    if invalid := set(classes) - set(LABELS):
        raise ValueError(f"a class is {min(invalid)!r}, not 1, 2 or unknown")
    return np.array([LABELS[text] for text in classes], np.int64)[rows.argsort()]


def _check_unique(ids: np.ndarray) -> None:
    distinct, counts = np.unique(ids, return_counts=True)
    if len(distinct) < len(ids):
        raise ValueError(f"it lists transaction {distinct[counts.argmax()]} more than once")


def _find_rows(queries: np.ndarray, ids: np.ndarray, features: Path) -> np.ndarray:
    """Return the index in `ids` of each of `queries`. `features` is only named in the error."""
    if not (is_known := np.isin(queries, ids)).all():
        raise ValueError(f"transaction {queries[is_known.argmin()]} is not in {features.name}")
    order = ids.argsort()
    return order[ids[order].searchsorted(queries)]


def _read_columns(path: Path, types: dict[str, str], header: bool = True) -> list[np.ndarray]:
    """Return the columns named in `types`, from a CSV file or a zip archive that contains it."""
    with ExitStack() as stack:
        if path.suffix == ".zip":
            file = open_member(stack.enter_context(zipfile.ZipFile(path)), path.stem)
        else:
            file = path.open("rb")
        table = csv.read_csv(
            stack.enter_context(file),
            # Only with one thread does an error give the row's number.
            csv.ReadOptions(use_threads=False, column_names=None if header else list(types)),
            convert_options=csv.ConvertOptions(column_types=types, null_values=[]),
        )
    if not set(types) <= set(table.column_names):
        first_line = ",".join(table.column_names)[:60]
        raise ValueError(f"its first line is {first_line!r}, not the header {','.join(types)}")
    if not table.num_rows:
        raise ValueError("it has no rows")
    return [table[name].to_numpy() for name in types]
