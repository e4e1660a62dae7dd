"""Reads a file from `dgl.save_graphs`."""

from pathlib import Path

import dgl
import numpy as np
import torch

from ...errors import InputError
from ..container import GraphData


def get_features_path(path: Path) -> Path:
    """Return the path of the optional features file that accompanies the graph file `path`."""
    return path.with_suffix(".feat.npy")


def read_dgl_file(path: Path) -> GraphData:
    try:
        # An absolute path, since DGL opens some relative ones as URLs.
        graphs, _ = dgl.load_graphs(str(path.resolve()))
    except dgl.DGLError as error:
        raise InputError(
            f"{path}: not a readable file from dgl.save_graphs; for tables, give the folder that "
            "holds them, and name other files .npz, .mat or .graphml"
        ) from error
    if len(graphs) != 1:
        raise InputError(
            f"{path}: holds {len(graphs)} graphs: save one, or join them with dgl.batch"
        )
    features = get_features_path(path)
    if graphs[0].is_homogeneous and "feat" not in graphs[0].ndata and features.exists():
        graphs[0].ndata["feat"] = _map_features(features, graphs[0].num_nodes())
    return GraphData(graphs[0], name=str(path))


def _map_features(path: Path, node_count: int) -> torch.Tensor:
    """Return the memory-mapped float32 features, of shape (node_count, feature_count)."""
    try:
        # Copy-on-write: the file is never changed.
        values = np.lib.format.open_memmap(path, mode="c")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a whole file from numpy.save ({error})") from error
    if values.dtype.kind not in "biuf" or values.ndim != 2 or len(values) != node_count:
        raise InputError(
            f"{path}: expected {node_count:,} rows of numbers, not {values.dtype} of shape "
            f"{values.shape}"
        )
    # Any dtype or order other than C-contiguous float32 is copied into memory.
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
