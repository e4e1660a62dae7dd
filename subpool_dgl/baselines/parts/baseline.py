"""The base class of a baseline: a classifier with its own pre-training loss."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from torch import nn

from ...errors import InputError, check_count, check_number
from ...estimators.classifier import SubgraphClassifier
from ...features.prepared import PreparedGraph
from ...nn.custom_backbones import takes_edge_weight
from ...sampling import Sampler
from ...training.config import TrainingConfig
from ...training.loop import FullBatchObjective, History, train
from ...training.network import BackboneLike, Network
from ...training.objectives import SupervisedTask
from .pretraining import Loss, Pretraining

# The built-in backbones that weigh their messages, and yours if `forward` takes `edge_weight`.
WEIGHTED_BACKBONES: tuple[str, ...] = ("gcn", "sage", "sgc", "edge_weight")


@dataclass(eq=False)
class Baseline(SubgraphClassifier):
    """Override `make_loss`. Fields that a subclass adds are the method's options.

    Attributes:
        reads_target: whether `fit` needs the target's structure and features.
        needs_whole_graphs: whether the method cannot train in batches or from a checkpoint.
        backbones: the only ones that the method runs on, or None for any.
        edits_edges: whether the method changes the edges, which rules out `edge_weight`.
    """

    needs_whole_graphs: ClassVar[bool] = True
    backbones: ClassVar[tuple[str, ...] | None] = None
    edits_edges: ClassVar[bool] = False

    sampler: Sampler | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("batch_size", "checkpoint") if self.needs_whole_graphs else ():
            if getattr(self, name) is not None:
                raise InputError(
                    f"{type(self).__name__} takes no {name}: it trains on whole graphs, in one "
                    "process, and without a break"
                )
        if self.edits_edges and self.edge_weight is not None:
            raise InputError(f"{type(self).__name__} takes no edge_weight: it edits the edges")
        for name, default in self.get_options().items():
            if type(default) in (int, float) and default >= 0:
                check = check_count if type(default) is int else check_number
                check(name, getattr(self, name), min(default, int(type(default) is int)))
        if isinstance(self.backbone, str) or "edge_weight" not in (self.backbones or ()):
            self._validate_backbone(self.backbone)

    @classmethod
    def get_options(cls) -> dict[str, Any]:
        """Return the defaults of the fields that the subclass adds."""
        base_names = {field.name for field in fields(Baseline)}
        return {field.name: field.default for field in fields(cls) if field.name not in base_names}

    def make_loss(self, run: Pretraining) -> Loss | None:
        """Return a function from the epoch, counted from 0, to the loss, or None for ERM."""
        return None

    def _train_network(
        self,
        network: Network,
        task: SupervisedTask,
        target: PreparedGraph | None,
        config: TrainingConfig,
    ) -> History:
        if self.reads_target and target is None:
            raise InputError(f"{type(self).__name__} adapts to a graph: give fit a target=")
        if not isinstance(self.backbone, str):
            self._validate_backbone(network.backbone)
        run = Pretraining(network, task, target, config.epochs)
        loss = self.make_loss(run)
        if loss is None:
            return super()._train_network(network, task, target, config)
        validation = replace(task, training=[]).create_network_objective(network).validation
        objective = FullBatchObjective(loss, validation)
        modules = nn.ModuleList([network, run.auxiliary_modules])
        return train(modules, objective, config, self.progress)

    def _validate_backbone(self, backbone: BackboneLike) -> None:
        custom_kind = "edge_weight" if supports_edge_weights(backbone) else None
        kind = backbone if isinstance(backbone, str) else custom_kind
        if self.backbones is not None and kind not in self.backbones:
            name = getattr(backbone, "__name__", type(backbone).__name__)
            custom = "or your own with forward(g, x, edge_weight=None)"
            allowed = ", ".join(self.backbones).replace("edge_weight", custom)
            raise InputError(
                f"{type(self).__name__} cannot run on the backbone "
                f"{backbone if isinstance(backbone, str) else name}: it takes {allowed}"
            )


def supports_edge_weights(backbone: BackboneLike) -> bool:
    if isinstance(backbone, str):
        return backbone in WEIGHTED_BACKBONES
    return isinstance(backbone, nn.Module) and takes_edge_weight(backbone)
