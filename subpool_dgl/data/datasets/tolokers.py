"""Crowd workers, split by education (Likhobaba, Pavlichenko and Ustalov: Toloker Graph, 2023)."""

from functools import partial
from pathlib import Path

import numpy as np
lazy import pandas as pd

from ..io.readers import check_range, to_text, translate_errors
from ..types import Arrays
from .building import build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

# The base URLs of the workers file and of the edges file.
URLS = (
    "https://github.com/Toloka/TolokerGraph/raw/04745e8f1037ea39fb226537bdc6ae6bb7bf6619",
    "https://github.com/yandex-research/heterophilous-graphs/raw/"
    "a431395582e929d88271309716bea4fe24ce6318/data",
)
CHECKSUMS = {
    "nodes.tsv": "a22cf70f8f0b1928faf0c948159e1d81f6509dfc80377f1de2742f31cfcec29a",
    "tolokers.npz": "dacf3ac94cec53d03cd2adb5255c08b33dee1656c33ca8164a464bd9450a1667",
}
NAMES = ("tolokers-source", "tolokers-target")
COLUMNS = (
    *("approved_rate", "english_profile", "english_tested"),
    *("expired_rate", "rejected_rate", "skipped_rate"),
)


def get_raw_files(name: str) -> RawFiles:
    return RawFiles(name, "tolokers", CHECKSUMS, URLS, url_per_file=True)


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), partial(_parse_files, is_source=name == NAMES[0]))
    return build_graph(
        arrays,
        arrays["columns"].astype(np.float32),
        node_ids=to_text(arrays["ids"]),
        class_names=("0", "1"),
        columns=pd.DataFrame(arrays["columns"], columns=list(COLUMNS)),
        name=name,
    )


def _parse_files(nodes: Path, npz: Path, is_source: bool) -> Arrays:
    with translate_errors(nodes):
        workers = pd.read_csv(nodes, sep="\t")
        keep_mask = (workers["education"] == "high").to_numpy() == is_source
        ids, label = workers.loc[keep_mask, ["id", "banned"]].to_numpy(np.int64).T
        check_range("the values of banned", label, 2)
        columns = workers.loc[keep_mask, list(COLUMNS)].to_numpy(np.float64)
    with translate_errors(npz), npz.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        edges = arrays["edges"].T
        check_range("the edges' node ids", edges, len(workers))
    edges = (keep_mask.cumsum() - 1)[edges[:, keep_mask[edges].all(0)]]
    return {"edges": np.ascontiguousarray(edges), "label": label, "ids": ids, "columns": columns}
