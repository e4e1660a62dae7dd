"""Writes small synthetic datasets in the published layouts."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

SCHOOLS = (
    *("Amherst41", "Bingham82", "Brandeis99", "Brown11", "Caltech36", "Carnegie49", "Cornell5"),
    *("Duke14", "JohnsHopkins55", "Penn94", "Princeton12", "Texas80", "WashU32", "Yale4"),
)


def write_miniatures(directory):
    """Write every named dataset to `directory`, in the layout of `SUBPOOL_DATA`.

    The files are the same every time. Features and edges follow the classes, so models can learn.
    """
    rng = np.random.default_rng(0)
    files = _make_arxiv(rng) | _make_elliptic(rng)
    for name, count in {"acm": 120, "dblp": 90}.items():
        files |= _make_citation(rng, name, count)
    for name, count in {"usa": 120, "europe": 100, "brazil": 80}.items():
        files |= _make_airport(rng, name, count)
    for step, language in enumerate(("PTBR", "RU", "ES", "FR", "ENGB", "DE")):
        files |= _make_twitch(rng, language, 60 + 8 * step)
    for step, school in enumerate(SCHOOLS):
        files |= _make_facebook(rng, school, 66 + 2 * step)
    for name, count in {"acmv9": 120, "dblpv7": 90, "citationv1": 100}.items():
        files |= _make_acdne(rng, name, count)
    write_files(Path(directory), files | _make_tolokers(rng) | _make_pairs(rng))


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def encode_zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in files.items():
            writer.writestr(name, content)
    return archive.getvalue()


def encode_rows(rows, separator=","):
    rows = rows.tolist() if isinstance(rows, np.ndarray) else rows
    cells = (row if isinstance(row, list | tuple) else [row] for row in rows)
    return "".join(separator.join(map(str, row)) + "\n" for row in cells).encode()


def encode_tables(directory, contents):
    return {
        f"{directory}/{name}.csv.gz": gzip.compress(encode_rows(rows), mtime=0)
        for name, rows in contents.items()
    }


def make_ogb_graph(directory, edges, feat, labels):
    sizes = {"num-node-list": [len(labels)], "num-edge-list": [len(edges)]}
    return encode_tables(
        f"{directory}/raw", {"edge": edges, "node-feat": feat, "node-label": labels} | sizes
    )


def make_ogb_splits(directory, split_name, splits):
    return encode_tables(f"{directory}/split/{split_name}", splits)


def make_arxiv_tables(directory, edges, feat, labels, years, classes, splits):
    mapping = [["label idx", "arxiv category"], *classes]
    extras = encode_tables(
        directory, {"raw/node_year": years, "mapping/labelidx2arxivcategeory": mapping}
    )
    graph = make_ogb_graph(directory, edges, feat, labels)
    return graph | make_ogb_splits(directory, "time", splits) | extras


def encode_school(friendships, info):
    adjacency = np.zeros((len(info), len(info)))
    adjacency[tuple(np.transpose(friendships))] = 1
    symmetric = scipy.sparse.csc_matrix(np.maximum(adjacency, adjacency.T))
    return encode_matlab(A=symmetric, local_info=info.astype(np.uint16))


def encode_matlab(**arrays):
    file = io.BytesIO()
    scipy.io.savemat(file, arrays)
    return file.getvalue()


def make_elliptic_files(features, edges, classes):
    return {
        "elliptic/elliptic_txs_features.csv": encode_rows(features),
        "elliptic/elliptic_txs_edgelist.csv": encode_rows([["txId1", "txId2"], *edges]),
        "elliptic/elliptic_txs_classes.csv": encode_rows([["txId", "class"], *classes]),
    }


def _draw_labels(rng, count, class_count):
    return rng.permutation(count) % class_count


def _draw_edges(rng, labels, per_node=2):
    """Return distinct (higher id, lower id) pairs, mostly within a class."""
    weights = np.tril(np.where(labels[:, None] == labels, 6.0, 1.0), -1)
    return np.argwhere(rng.random(weights.shape) < weights * per_node * len(labels) / weights.sum())


def _draw_words(rng, labels, width=48):
    is_signal = np.arange(width) % (labels.max() + 1) == labels[:, None]
    return rng.random(is_signal.shape) < np.where(is_signal, 0.25, 0.08)


def _draw_floats(rng, labels, width):
    is_signal = np.arange(width) % 4 == labels[:, None]
    return (rng.normal(size=is_signal.shape) + 0.5 * is_signal).round(2)


def _make_citation(rng, name, count):
    labels = _draw_labels(rng, count, 3)
    return {
        f"citation/{name}/{name}_docs.txt": encode_rows(
            _draw_words(rng, labels).astype(float), ", "
        ),
        f"citation/{name}/{name}_edgelist.txt": encode_rows(_draw_edges(rng, labels)),
        f"citation/{name}/{name}_labels.txt": encode_rows(labels),
    }


def _make_airport(rng, name, count):
    labels, ids = _draw_labels(rng, count, 4), rng.choice(9000, count, replace=False)
    # The features are in-degrees, so those follow the class.
    routes = np.argwhere(rng.random((count, count)) < (7 - 2 * labels) / count)
    rows = [["node", "label"], *zip(ids, labels, strict=True)]
    return {
        f"airports/{name}-airports.edgelist": encode_rows(ids[routes], " "),
        f"airports/labels-{name}-airports.txt": encode_rows(rows, " "),
    }


def _make_twitch(rng, language, count):
    labels = _draw_labels(rng, count, 2)
    games = {
        node: np.flatnonzero(row).tolist() for node, row in enumerate(_draw_words(rng, labels))
    }
    users = [
        [7000 + node, 9, labels[node] == 1, 99, False, node] for node in rng.permutation(count)
    ]
    header = ["id", "days", "mature", "views", "partner", "new_id"]
    stem = f"twitch/{language}/musae_{language}"
    return {
        f"{stem}_edges.csv": encode_rows([["from", "to"], *_draw_edges(rng, labels).tolist()]),
        f"{stem}_features.json": json.dumps(games).encode(),
        f"{stem}_target.csv": encode_rows([header, *users]),
    }


def _make_facebook(rng, school, count):
    labels = _draw_labels(rng, count, 2)
    info = rng.integers(0, 4, (count, 7))
    info[:, 1] = labels + 1
    info[:6, 1] = 0  # Missing genders.
    info[:, 2] += 2 * labels
    info[:, 5] += 2005
    return {f"facebook100/{school}.mat": encode_school(_draw_edges(rng, labels), info)}


def _make_arxiv(rng):
    # Six papers are older than the first period, and each period has 72.
    years = np.repeat([2003, 2005, 2007, 2008, 2010, 2011, 2014, 2015, 2017, 2018, 2020], 36)[30:]
    labels = np.arange(len(years)) % 3
    edges = _draw_edges(rng, labels, per_node=4)
    # The published ids do not follow the years.
    order = rng.permutation(len(years))
    years, labels, edges = years[order], labels[order], order.argsort()[edges]
    masks = {"train": years < 2018, "valid": years == 2018, "test": years > 2018}
    splits = {name: np.flatnonzero(mask) for name, mask in masks.items()}
    classes = [[label, f"arxiv cs {field}"] for label, field in enumerate(("aa", "bb", "cc"))]
    feat = _draw_floats(rng, labels, 128)
    return make_arxiv_tables("ogbn_arxiv", edges, feat, labels, years, classes, splits)


def _make_elliptic(rng):
    codes = np.repeat(["2", "1", "unknown"], [11, 6, 3])
    features, edges, classes = [], [], []
    for step, ids in enumerate(rng.choice(10**8, (49, len(codes)), replace=False), 1):
        step_codes = rng.permutation(codes)
        illicit = (step_codes == "1").astype(int)
        rows = _draw_floats(rng, illicit, 165).tolist()
        features += [[node, step, *row] for node, row in zip(ids, rows, strict=True)]
        edges += ids[_draw_edges(rng, illicit)].tolist()
        classes += zip(ids, step_codes, strict=True)
    return make_elliptic_files(features, edges, classes)


def _make_acdne(rng, name, count):
    labels = _draw_labels(rng, count, 3)
    edges = _draw_edges(rng, labels)
    network = scipy.sparse.csc_matrix((np.ones(len(edges)), tuple(edges.T)), (count, count))
    counts = _draw_words(rng, labels) * rng.integers(1, 3, (count, 1), np.uint8)
    group = np.eye(3, dtype=np.uint8)[labels]
    group[:4, 2] = 1  # A second class.
    return {
        f"acdne/{name}.mat": encode_matlab(network=network + network.T, attrb=counts, group=group)
    }


def _make_pairs(rng, count=120):
    files = {}
    for name in ("tolokers", "credit", "amlsim", "election", "cora_text"):
        for role in ("source", "target"):
            labels = _draw_labels(rng, count, 2)
            nodes = zip(range(count), _draw_floats(rng, labels, 1)[:, 0], labels, strict=True)
            edges = [["from", "to"], *_draw_edges(rng, labels).tolist()]
            contents = {"nodes": [["id", "x", "label"], *nodes], "edges": edges}
            files |= encode_tables(f"pairs/{name}/{role}", contents)
    return files


def _make_tolokers(rng, count=240):
    labels = _draw_labels(rng, count, 2)
    rates = [f"{outcome}_rate" for outcome in ("approved", "skipped", "expired", "rejected")]
    header = ["id", *rates, "education", "english_profile", "english_tested", "banned"]
    education = rng.choice(["high", "middle", "none"], count, p=[0.5, 0.3, 0.2])
    rows = [
        [node, *values, education[node], *rng.integers(0, 2, 2), labels[node]]
        for node, values in enumerate(_draw_floats(rng, labels, 4).tolist())
    ]
    edges = io.BytesIO()
    np.save(edges, _draw_edges(rng, labels, per_node=6))
    return {
        "tolokers/nodes.tsv": encode_rows([header, *rows], "\t"),
        "tolokers/tolokers.npz": encode_zip({"edges.npy": edges.getvalue()}),
    }
