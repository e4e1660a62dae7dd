"""Every setting of a model and of a job. Importing this loads no torch, so `--help` is instant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

lazy import torch

from .declaration import get_declarations, setting
from .errors import InputError, allow_none, check_choice, check_count, check_flag, check_number
from .files import PathLike

# `dataclass` evaluates annotations, which would import torch. It does not evaluate an alias.
type BackboneLike = str | torch.nn.Module | Callable[..., torch.nn.Module]
type ClassWeightLike = str | Mapping[Any, float] | Sequence[float] | None
type DeviceLike = str | torch.device
type PoolingLike = str | torch.nn.Module

FINETUNE_MODES = ("last_layer", "full")

_check_limit = allow_none(partial(check_count, low=1, high=2**31 - 1))
_check_fraction = allow_none(partial(check_number, low=0, high=1))


class Steps(int):
    """An epoch count tuned for full-batch training, where an epoch is one optimizer step.

    Mini-batch training converts it to the number of epochs that takes as many steps.
    """

    def __repr__(self) -> str:
        return f"Steps({int(self)})"

    __str__ = int.__repr__


@dataclass(eq=False, kw_only=True, repr=False)
class ModelSettings:
    """The keyword arguments that all models accept."""

    # A name, or a `training.metrics.Metric`, which this layer cannot import.
    metric: Any = setting(
        "auto",
        "problem",
        "accuracy, roc_auc, average_precision, f1, weighted_f1, or auto: by the classes' balance.",
        per_graph=True,
    )
    directed: bool = setting(
        False,
        "problem",
        "Keep the edges' directions.",
        flag="--directed/--undirected",
        check=check_flag,
    )
    features: str = setting(
        "auto",
        "problem",
        "structural: use the structure alone, as auto does where there are no features.",
        check=partial(check_choice, choices=("auto", "structural")),
    )
    class_weight: ClassWeightLike = setting(
        None, "problem", "balanced: weigh all classes alike in the loss."
    )
    edge_weight: str | None = setting(
        None, "problem", "An edge column to weigh the neighbours by.", metavar="NAME"
    )
    hidden: int = setting(64, "network", "The embeddings' width.")
    layers: int = setting(2, "network", "The backbone's depth.")
    batch_size: int | None = setting(
        None,
        "running",
        "Train on batches of this many labels, and infer in chunks.",
        check=_check_limit,
    )
    fanout: int | None = setting(
        10,
        "running",
        "Neighbours that a batch draws per node and layer; -1 is all.",
        check=_check_limit,
    )
    max_pooled: int | None = setting(
        16, "running", "Members that a batch draws per pooling row; -1 is all.", check=_check_limit
    )
    checkpoint: PathLike | None = setting(
        None, "running", "Keep the state of training here, to resume.", metavar="DIR", stored=False
    )
    device: DeviceLike = setting("cpu", "running", "cpu or cuda.", stored=False)
    accept_drift: bool = setting(
        False,
        "running",
        "Go on though a column is newly blank, or has moved in a very small graph.",
        stored=False,
        check=check_flag,
    )
    progress: Callable[[int, int], None] | None = setting(None, "running", None, stored=False)

    def __post_init__(self) -> None:
        for name, declaration in get_declarations(type(self)).items():
            if declaration.check:
                declaration.check(name, getattr(self, name))


@dataclass(eq=False, kw_only=True)
class Settings(ModelSettings):
    """The settings of `sp.compare`, `subpool transfer` and a grid."""

    backbone: BackboneLike = setting(
        "gcn", "network", "gcn, sage, gat, sgc, mlp, or your own as FILE.py:NAME."
    )
    dropout: float = setting(0.0, "network", "After each layer of a built-in backbone.")
    pooling: PoolingLike = setting("mean", "pooling", "mean, sum, max, gcn or attn.")
    k: int = setting(2, "k-hop", "Hops.")
    max_neighbors: int | None = setting(None, "k-hop", "Sample larger rows down to this.")
    hop_direction: str = setting("both", "k-hop", "With --directed: both, in or out.")
    walk_length: int = setting(3, "walks", "Steps per walk.")
    walks: int = setting(100, "walks", "Walks per node.")
    walk_direction: str = setting("both", "walks", "With --directed: both, in or out.")
    source_train: float | None = setting(
        None, "source labels", "The share that trains.", check=_check_fraction
    )
    source_val: float = setting(
        0.2,
        "source labels",
        "With --source-train, the share that validates.",
        check=_check_fraction,
    )
    round_down: bool = setting(False, "source labels", None, check=check_flag)
    target_train: float | None = setting(
        None,
        "target labels",
        "The share that trains; the rest validate and test. Default: use all, and cross-fit.",
        check=_check_fraction,
    )
    target_val: float = setting(
        0.1,
        "target labels",
        "With --target-train, the share that validates.",
        check=_check_fraction,
    )
    finetune: str | None = setting(
        None,
        "target labels",
        "last_layer (the default, if the target has labels), full or none.",
        check=allow_none(partial(check_choice, choices=(*FINETUNE_MODES, "none"))),
    )
    epochs: int = setting(Steps(500), "pre-training", "Passes over the sources' labels.")
    lr: float = setting(1e-3, "pre-training", "The learning rate.")
    weight_decay: float = setting(0.0, "pre-training", "Of AdamW.")
    finetune_epochs: int = setting(Steps(3000), "fine-tuning", "At most.")
    finetune_lr: float = setting(1e-3, "fine-tuning", "The learning rate.")
    finetune_weight_decay: float = setting(1e-5, "fine-tuning", "Of AdamW.")
    patience: int = setting(
        Steps(200), "fine-tuning", "Epochs without a best score before it ends."
    )
    method_options: Mapping[str, Any] | None = setting(
        None, "baseline", "A baseline's own setting.", flag="--method-option", metavar="NAME=VALUE"
    )

    def __post_init__(self) -> None:
        # Flags and TOML cannot express None, so -1 stands for it.
        self.fanout, self.max_pooled = (
            None if limit == -1 else limit for limit in (self.fanout, self.max_pooled)
        )
        if not isinstance(self.method_options, Mapping | None):
            raise InputError(
                f"method_options must map names to values, not {self.method_options!r}"
            )
        super().__post_init__()


DECLARATIONS = get_declarations(Settings)


def get_setting_names(*stages: str) -> list[str]:
    """Return the names of the settings that belong to any of `stages`."""
    return [name for name, declaration in DECLARATIONS.items() if declaration.stage in stages]


# The settings that do not affect the result of pre-training.
POST_PRETRAINING_SETTINGS = get_setting_names("target labels", "fine-tuning")
