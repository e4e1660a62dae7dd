"""Rank-encoded structural features, which are comparable between graphs of any size.

Saved models depend on these exact values: a change here needs a new kind of `FeatureSpace`.
"""

import numpy as np
import torch
from torch import Tensor

from ..nn.messages import MessageGraph
from .statistics import compute_midranks

BIN_COUNT = 15
MEASURE_WIDTH = 1 + BIN_COUNT
STRUCTURAL_WIDTH = 4 * MEASURE_WIDTH


def compute_structural_features(graph: MessageGraph, skip_count: int = 0) -> Tensor:
    """Return `MEASURE_WIDTH` columns for each of four measures, but the first `skip_count`.

    The measures are in-degree, out-degree, the in-neighbors' total in-degree, and one step of
    PageRank.
    """
    pattern = graph.pattern
    in_degrees, out_degrees = pattern.row_sizes, pattern.transposed.row_sizes
    # Integer sums do not depend on their order, so equal nodes tie on every machine.
    messages = (in_degrees, 2**31 // out_degrees)
    sums = [np.add.reduceat(values[pattern.indices], pattern.indptr[:-1]) for values in messages]
    return torch.cat([*map(_encode_ranks, (in_degrees, out_degrees, *sums)[skip_count:])], dim=1)


def _encode_ranks(values: np.ndarray) -> Tensor:
    """Return the centered mid-rank, and a kernel of its distance to `BIN_COUNT` bin centers."""
    midranks, inverse = compute_midranks(values)
    ranks = torch.from_numpy(midranks[inverse]).float()[:, None]
    distances = (ranks - torch.linspace(0, 1, BIN_COUNT)) * BIN_COUNT / 2
    return torch.cat([4 * ranks - 2, (1 - distances**2 / 4).clamp(min=0) ** 4], dim=1)
