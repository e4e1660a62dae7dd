"""Parses a dataset's raw files to arrays, through the cache, and builds a graph from them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
lazy import dgl
lazy import torch

from ..io.readers import check_range, translate_errors
from ..types import Arrays
from . import cache
from .download import download_files
from .raw_files import RawFiles
lazy from ..container import GraphData


def load_arrays(
    files: RawFiles, parse: Callable[..., Arrays], memory_cache: dict[str, Arrays] | None = None
) -> Arrays:
    """Return `parse(*paths)` for the local or downloaded `files`, or its cached result.

    Args:
        parse: returns at least `edges`, of shape (2, edge_count), and `label`.
        memory_cache: keeps the latest result, which the caller must then not modify.
    """
    paths = files.find_local()
    if paths is None:
        key = files.get_cache_key()
    else:
        with translate_errors(paths[0].parent):
            key = cache.hash_files(paths)
    if memory_cache and key in memory_cache:
        return memory_cache[key]
    if (arrays := cache.read_entry(files.dataset, key)) is None:
        if paths is None:
            with download_files(files) as fetched:
                arrays = _parse_and_check(parse, fetched)
        else:
            arrays = _parse_and_check(parse, paths)
            if cache.hash_files(paths) != key:  # Edited while it was being read.
                return arrays
        cache.write_entry(files.dataset, key, arrays)
    if memory_cache is not None:
        memory_cache.clear()
        memory_cache[key] = arrays
    return arrays


def build_graph(
    arrays: Arrays, feat: np.ndarray | None = None, extra_keys: Iterable[str] = (), **fields: Any
) -> GraphData:
    """Return the graph of `arrays`, with `extra_keys` in `ndata`. `fields` go to `GraphData`."""
    src, dst = torch.from_numpy(arrays["edges"]).long()
    graph = dgl.graph((src, dst), num_nodes=len(arrays["label"]))
    graph.ndata["label"] = torch.from_numpy(arrays["label"]).long()
    if feat is not None:
        graph.ndata["feat"] = torch.from_numpy(feat)
    for key in extra_keys:
        graph.ndata[key] = torch.from_numpy(arrays[key])
    return GraphData(graph, **fields)


def build_binary_features(ones: np.ndarray, row_count: int, width: int) -> np.ndarray:
    """Return a float32 0/1 matrix. `ones` has the indices of its ones, of shape (2, count)."""
    feat = np.zeros((row_count, width), np.float32)
    feat[ones[0], ones[1]] = 1
    return feat


def _parse_and_check(parse: Callable[..., Arrays], paths: list[Path]) -> Arrays:
    with translate_errors(paths[0].parent):
        arrays = parse(*paths)
        check_range("the edges' node ids", arrays["edges"], len(arrays["label"]))
    return arrays
