"""Opens a model file as the estimator class that saved it."""

from collections.abc import Mapping

import torch
from torch import nn

from ..baselines import BASELINES
from ..baselines.xgbgraph import XGBGraph
from ..devices import standard_defaults
from ..errors import InputError
from ..estimators.auto import AutoTransfer
from ..estimators.classifier import SubgraphClassifier
from ..estimators.estimator import Estimator
from ..files import PathLike
from ..sampling import Sampler
from ..serialization.ensemble import deserialize_ensemble
from ..serialization.members import LoadOptions
from ..serialization.model_file import read_model
from ..serialization.settings import deserialize_setting
from ..settings import Settings
from ..training.network import BackboneLike

ESTIMATOR_TYPES: Mapping[str, type[Estimator]] = frozendict(
    {cls.kind: cls for cls in (SubgraphClassifier, AutoTransfer, XGBGraph)} | dict(BASELINES)
)


@standard_defaults()
def load_model(
    path: PathLike,
    *,
    backbone: BackboneLike | None = None,
    sampler: Sampler | None = None,
    pooling: nn.Module | None = None,
    device: str | torch.device = Settings.device,
) -> Estimator:
    """Return the model that `model.save` wrote. No code in the file is run.

    Args:
        backbone, sampler, pooling: any custom one that the model was built with. The saved weights
            are loaded into a copy of it.
    """
    components = {"backbone": backbone, "sampler": sampler, "pooling": pooling}
    with read_model(path) as (stored, tensors):
        if stored["kind"] not in ESTIMATOR_TYPES:
            raise InputError(f"a model of kind {stored['kind']!r} needs a newer subpool_dgl")
        settings = {k: deserialize_setting(k, v, components) for k, v in stored["settings"].items()}
        model = ESTIMATOR_TYPES[stored["kind"]](**settings, device=device)
        options = LoadOptions(components, model.build_network)
        return model.clone_with_ensemble(deserialize_ensemble(stored, tensors, options))
