"""A2GNN (Liu et al., 2024)."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, cast

from torch import Tensor, nn

from ..errors import check_count
from ..features.prepared import PreparedGraph
from ..nn.backbones import Backbone
from ..nn.constants import Features, transform_features
from ..nn.distances import compute_mmd
from ..sampling import MAX_HOPS, KHop, Sampler
from ..training.network import Architecture, Network, PoolingRows
from .parts.baseline import Baseline
from .parts.pretraining import Loss, Pretraining, concatenate_rows, sample_rows


class PropagationNetwork(Network):
    """A GCN's layers, each followed by any number of propagation steps."""

    can_encode_subsets = False

    def __init__(self, architecture: Architecture, in_features: int, steps: int) -> None:
        super().__init__(architecture, in_features)
        self.steps = steps

    def encode_nodes(self, graph: PreparedGraph, rows: PoolingRows | None = None) -> Tensor:
        return self.run_layers(graph, self.steps)

    def run_layers(self, graph: PreparedGraph, steps: int) -> Tensor:
        gcn = cast(Backbone, self.backbone)
        hidden: Features = graph.get_features()
        matrices = [graph.messages.get_normalized("gcn")] * steps
        for layer in gcn.layers:
            weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
            hidden = gcn.apply_activation(transform_features(hidden, weight, *matrices), bias)
        return cast(Tensor, hidden)


@dataclass(eq=False)
class A2GNN(Baseline):
    """Propagates not at all on the source and many times on any other graph, and aligns the two
    by their MMD. The classifier propagates once, which is gcn pooling over one hop.

    Args:
        steps: after each layer, on the target.
        weight: of the MMD. With the original's 10, the embeddings can collapse to a point.
        sample: at most this many nodes of each side enter the MMD in an epoch.
    """

    kind: ClassVar[str] = "a2gnn"
    reads_target: ClassVar[bool] = True
    backbones: ClassVar[tuple[str, ...]] = ("gcn",)

    sampler: Sampler | None = KHop(1, "in")  # noqa: RUF009
    pooling: str | nn.Module = "gcn"
    _: KW_ONLY
    steps: int = 10
    weight: float = 0.01
    sample: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("steps", self.steps, 1, MAX_HOPS)

    def make_loss(self, run: Pretraining) -> Loss:
        network = cast(PropagationNetwork, run.network)

        def compute_loss(epoch: int) -> Tensor:
            sources = [network.run_layers(source.graph, 0) for source in run.sources]
            embeddings = concatenate_rows(sources), run.target_pass()
            domains = (sample_rows(domain, self.sample) for domain in embeddings)
            return run.risk(sources) + self.weight * compute_mmd(*domains)

        return compute_loss

    def build_network(self, architecture: Architecture, in_features: int) -> Network:
        return PropagationNetwork(architecture, in_features, self.steps)
