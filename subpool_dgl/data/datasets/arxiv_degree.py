"""ogbn-arxiv cut by degree, as in GOOD (Gui, Li, Wang and Ji, 2022)."""

from dataclasses import replace

import numpy as np
lazy import dgl

from ...errors import InputError, check_choice
from . import ogbn
from .building import build_graph
from .raw_files import RawFiles
lazy from ..container import GraphData

_NAME_BY_PART = {
    "both": "arxiv-degree",
    "source": "arxiv-degree-source",
    "target": "arxiv-degree-target",
}
NAMES = {name: part for part, name in _NAME_BY_PART.items()}


def get_raw_files(name: str) -> RawFiles:
    return ogbn.get_raw_files("ogbn-arxiv")


def load(name: str) -> GraphData:
    data = ogbn.load("ogbn-arxiv")
    return replace(degree_cut(data.graph, NAMES[name]), class_names=data.class_names)


def degree_cut(whole: dgl.DGLGraph, part: str = "both") -> GraphData:
    """Return the whole graph, which has `feat` and `label`, undirected and split by degree.

    The source is the 60% of the nodes with the most neighbours, and all that tie with the last
    of them. The target is the rest. Every node and edge stays, whatever the `part`:

    - "source" and "target" have labels on that part only, and no masks;
    - "both" has all labels, `train_mask` and `val_mask` in the source, and the target as
      `test_mask`.
    """
    check_choice("part", part, _NAME_BY_PART)
    node_count = whole.num_nodes()
    citing, cited = (ids.cpu().numpy().astype(np.int64) for ids in whole.edges())
    pairs = np.unique(np.concatenate([citing * node_count + cited, cited * node_count + citing]))
    edges = np.stack(np.divmod(pairs, node_count))
    is_source = _select_high_degree(np.bincount(edges[0], minlength=node_count))
    label = whole.ndata["label"].flatten().long().cpu().numpy()
    is_labeled = {"both": np.ones_like(is_source), "source": is_source, "target": ~is_source}[part]
    masks = _build_split_masks(is_source) if part == "both" else {}
    arrays = {"edges": edges, "label": np.where(is_labeled, label, -1), **masks}
    feat = whole.ndata["feat"].detach().float().cpu().numpy()
    return build_graph(arrays, feat, masks, name=_NAME_BY_PART[part])


def _select_high_degree(degree: np.ndarray) -> np.ndarray:
    """Return the mask of the 60% of the nodes with the highest degree, including ties."""
    top_degrees = np.sort(degree)[::-1][: len(degree) * 6 // 10]
    if not len(top_degrees) or top_degrees[-1] == degree.min():
        raise InputError("cannot cut by degree: over 40% of the nodes share the lowest degree")
    return degree >= top_degrees[-1]


def _build_split_masks(is_source: np.ndarray) -> dict[str, np.ndarray]:
    block_size = len(is_source) // 10
    # RandomState draws the same in every NumPy version, which a Generator does not promise.
    shuffled = np.random.RandomState(0).permutation(np.flatnonzero(is_source))
    train, val = np.zeros((2, len(is_source)), bool)
    val[shuffled[:block_size]] = True
    # The second block is GOOD's test set within the source.
    train[shuffled[2 * block_size :]] = True
    return {"train_mask": train, "val_mask": val, "test_mask": ~is_source}
