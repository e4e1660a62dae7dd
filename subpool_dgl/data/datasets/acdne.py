"""ACMv9, DBLPv7 and Citationv1 (Shen, Dai, Chung, Lu and Choi: ACDNE, 2020; from AMiner)."""

from pathlib import Path

import numpy as np
lazy from scipy.sparse import coo_array

from ..io.readers import read_matlab, translate_errors
from ..types import Arrays
from .building import build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

URL = (
    "https://github.com/shenxiaocam/ACDNE/raw/"
    "b3cafed35a75c5c087d5b1ad5667a6bfaee19992/ACDNE_codes/input"
)
CHECKSUMS = {
    "acmv9": "ee072387b0ea6599d9e9b4e60957b7b690aae4eb30adb3b9968a1e2c4e36cd74",
    "dblpv7": "986b5505025a188a2526be37225408bbb1eef2da8b643775ad3f7e1c12768932",
    "citationv1": "98f8f96b4d6141ad6d413bbc43116da54462e10a6b5e10d1b056202f82520c25",
}
NAMES = tuple(CHECKSUMS)


def get_raw_files(name: str) -> RawFiles:
    return RawFiles(name, "acdne", {f"{name}.mat": CHECKSUMS[name]}, (URL,))


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), _parse_files)
    feat = np.zeros(arrays["shape"], np.float32)
    feat[tuple(arrays["words"])] = arrays["counts"]
    return build_graph(arrays, feat, name=name)


def _parse_files(path: Path) -> Arrays:
    matrices = read_matlab(path)
    with translate_errors(path):
        network, words, group = (coo_array(matrices[key]) for key in ("network", "attrb", "group"))
        if not network.shape[0] == words.shape[0] == group.shape[0]:
            raise ValueError("network, attrb and group differ in their numbers of rows")
    classes = group.toarray()
    return {
        "edges": np.stack(network.nonzero()),
        "label": np.where(classes.any(1), classes.argmax(1), -1),
        "words": np.stack([words.row, words.col]),
        "counts": words.data,
        "shape": np.array(words.shape),
    }
