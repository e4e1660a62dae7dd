"""An estimator's parameters, its runtime environment, and the hooks that the fit pipeline calls."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from .. import __version__
from ..data.graph_data import GraphData
from ..declaration import get_declarations
from ..devices import claim_gpu, explain_missing_cuda_dgl, resolve_device, standard_defaults
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..ensemble.held_out import HeldOutPredictions
from ..ensemble.schema import Schema
from ..errors import InputError, check_choice
from ..features.prepared import Batching, GraphStore, PreparedGraph
from ..features.splits import Split
from ..memory import check_memory, translate_oom_errors
from ..ops import free_idle_memory
from ..safeguards.base import Safeguard
from ..safeguards.drift import DriftSafeguard
from ..safeguards.leakage import LeakageSafeguard, select_ensemble
from ..safeguards.selection_bias import SelectionBiasSafeguard
from ..seeding import seed_generators
from ..serialization.settings import serialize_setting
from ..settings import ModelSettings
from ..training.metrics import METRICS, Metric
from ..training.network import Architecture, Network
from ..training.process_group import SINGLE_PROCESS, ProcessGroup
from ..training.trainer import Trainer


@dataclass(eq=False, kw_only=True, repr=False)
class BaseEstimator(ModelSettings):
    """Holds parameters and a fitted `Ensemble`, and implements `Predictor`.

    Its methods take graphs in id order.

    Attributes:
        kind: the class's stable id in model files.
        reads_target: whether pre-training reads the target's structure and features.
    """

    kind: ClassVar[str]
    reads_target: ClassVar[bool] = False

    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.metric, Metric):
            check_choice("metric", self.metric, ("auto", *METRICS))
        if isinstance(self.class_weight, str):
            check_choice("class_weight", self.class_weight, ("balanced",))
        self._ensemble: Ensemble | None = None
        self._scratch: tuple[Ensemble, Self] | None = None

    def __init_subclass__(cls) -> None:
        # Otherwise `dataclass` generates one that lists every default.
        if "__repr__" not in vars(cls):
            cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        texts = {f.name: (repr(getattr(self, f.name)), repr(f.default)) for f in fields(self)}
        changed = (f"{name}={text}" for name, (text, default) in texts.items() if text != default)
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    def get_options(cls) -> dict[str, Any]:
        """Return the defaults of the parameters that a baseline adds."""
        return {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, as scikit-learn's `clone` expects."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, and keep what has been fitted."""
        for name in sorted(params.keys() - self.get_params().keys()):
            raise InputError(f"{type(self).__name__} has no setting called {name!r}")
        replace(self, **params)  # validates them
        vars(self).update(params)
        return self

    def serialize_params(self) -> dict[str, Any]:
        """Return the stored parameters as JSON. A user's subclass has those of its base class."""
        stored_class = next(cls for cls in type(self).__mro__ if "kind" in vars(cls))
        excluded = {
            name for name, value in get_declarations(stored_class).items() if not value.stored
        }
        names = (field.name for field in fields(stored_class) if field.name not in excluded)
        return {name: serialize_setting(getattr(self, name)) for name in names}

    def clone_with_ensemble(self, ensemble: Ensemble) -> Self:
        """Return a new estimator with the same parameters, which predicts with `ensemble`."""
        clone = copy.copy(self)  # a subclass may have another constructor
        clone._ensemble, clone._scratch = ensemble, None
        return clone

    @property
    def is_fitted(self) -> bool:
        return self._ensemble is not None

    @property
    def ensemble(self) -> Ensemble:
        if self._ensemble is None:
            raise InputError("the model is not fitted yet: call fit first")
        return self._ensemble

    @property
    def batching(self) -> Batching | None:
        if self.batch_size is None:
            return None
        return Batching(self.batch_size, self.fanout, self.max_pooled)

    @property
    def process_group(self) -> ProcessGroup:
        """Only a model that trains in batches divides its work between processes."""
        return ProcessGroup.from_environment() if self.batching else SINGLE_PROCESS

    @property
    def safeguards(self) -> tuple[Safeguard, ...]:
        """In the order in which they apply."""
        return LeakageSafeguard(), DriftSafeguard(self.accept_drift), SelectionBiasSafeguard(self)

    def fit_members(self, context: FitContext, schema: Schema) -> Ensemble:
        """Return the ensemble that is trained on `context.sources`."""
        raise NotImplementedError

    def finetune_members(
        self, ensemble: Ensemble, context: FitContext, schema: Schema
    ) -> tuple[Ensemble, HeldOutPredictions | None]:
        """Return `ensemble` after training on the target, with held-out predictions if it trained.

        `schema` includes the target's classes. `ensemble` is not modified.
        """
        raise NotImplementedError

    def build_network(self, architecture: Architecture, in_features: int) -> Network:
        return Network(architecture, in_features)

    def adapt_graph(self, ensemble: Ensemble, graph: PreparedGraph) -> PreparedGraph:
        return graph

    def prepare_graph(self, schema: Schema, data: GraphData, store: GraphStore) -> PreparedGraph:
        node_count, class_count = data.graph.num_nodes(), len(schema.classes)
        size = f"{node_count:,} nodes and {class_count:,} classes"
        hint = "merge rare classes, or split the graph"
        check_memory(
            16 * node_count * class_count, f"{data.name}: the predictions for {size}", hint
        )
        device = resolve_device(self.device)
        for safeguard in self.safeguards:
            data = safeguard.transform_graph(data, schema, store)
        return PreparedGraph.from_data(
            data, schema.features, schema.directed, device, self.batching, store, self.edge_weight
        )

    def prepare_inputs(
        self, data: GraphData, store: GraphStore, ensemble: Ensemble | None = None
    ) -> PreparedGraph:
        """Return the graph that the members of `ensemble`, or of the fitted one, compute on."""
        ensemble = ensemble or self.ensemble
        return self.adapt_graph(ensemble, self.prepare_graph(ensemble.schema, data, store))

    def run_ensemble(
        self, ensemble: Ensemble, split: Split, store: GraphStore, ids: Tensor | None = None
    ) -> Tensor:
        with self.activate():
            ensemble = select_ensemble(ensemble, split.data)
            known = ensemble.schema.get_known_labels(split)
            graph = self.prepare_inputs(split.data, store, ensemble)
            result = ensemble.compute_log_probabilities(graph, known, ids)
        if not result.isfinite().all():
            raise InputError(f"{split.data.name}: the model's output overflows: scale the features")
        return result

    @contextmanager
    def activate(self) -> Iterator[None]:
        if self.batching:
            claim_gpu(self.device)
        with (
            standard_defaults(),
            translate_oom_errors(),
            seed_generators(self.seed, device := resolve_device(self.device)),
            explain_missing_cuda_dgl(device),
            torch.inference_mode(False),
        ):
            try:
                yield
            finally:
                free_idle_memory()

    def create_trainer(self) -> Trainer:
        device = resolve_device(self.device)
        settings = repr((__version__, self.kind, self.serialize_params()))
        group = self.process_group.ensure_initialized(device)
        return Trainer(device, group, self.progress, self.checkpoint, settings)
