"""Heavy-tailed graphs of several times Arxiv's size, generated once and kept in build/."""

from pathlib import Path

import dgl
import numpy as np

from subpool_dgl.data.synthetic import BlockModel
from subpool_dgl.files import atomic_write

SCALES = (1, 3, 10)
DIRECTORY = Path("build/large")


def get_graph_path(scale: int, seed: int = 0) -> Path:
    """A DGL file with its features beside it, to be memory-mapped."""
    path = DIRECTORY / f"{scale}x-{seed}.bin"
    if not path.exists():
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        shape = BlockModel(
            169_343 * scale, (1 / 40,) * 40, 14, 0.65, 0.7, feature_count=128, signal=1.5
        )
        graph = shape.generate_graph(seed).graph
        np.save(path.with_suffix(".feat.npy"), graph.ndata.pop("feat").numpy())
        with atomic_write(path) as temporary_path:
            dgl.save_graphs(str(temporary_path), graph)
    return path
