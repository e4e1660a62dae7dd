"""How far apart two graphs' embeddings are (Wang et al., 2024, section 2)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..devices import standard_defaults
from ..errors import InputError, check_count
from ..nn.distances import compute_cmd
from ..nn.pooling import SubgraphPool
from ..sparse.matrix import PoolingMatrix

PAIR_CHUNK_SIZE = 8192


class Discrepancy(NamedTuple):
    mean: float
    median: float


@torch.no_grad()
def cmd(source: Tensor, target: Tensor, moments: int = 3) -> float:
    """Central moment discrepancy: the distance between the means, plus those between the central
    moments. As in the authors' code, without equation 1's factor, which can be infinite."""
    _validate_embeddings(source, target)
    check_count("moments", moments, 1, 100)
    return compute_cmd(source.double(), target.to(source.device).double(), moments).item()


def node_discrepancy(
    source: Tensor, target: Tensor, pairs: int = 100_000, seed: int = 0
) -> Discrepancy:
    """Definition 2: (u . u) / (u . v) over pairs of a source and a target node.

    The divisor can be near zero, so trust the median more. Pairs where it is zero are left out.
    """
    return _summarize_pairs(
        lambda u, v: (u * u).sum(1) / (u * v).sum(1), source, target, pairs, seed
    )


@torch.no_grad()
def subgraph_discrepancy(
    source_matrix: PoolingMatrix,
    source: Tensor,
    target_matrix: PoolingMatrix,
    target: Tensor,
    pairs: int = 100_000,
    seed: int = 0,
) -> Discrepancy:
    """Definition 3: the distance between the mean-pooled embeddings of such pairs."""
    pool = SubgraphPool("mean")
    pooled = pool(source_matrix, source), pool(target_matrix, target)
    return _summarize_pairs(lambda u, v: (u - v).norm(dim=1), *pooled, pairs, seed)


@standard_defaults()
@torch.no_grad()
def _summarize_pairs(
    measure: Callable[[Tensor, Tensor], Tensor],
    source: Tensor,
    target: Tensor,
    pairs: int,
    seed: int,
) -> Discrepancy:
    """Return the mean and median over all pairs, or over a seeded sample of `pairs` of them."""
    _validate_embeddings(source, target)
    check_count("pairs", pairs, 1)
    count, generator = len(source) * len(target), torch.Generator().manual_seed(seed)
    is_sampled = count > pairs
    indices = (
        torch.randint(count, (pairs,), generator=generator) if is_sampled else torch.arange(count)
    )
    source, target = source.cpu(), target.cpu()
    chunks = ((c // len(target), c % len(target)) for c in indices.split(PAIR_CHUNK_SIZE))
    values = torch.cat([measure(source[i].double(), target[j].double()) for i, j in chunks])
    values = values[values.isfinite()]
    return Discrepancy(values.mean().item(), values.median().item())


def _validate_embeddings(source: Tensor, target: Tensor) -> None:
    if (
        source.ndim != 2
        or source.shape[1:] != target.shape[1:]
        or not len(source)
        or not len(target)
    ):
        raise InputError(
            "expected two sets of embeddings of one width, not shapes "
            f"{tuple(source.shape)} and {tuple(target.shape)}"
        )
