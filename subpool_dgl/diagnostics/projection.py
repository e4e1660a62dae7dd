"""Projects embeddings to two dimensions."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor


def project_to_2d(
    embeddings: Mapping[str, Tensor], sample_size: int = 1500
) -> dict[str, np.ndarray]:
    """Return a sample of each set, on the first two principal components of all sets."""
    random = np.random.default_rng(0)
    points = {
        name: values[torch.from_numpy(random.permutation(len(values))[:sample_size])].double()
        for name, values in embeddings.items()
    }
    all_points = torch.cat(list(points.values()))
    mean = all_points.mean(0)
    components = torch.linalg.svd(all_points - mean, full_matrices=False).Vh
    axes = components[[0, min(1, len(components) - 1)]].T
    return {name: ((values - mean) @ axes).numpy() for name, values in points.items()}
