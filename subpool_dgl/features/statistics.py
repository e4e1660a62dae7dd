"""Per-graph ranks and quantiles, and how far a graph's own statistics can be trusted."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
lazy from scipy.optimize import nnls

QUANTILE_COUNT = 255
# A graph's statistics are estimated from at most this many nodes.
MAX_SAMPLE_NODES = 2**13
# Below this node count, a graph's statistics are shrunk to those of the training graph.
MIN_RELIABLE_NODES = 100
# Evidence of label shift rises from 0 to 1 over these ranges: of the mean shift's norm in standard
# deviations, and of the fraction of its square that a mixture of the classes explains.
SHIFT_NORM_RANGE, EXPLAINED_RANGE = (0.2, 0.4), (0.7, 0.9)


def compute_size_weight(node_count: int) -> float:
    """Return the weight in [0, 1] that the statistics of a graph of this size deserve."""
    return min(1.0, node_count / MIN_RELIABLE_NODES) ** 2


def estimate_label_shift_evidence(shift: Tensor, class_shifts: Tensor) -> float:
    """Return the confidence in [0, 1] that a change of the class prior caused the mean `shift`.

    Args:
        shift: shape (column_count,). Offsets from the training means, in standard deviations.
        class_shifts: shape (class_count, column_count). The same for each class's mean.
    """
    norm = shift.norm().item()
    if norm <= SHIFT_NORM_RANGE[0]:
        return 0.0
    # The added equation constrains the mixture weights to sum to 1.
    means, targets = pad(class_shifts, (0, 1), value=100), pad(shift, (0, 1), value=100)
    residual = nnls(means.T.numpy(), targets.numpy(), maxiter=100 * len(means))[1]
    explained = np.interp(1 - (residual / norm) ** 2, EXPLAINED_RANGE, (0, 1))
    return float(explained * np.interp(norm, SHIFT_NORM_RANGE, (0, 1)))


def sample_node_ids(node_count: int, max_count: int = MAX_SAMPLE_NODES) -> Tensor:
    """Return a fixed, ascending sample of at most `max_count` node indices."""
    if node_count <= max_count:
        return torch.arange(node_count, device="cpu")
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(node_count, max_count, False)))


def compute_midranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mid-rank in (0, 1) of each distinct value, and each value's index among those."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2) / len(values), inverse


def compute_quantiles(values: Tensor, count: int = QUANTILE_COUNT) -> Tensor:
    """Return evenly spaced quantiles of each column, with shape (column_count, count)."""
    values = values if len(values) else torch.zeros(1, values.shape[1])
    indices = ((np.arange(count) + 0.5) * len(values) / count).astype(np.int64)
    return torch.from_numpy(np.sort(values.T.contiguous().numpy())[:, indices]).contiguous()


def compute_quantile_ranks(values: Tensor, quantiles: Tensor) -> Tensor:
    """Return each value's mid-rank in [0, 1] among its column's row of `quantiles`."""
    left, right = (torch.searchsorted(quantiles, quantiles, side=s) for s in ("left", "right"))
    ranks = torch.cat([(left + right) / (2 * quantiles.shape[1]), torch.ones(len(quantiles), 1)], 1)
    return ranks.gather(1, torch.searchsorted(quantiles, values.T.contiguous())).T.contiguous()


def interpolate_ranks(
    values: Tensor, graph_quantiles: Tensor, training_quantiles: Tensor, weight: float
) -> Tensor:
    """Return the ranks among the two sets of quantiles, with `weight` on the graph's."""
    ranks = compute_quantile_ranks(values, graph_quantiles)
    if weight == 1:
        return ranks
    return torch.lerp(compute_quantile_ranks(values, training_quantiles), ranks, weight)
