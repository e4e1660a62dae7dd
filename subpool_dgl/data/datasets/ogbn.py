"""Node datasets of the Open Graph Benchmark (Hu et al., 2020).

ogb supplies the catalog and reads the graph. Its dataset classes are not used, because they
prompt on standard input and write beside the raw files.
"""

import csv
import gzip
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np

from ...errors import InputError
from ..io.readers import check_range, read_integers, translate_errors
from ..types import Arrays
from .building import build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

type CatalogEntry = dict[str, str]

SPLIT_FILES = {"train_mask": "train", "val_mask": "valid", "test_mask": "test"}
ARXIV_CLASSES = "mapping/labelidx2arxivcategeory.csv.gz"  # Spelled so upstream.


def get_raw_files(name: str) -> RawFiles:
    entry = _get_catalog_entry(name)
    checksums = dict.fromkeys(_list_files(entry))
    return RawFiles(name, entry["name"].replace("-", "_"), checksums, (entry["url"],), zipped=True)


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), partial(_parse_files, _get_catalog_entry(name)))
    classes = arrays.get("classes")
    class_names = None if classes is None else tuple(classes.tobytes().decode().split("\n"))
    extras = [key for key in (*SPLIT_FILES, "year") if key in arrays]
    return build_graph(arrays, arrays["feat"], extras, class_names=class_names, name=name)


def read_catalog() -> dict[str, CatalogEntry]:
    """Return ogb's table of node datasets by lowercase name, without importing ogb."""
    spec = find_spec("ogb")
    if spec is None or spec.origin is None:
        raise InputError("Arxiv and the ogbn-* datasets need the package ogb: pip install ogb")
    with (Path(spec.origin).parent / "nodeproppred" / "master.csv").open(newline="") as file:
        fields, *datasets = zip(*csv.reader(file), strict=True)
    return {row[0].lower(): dict(zip(("name", *fields[1:]), row, strict=True)) for row in datasets}


def _get_catalog_entry(name: str) -> CatalogEntry:
    entries = read_catalog()
    reasons = {other: _get_unsupported_reason(entry) for other, entry in entries.items()}
    if reason := reasons.get(name, "not a dataset that ogb knows"):
        usable = ", ".join(other for other in reasons if not reasons[other])
        raise InputError(f"{name} is {reason}: choose one of {usable}")
    return entries[name]


def _get_unsupported_reason(entry: CatalogEntry) -> str | None:
    if entry["is hetero"] == "True":
        return "heterogeneous"
    return "multi-label" if entry["num tasks"] != "1" else None


def _list_extra_files(entry: CatalogEntry) -> list[str]:
    return [name for name in entry["additional node files"].split(",") if name != "None"]


def _list_files(entry: CatalogEntry) -> list[str]:
    if entry["binary"] == "True":
        raw = ["node-label.npz", "data.npz"]
    else:
        tables = ["node-label", "edge", "num-node-list", "num-edge-list", "node-feat"]
        raw = [f"{table}.csv.gz" for table in (*tables, *_list_extra_files(entry))]
    return [
        *(f"raw/{name}" for name in raw),
        *(f"split/{entry['split']}/{split}.csv.gz" for split in SPLIT_FILES.values()),
        *([ARXIV_CLASSES] if entry["name"] == "ogbn-arxiv" else []),
    ]


def _parse_files(entry: CatalogEntry, labels: Path, *_others: Path) -> Arrays:
    raw, root = labels.parents[:2]
    readers = _import_readers()
    symmetric = entry["add_inverse_edge"] == "True"
    # ogb prints its progress, and standard output belongs to the caller's results.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        if entry["binary"] == "True":
            (graph,) = readers.read_binary_graph_raw(str(raw), symmetric)
        else:
            (graph,) = readers.read_csv_graph_raw(str(raw), symmetric, _list_extra_files(entry))
    if graph["node_feat"] is None:
        raise ValueError("it has no node features")
    with translate_errors(labels):
        label = np.load(labels)["node_label"] if labels.suffix == ".npz" else np.loadtxt(labels)
    arrays = {
        "edges": graph["edge_index"],
        "feat": graph["node_feat"].astype(np.float32, copy=False),
        "label": np.nan_to_num(label, nan=-1).astype(np.int64).ravel(),
    }
    if "node_year" in graph:
        arrays["year"] = graph["node_year"].astype(np.int64).ravel()
    node_count = int(graph["num_nodes"])
    for key, values in arrays.items():
        if key != "edges" and len(values) != node_count:
            raise ValueError(f"{key} has {len(values)} rows, for {node_count} nodes")
    for mask, split in SPLIT_FILES.items():
        arrays[mask] = _read_mask(root / "split" / entry["split"] / f"{split}.csv.gz", node_count)
    if entry["name"] == "ogbn-arxiv":
        arrays["classes"] = _read_classes(root / ARXIV_CLASSES)
    return arrays


def _read_mask(path: Path, node_count: int) -> np.ndarray:
    (nodes,) = read_integers(path, 1)
    with translate_errors(path):
        check_range("its node ids", nodes, node_count)
    return np.bincount(nodes, minlength=node_count) > 0


def _read_classes(path: Path) -> np.ndarray:
    """Return the class names as UTF-8 bytes, one per line, because the cache holds only arrays."""
    with translate_errors(path), gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        _header, *rows = csv.reader(file)
        names = {int(index): name for index, name in rows}
        return np.frombuffer("\n".join(names[i] for i in range(len(names))).encode(), np.uint8)


def _import_readers() -> ModuleType:
    # ogb checks its version over the network at import, unless `outdated` fails to import.
    is_blocked = sys.modules.setdefault("outdated", None) is None  # type: ignore[arg-type]
    try:
        return import_module("ogb.io.read_graph_raw")
    finally:
        if is_blocked:
            sys.modules.pop("outdated", None)
