"""USA, Europe and Brazil (Ribeiro, Saverese and Figueiredo: struc2vec, 2017)."""

from pathlib import Path

import numpy as np

from ..io.readers import read_integers, to_text, translate_errors
from ..types import Arrays
from .building import build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

URL = "https://github.com/leoribeiro/struc2vec/raw/77b4cc63e79a37b1496f340c7772d932038417ec/graph"
# The SHA-256 of the edge list and of the labels file.
CHECKSUMS = {
    "usa": (
        "c73fec3eef27ed6d6ef4d8dfa7fd1604b959601a38d399eeaa1f87e8d8d58fc0",
        "d4062ff3b3a67c3ae72b581bb68228433223e35d6f0b2d41844d197ad3772195",
    ),
    "europe": (
        "bd202178d0d1253c15bd3c9a22cc2a25f630244bbef9060bc30adbf0a5e130f6",
        "92bace031cc02937ac9629d6c69387458e5d5016a7dab98490fbf33e392cec4e",
    ),
    "brazil": (
        "896b7bd460ad2da9160888d99bc9099ffe8ed7de3e410833889ea393831bcaa7",
        "8f9d19f10192fbaeb91dfb46dd7eae0fef28bfe1272d41ab96a4494a0d06785f",
    ),
}
NAMES = tuple(CHECKSUMS)
# The features are the one-hot in-degree, clipped to this.
MAX_DEGREE = 31


def get_raw_files(name: str) -> RawFiles:
    file_names = (f"{name}-airports.edgelist", f"labels-{name}-airports.txt")
    checksums = dict(zip(file_names, CHECKSUMS[name], strict=True))
    return RawFiles(name, "airports", checksums, (URL,))


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), _parse_files)
    feat = np.eye(MAX_DEGREE + 1, dtype=np.float32)[arrays["in_degree"].clip(max=MAX_DEGREE)]
    return build_graph(arrays, feat, node_ids=to_text(arrays["ids"]), name=name)


def _parse_files(edgelist: Path, labels: Path) -> Arrays:
    ids, label = read_integers(labels, 2, skiprows=1)
    row_by_id = {airport: row for row, airport in enumerate(ids.tolist())}
    with translate_errors(labels):
        if len(row_by_id) != len(ids):
            raise ValueError("it lists an airport twice")
    endpoints = read_integers(edgelist, 2)
    with translate_errors(edgelist):
        if len(unknown := np.setdiff1d(endpoints, ids)):
            raise ValueError(f"airport {unknown[0]} is not in {labels.name}")
    edges = np.array([[row_by_id[airport] for airport in column] for column in endpoints.tolist()])
    # The paper's features count each distinct edge once, in the direction that it is written.
    in_degree = np.bincount(np.unique(edges, axis=1)[1], minlength=len(ids))
    return {"edges": edges, "label": label, "ids": ids, "in_degree": in_degree}
