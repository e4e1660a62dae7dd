"""Mean pooling, forward and backward."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dgl
import torch
from torch import Tensor

import subpool_dgl as sp

from . import graphs
from .measure import Row, race_jobs, require_close

Layer = Callable[[Tensor], Tensor]


class KeptTranspose(torch.autograd.Function):
    """torch's CSR product at its best. Its own backward pass would transpose at every step."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transposed: Tensor, x: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transposed @ grad


def race_layers(
    layers: Mapping[str, Layer], x: Tensor, parameters: Sequence[Tensor] = ()
) -> dict[str, float]:
    """Time a forward and a backward pass of each, once their results agree."""
    x, upstream = x.requires_grad_(), torch.randn_like(x)

    def run_passes(layer: Layer) -> tuple[Tensor, ...]:
        out = layer(x)
        return out.detach(), *torch.autograd.grad(out, [x, *parameters], upstream)

    def results(layer: Layer) -> list[Tensor]:
        # The parameters count as one: a single sum of a million signed terms can be near zero.
        out, grad_x, *others = run_passes(layer)
        return [out, grad_x, torch.cat([grad.flatten() for grad in others or [grad_x]])]

    for layer in layers.values():
        require_close(results(layers["ours"]), results(layer), 5e-3)
    return race_jobs({name: partial(run_passes, layer) for name, layer in layers.items()})


def mean_weights(matrix: sp.PoolingMatrix) -> Any:
    ones = matrix.to_scipy()
    return ones.multiply(1 / ones.sum(1))


def rows() -> Iterator[Row]:
    for name in ("twitch-de", "twitch-es"):
        hops = sp.KHop(2)(graphs.prepare_graph(name))
        pair: dict[str, Layer] = {
            "ours": partial(sp.SubgraphPool("mean"), hops),
            "DGL": partial(dgl.ops.copy_u_mean, graphs.build_formats(hops.to_dgl())),
        }
        seconds = race_layers(pair, torch.randn(hops.shape[0], 64))
        yield Row("mean pooling over 2 hops, width 64", name, seconds, 5)
    for name in ("arxiv-time-5", "twitch-de", "acm", "hubs", "brazil"):
        matrix = graphs.walk_matrix(name)
        weights = mean_weights(matrix)
        layers: dict[str, Layer] = {
            "ours": partial(sp.SubgraphPool("mean"), matrix),
            "DGL": partial(dgl.ops.copy_u_mean, graphs.build_formats(matrix.to_dgl())),
            "torch": partial(
                KeptTranspose.apply, graphs.torch_csr(weights), graphs.torch_csr(weights.T)
            ),
        }
        extra = {"hubs": 2, "brazil": 1}.get(name)
        target = extra or (1.5 if name == "twitch-de" else 2.5)
        for width in (64,) if extra else (8, 16, 32, 64, 128, 256):
            seconds = race_layers(layers, torch.randn(matrix.shape[0], width))
            yield Row(f"mean pooling, width {width}", name, seconds, target if width == 64 else 1)
