"""Differentiable distances between two sets of embeddings."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

BANDWIDTH_COUNT = 5
# The elements of a block of kernel values, which stays in the cache through all bandwidths.
BLOCK_SIZE = 2**17


def compute_cmd(source: Tensor, target: Tensor, moment_count: int) -> Tensor:
    """Return the central moment discrepancy: the sum of the distances between the moments."""

    def compute_moments(values: Tensor) -> Tensor:
        moments = [values.mean(0)]
        power = centered = values - moments[0]
        for _ in range(moment_count - 1):
            power = power * centered
            moments.append(power.mean(0))
        return torch.stack(moments)

    return (compute_moments(source) - compute_moments(target)).norm(dim=1).sum()


def compute_mmd(source: Tensor, target: Tensor) -> Tensor:
    """Return the squared maximum mean discrepancy, in memory that is linear in the rows.

    The kernel is the sum of five Gaussians, whose bandwidths range from a quarter to four times
    the mean squared distance.
    """
    weights = [x.new_full((len(x),), sign / len(x)) for x, sign in ((source, 1), (target, -1))]
    return _Mmd.apply(torch.cat([source, target]), torch.cat(weights))


class _Mmd(torch.autograd.Function):
    """The sum of weights[i] * weights[j] * kernel(i, j). One pass gives the gradient too."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, weights: Tensor) -> Tensor:
        points = points - points.mean(0)
        max_bandwidth = (8 * points.square().sum() / (len(points) - 1)).clamp(min=1e-12)
        points /= max_bandwidth.sqrt()
        squares, ones = points.square().sum(1, keepdim=True), torch.ones_like(points[:, :1])
        # One product of these gives the negative squared distances.
        left = torch.cat([2 * points, -squares, -ones], 1)
        right = torch.cat([points, ones, squares], 1).T.contiguous()
        weighted_points = weights[:, None] * torch.cat([points, ones], 1)
        total, blocks = points.new_zeros(()), []
        step = max(16, BLOCK_SIZE // len(points))
        for rows in (slice(first, first + step) for first in range(0, len(points), step)):
            kernel = (left[rows] @ right).exp_()
            derivatives, sums = kernel.clone(), kernel @ weights
            for exponent in range(1, BANDWIDTH_COUNT):  # squaring halves the bandwidth
                sums.addmv_(kernel.mul_(kernel), weights)
                derivatives.add_(kernel, alpha=2**exponent)
            total += sums @ weights[rows]
            blocks.append(derivatives @ weighted_points)
        products = torch.cat(blocks)
        differences = products[:, :-1] - products[:, -1:] * points
        ctx.gradient = 4 / max_bandwidth.sqrt() * weights[:, None] * differences
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * ctx.gradient, None
