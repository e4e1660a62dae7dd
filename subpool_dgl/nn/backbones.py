"""The built-in backbones: `dgl.nn` layers, each followed by one shared PReLU."""

from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar

import dgl
import torch
from dgl.nn import GATConv, GraphConv, SAGEConv, SGConv
from torch import Tensor, nn

from ..errors import InputError
from ..ops import Activation, apply_activation
from ..settings import Settings
from .constants import Constants, transform_features
from .convolutions import apply_gat_conv, apply_graph_conv, apply_sage_conv, apply_sg_conv
from .messages import MessageGraph
from .trace import Trace

HEAD_COUNT = 4

type AnyGraph = dgl.DGLGraph | MessageGraph | list[MessageGraph]


class Backbone(nn.Module):
    """On a DGLGraph this runs DGL's own layers. On a `MessageGraph` it gives the same output and
    gradients through our operators, and takes `Constants` for `x` too. On the blocks from
    `MessageGraph.build_blocks`, it gives just their nodes' rows."""

    # Whether each layer reads its input only once, so that it can take a `Trace`.
    is_traceable: ClassVar[bool] = False
    # The argument of `MessageGraph.get_normalized` that the layers propagate with, if any.
    normalization: ClassVar[str | None] = None

    def __init__(
        self,
        in_features: int,
        hidden: int = Settings.hidden,
        layers: int = Settings.layers,
        dropout: float = Settings.dropout,
    ) -> None:
        super().__init__()
        self.hidden, self.hops = hidden, layers
        self.layers = nn.ModuleList(self._create_layers([in_features, *[hidden] * (layers - 1)]))
        # DGL creates some parameters in float32 on the CPU, whatever torch's defaults are.
        self.layers.to(torch.empty(0))
        self.activation = nn.PReLU()
        self.dropout = nn.Dropout(dropout)

    def forward(self, graph: AnyGraph, x: Tensor | Constants) -> Tensor:
        return deque(self.iterate_layer_outputs(graph, x), maxlen=1)[0]

    def iterate_layer_outputs(
        self, graph: AnyGraph, x: Tensor | Constants, **options: Tensor
    ) -> Iterator[Tensor]:
        hidden: Any = x
        hops = iter(graph if isinstance(graph, list) else [graph] * self.hops)
        for layer in self.layers:
            if isinstance(graph, MessageGraph | list):
                hidden = self._apply_layer(layer, hops, hidden)
            else:
                hidden = self._apply_dgl_layer(layer, graph, hidden, **options)
                hidden = self.dropout(self.activation(hidden))
            yield hidden

    def forward_hop(self, hop: int, block: MessageGraph, x: Tensor) -> Tensor:
        """Return the output of one hop. Applying all `hops` in turn equals `forward`."""
        return self._apply_layer(self.layers[hop], iter([block]), x)

    def apply_activation(
        self, x: Tensor | Trace, bias: Tensor, addend: Tensor | None = None, normalize: bool = False
    ) -> Any:
        rate = self.dropout.p if self.training else 0.0
        activation = Activation(bias, self.activation.weight, addend, normalize, rate)
        if isinstance(x, Trace):
            return x.append_steps(activation)
        return apply_activation(x, activation)

    def _create_layers(self, in_widths: list[int]) -> list[nn.Module]:
        raise NotImplementedError

    def _apply_dgl_layer(
        self, layer: nn.Module, graph: dgl.DGLGraph, x: Tensor, **options: Tensor
    ) -> Tensor:
        return layer(graph, x, **options).flatten(1)

    def _apply_layer(
        self, layer: Any, hops: Iterator[MessageGraph], x: Tensor | Constants
    ) -> Tensor:
        """Return the activated output of `layer`, which consumes the `hops` that it needs."""
        raise NotImplementedError


class EdgeWeightedBackbone(Backbone):
    """Aggregates by edge weights: `edge_weight` on a DGLGraph, or a MessageGraph's own."""

    def forward(
        self, graph: AnyGraph, x: Tensor | Constants, edge_weight: Tensor | None = None
    ) -> Tensor:
        if edge_weight is None:
            return super().forward(graph, x)
        if not isinstance(graph, dgl.DGLGraph):
            raise InputError("a MessageGraph carries its own weights: make it with edge_weight=")
        return deque(self.iterate_layer_outputs(graph, x, edge_weight=edge_weight), maxlen=1)[0]


