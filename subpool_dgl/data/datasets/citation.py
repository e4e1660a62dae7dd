"""ACM and DBLP (Wu, Pan, Zhou, Chang and Zhu: UDA-GCN, 2020; from AMiner)."""

import gzip
import io
from pathlib import Path

import numpy as np

from ..io.readers import read_integers, translate_errors
from ..types import Arrays
from .building import build_binary_features, build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

# UDA-GCN's archive, then that of the Subgraph Pooling paper's authors.
URLS = (
    "https://drive.google.com/uc?id=1DzQ3QN9yjQxU4vtYkXyCiJKFw7oCCPSM",
    "https://drive.google.com/uc?id=1vRKjBbu5OBlxUBoFaz48PY0_UfwFhg-Z",
)
# The SHA-256 of the docs, edgelist and labels files.
CHECKSUMS = {
    "acm": (
        "225c0b5ab0b7b45ecfb9df4eca078abdd9ce021069a58aeb35f41ef2cdd51c55",
        "add13f1ec05247eacdec0a8bbc188152f498c4c154c5269a56a674a6f4b11cd5",
        "4f63676e01f5f44db4a8aae2c8a190b565156aa8ccc3ebbc9619d4eb7f2a87a3",
    ),
    "dblp": (
        "b2206015bf867c6e4650d518d04334ee209dd1e53f6a301a647dc3eb0b6c2bf5",
        "be3a16cd929c36aaadabe88862a17108b006792860751131418f45fa8bd21769",
        "9dae0496a5e37a6f4aa7e89dfeff671f8e3e3f9e6821911fb0f20f936db9a527",
    ),
}
NAMES = tuple(CHECKSUMS)


def get_raw_files(name: str) -> RawFiles:
    file_names = (f"{name}_{part}.txt" for part in ("docs", "edgelist", "labels"))
    checksums = dict(zip(file_names, CHECKSUMS[name], strict=True))
    return RawFiles(
        name, f"citation/{name}", checksums, URLS, zipped=True, on_drive=True, may_be_gzipped=True
    )


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), _parse_files)
    feat = build_binary_features(arrays["ones"], *arrays["shape"])
    return build_graph(arrays, feat, name=name)


def _parse_files(docs: Path, edgelist: Path, labels: Path) -> Arrays:
    (label,) = read_integers(labels, 1)
    with translate_errors(docs):
        words, width = _read_words(docs)
        if len(words) != len(label):
            raise ValueError(f"it has {len(words)} rows, but {labels.name} has {len(label)}")
    rows = np.repeat(np.arange(len(words)), [len(row) for row in words])
    return {
        "edges": read_integers(edgelist, 2, delimiter=","),
        "label": label,
        "ones": np.stack([rows, np.concatenate(words)]),
        "shape": np.array([len(words), width]),
    }


def _read_words(docs: Path) -> tuple[list[np.ndarray], int]:
    """Return each row's columns that hold a one, and the column count.

    Every cell is "0.0" or "1.0", so comparing a row's bytes with those of a row of zeros both
    finds the ones and checks the rest, without converting 56 million numbers.
    """
    cell_bytes = len(b"0.0, ")
    words, width = [], 0
    file = gzip.GzipFile(docs) if docs.suffix == ".gz" else io.FileIO(docs)
    with io.BufferedReader(file, 1 << 20) as lines:
        for number, line in enumerate(filter(None, map(bytes.rstrip, lines)), 1):
            if number == 1:
                width = line.count(b",") + 1
                zeros = np.frombuffer(b", ".join([b"0.0"] * width), np.uint8)
            row = np.frombuffer(line, np.uint8)
            if len(row) == len(zeros):
                (changed,) = (row != zeros).nonzero()
                if (row[changed] == ord("1")).all() and not (changed % cell_bytes).any():
                    words.append(changed // cell_bytes)
                    continue
            raise ValueError(f"row {number} is not {width} values of 0.0 or 1.0, joined by ', '")
    return words, width