class GCN(EdgeWeightedBackbone):
    """Graph convolutions (Kipf and Welling, 2017): `GCN(in_features)(graph, x)`."""

    is_traceable = True
    normalization = "gcn"

    def _create_layers(self, in_widths: list[int]) -> list[nn.Module]:
        return [GraphConv(width, self.hidden) for width in in_widths]

    def _apply_layer(
        self, layer: GraphConv, hops: Iterator[MessageGraph], x: Tensor | Constants
    ) -> Tensor:
        out = apply_graph_conv(layer, next(hops), x, layer.weight)
        return self.apply_activation(out, layer.bias)


class SAGE(EdgeWeightedBackbone):
    """Hamilton, Ying and Leskovec, 2017: mean aggregation, with rows scaled to length 1."""

    normalization = "mean"

    def _create_layers(self, in_widths: list[int]) -> list[nn.Module]:
        norm = nn.functional.normalize
        return [SAGEConv(width, self.hidden, "mean", norm=norm) for width in in_widths]

    def _apply_layer(
        self, layer: SAGEConv, hops: Iterator[MessageGraph], x: Tensor | Constants
    ) -> Tensor:
        graph = next(hops)
        self_term, neighbor_term = apply_sage_conv(
            layer, graph.get_normalized("mean"), x, x, graph.matrix.center_selector
        )
        return self.apply_activation(self_term, layer.fc_self.bias, neighbor_term, normalize=True)


class GAT(Backbone):
    """Veličković et al., 2018: four heads, concatenated."""

    def _create_layers(self, in_widths: list[int]) -> list[nn.Module]:
        if self.hidden % HEAD_COUNT:
            raise InputError(
                f"GAT has {HEAD_COUNT} heads, so hidden must be a multiple of {HEAD_COUNT}"
            )
        return [GATConv(width, self.hidden // HEAD_COUNT, HEAD_COUNT) for width in in_widths]

    def _apply_layer(
        self, layer: GATConv, hops: Iterator[MessageGraph], x: Tensor | Constants
    ) -> Tensor:
        return self.apply_activation(apply_gat_conv(layer, next(hops).matrix, x), layer.bias)


class SGC(EdgeWeightedBackbone):
    """Wu et al., 2019: one layer that propagates `layers` times."""

    is_traceable = True
    normalization = "sgc"

    def _create_layers(self, in_widths: list[int]) -> list[nn.Module]:
        return [SGConv(in_widths[0], self.hidden, k=self.hops)]

    def _apply_layer(
        self, layer: SGConv, hops: Iterator[MessageGraph], x: Tensor | Constants
    ) -> Tensor:
        return self.apply_activation(apply_sg_conv(layer, hops, x), layer.fc.bias)

    def forward_hop(self, hop: int, block: MessageGraph, x: Tensor) -> Tensor:
        layer: Any = self.layers[0]
        x = block.get_normalized("sgc")(x) if hop else apply_sg_conv(layer, [block], x)
        return self.apply_activation(x, layer.fc.bias) if hop + 1 == self.hops else x


class MLP(Backbone):
    """Reads only each node's own features."""

    is_traceable = True

    def _create_layers(self, in_widths: list[int]) -> list[nn.Module]:
        self.hops = 1  # which only selects the rows
        return [nn.Linear(width, self.hidden) for width in in_widths]

    def _apply_dgl_layer(
        self, layer: nn.Module, graph: dgl.DGLGraph, x: Tensor, **options: Tensor
    ) -> Tensor:
        return layer(x)

    def _apply_layer(
        self, layer: nn.Linear, hops: Iterator[MessageGraph], x: Tensor | Constants
    ) -> Tensor:
        selectors = (hop.matrix.center_selector for hop in hops)
        return self.apply_activation(transform_features(x, layer.weight.T, *selectors), layer.bias)

    def forward_hop(self, hop: int, block: MessageGraph, x: Tensor) -> Tensor:
        return self([block], x)


BACKBONES: dict[str, type[Backbone]] = {
    "gcn": GCN,
    "sage": SAGE,
    "gat": GAT,
    "sgc": SGC,
    "mlp": MLP,
}
