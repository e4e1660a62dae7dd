"""Methods by name: the estimator that each builds from the settings, and how it is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from ..baselines import BASELINES, Baseline, MultiTask, XGBGraph
from ..ensemble.context import FitContext
from ..errors import InputError, check_choice
from ..estimators.auto import MAX_NEIGHBORS, AutoTransfer
from ..estimators.classifier import SubgraphClassifier
from ..estimators.estimator import Estimator
from ..estimators.pipeline import finetune_ensemble
from ..sampling import KHop, RandomWalk, Sampler
from ..settings import DECLARATIONS, Settings
from ..training.config import TrainingConfig
from .references import is_reference, resolve_reference

type MethodLike = str | type[Baseline] | Estimator

# Stages of `settings.py`: those that split the labels, and those that configure training.
LABEL_STAGES = ("source labels", "target labels")
TRAINING_STAGES = ("pre-training", "fine-tuning")


@dataclass(frozen=True)
class Method:
    """Pre-trains on the sources once, and fine-tunes that result on each split of the target.

    Attributes:
        build: returns an unfitted estimator for the settings and a seed.
        stages: those whose settings it uses, besides its estimator's own parameters.
        uses_paper_settings: whether a named dataset's tuned hyperparameters apply.
    """

    name: str
    build: Callable[[Settings, int], Estimator]
    stages: tuple[str, ...] = TRAINING_STAGES
    uses_paper_settings: bool = True

    def validate_settings(self, settings: Settings) -> None:
        self.build(settings, 0)
        if settings.method_options and "baseline" not in self.stages:
            raise InputError(f"{self.name} takes no method options")

    def find_unused_settings(self, settings: Settings) -> list[str]:
        parameters = self.build(settings, 0).get_params().keys() - {"pooling"}
        stages = (*self.stages, *LABEL_STAGES)
        return [k for k, v in DECLARATIONS.items() if k not in parameters and v.stage not in stages]

    def pretrain(self, context: FitContext, settings: Settings, seed: int) -> Estimator:
        """Return the model that all splits of the target start from."""
        context = replace(context, config=build_pretraining_config(settings))
        return self.build(settings, seed).fit_clone(context)

    def finetune(self, model: Estimator, context: FitContext, settings: Settings) -> Estimator:
        """Return a new model that has learned from `context.target`. `model` is not modified."""
        context = configure_finetuning(context, settings)
        return model.clone_with_ensemble(finetune_ensemble(model, model.ensemble, context))


class JointMethod(Method):
    """Has no pre-training: it trains on the sources and each split of the target together."""

    def pretrain(self, context: FitContext, settings: Settings, seed: int) -> Estimator:
        return self.build(settings, seed)

    def finetune(self, model: Estimator, context: FitContext, settings: Settings) -> Estimator:
        return model.fit_clone(context)


class ScratchMethod(JointMethod):
    """Needs the target's labels, and trains on each split with the fine-tuning settings."""

    def validate_settings(self, settings: Settings) -> None:
        super().validate_settings(settings)
        if settings.finetune == "none":
            raise InputError(
                f"{self.name} trains on the target's labels, and this job has none to train on"
            )

    def finetune(self, model: Estimator, context: FitContext, settings: Settings) -> Estimator:
        scratch = replace(context.use_target_as_source(), config=build_finetuning_config(settings))
        if isinstance(model, MultiTask):
            scratch = replace(scratch, sources=context.sources, target=context.target)
        return model.fit_clone(scratch)


class SavedModelMethod(Method):
    """Fine-tunes a model that has been fitted already."""

    def find_unused_settings(self, settings: Settings) -> list[str]:
        stages = (*self.stages, "target labels", "running")
        return [k for k, v in DECLARATIONS.items() if v.stage not in stages and not v.per_graph]

    def pretrain(self, context: FitContext, settings: Settings, seed: int) -> Estimator:
        return self.build(settings, seed)


def build_khop(settings: Settings) -> KHop:
    return KHop(settings.k, settings.hop_direction, settings.max_neighbors)


def build_random_walk(settings: Settings) -> RandomWalk:
    return RandomWalk(settings.walk_length, settings.walks, settings.walk_direction)


def build_pretraining_config(settings: Settings) -> TrainingConfig:
    return TrainingConfig(settings.epochs, settings.lr, settings.weight_decay)


def build_finetuning_config(settings: Settings) -> TrainingConfig:
    rates = settings.finetune_lr, settings.finetune_weight_decay
    return TrainingConfig(settings.finetune_epochs, *rates, settings.patience)


def configure_finetuning(context: FitContext, settings: Settings) -> FitContext:
    return replace(context, config=build_finetuning_config(settings), mode=str(settings.finetune))


def validate_settings(values: dict[str, Any]) -> Settings:
    """Return `Settings` of `values`, after every component has validated its own."""
    for name in sorted(values.keys() - DECLARATIONS.keys()):
        raise InputError(f"there is no setting called {name!r}")
    settings = Settings(**values)
    for build in (build_khop, build_random_walk, build_pretraining_config, build_finetuning_config):
        build(settings)
    _build_classifier(None, settings, 0)
    return settings


def _build_estimator(
    cls: type[Estimator], settings: Settings, seed: int, **overrides: Any
) -> Estimator:
    parameters = {f.name: getattr(settings, f.name) for f in fields(cls) if f.name in DECLARATIONS}
    return cls(**{**parameters, "seed": seed, **overrides})


def _build_classifier(
    build_sampler: Callable[[Settings], Sampler] | None, settings: Settings, seed: int
) -> Estimator:
    sampler = build_sampler and build_sampler(settings)
    return _build_estimator(SubgraphClassifier, settings, seed, sampler=sampler)


def _build_auto(settings: Settings, seed: int) -> Estimator:
    limit = MAX_NEIGHBORS if settings.max_neighbors is None else settings.max_neighbors
    khop, walks = replace(build_khop(settings), max_neighbors=limit), build_random_walk(settings)
    return _build_estimator(AutoTransfer, settings, seed, khop=khop, random_walk=walks)


def _create_baseline_method(name: str, baseline: type[Baseline]) -> Method:
    def build_baseline(settings: Settings, seed: int) -> Estimator:
        options = settings.method_options or {}
        for option in sorted(options.keys() - baseline.get_options().keys()):
            names = ", ".join(baseline.get_options()) or "none"
            raise InputError(f"{baseline.__name__} has no option called {option!r}: it has {names}")
        # The setting `pooling` applies only to SP and SP++.
        return _build_estimator(baseline, settings, seed, pooling=baseline.pooling, **options)

    if issubclass(baseline, MultiTask):
        return ScratchMethod(name, build_baseline, ("fine-tuning", "baseline"))
    return Method(name, build_baseline, (*TRAINING_STAGES, "baseline"))


_METHOD_LIST = (
    Method("auto", _build_auto, ("pooling", "k-hop", "walks"), uses_paper_settings=False),
    ScratchMethod("scratch", partial(_build_classifier, None), ("fine-tuning",)),
    Method("erm", partial(_build_classifier, None)),
    Method("sp", partial(_build_classifier, build_khop), (*TRAINING_STAGES, "pooling", "k-hop")),
    Method(
        "sp++",
        partial(_build_classifier, build_random_walk),
        (*TRAINING_STAGES, "pooling", "walks"),
    ),
    *(_create_baseline_method(name, baseline) for name, baseline in BASELINES.items()),
    JointMethod("xgbgraph", partial(_build_estimator, XGBGraph), (), uses_paper_settings=False),
)
METHODS: Mapping[str, Method] = frozendict({method.name: method for method in _METHOD_LIST})


def resolve_method(method: object) -> Method:
    """Return the method of a name, an estimator, a `Baseline` subclass, or its `file.py:Name`."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and not is_reference(method):
        check_choice("method", method, METHODS)
        return METHODS[method]
    value = resolve_reference(method) if isinstance(method, str) else method
    if isinstance(value, Estimator):
        cls = JointMethod if isinstance(value, XGBGraph) else Method
        cls = ScratchMethod if isinstance(value, MultiTask) else cls
        return cls(repr(value), lambda job, seed: replace(value, seed=seed, metric=job.metric))
    if not (isinstance(value, type) and issubclass(value, Baseline)):
        raise InputError(
            f"a method must be a name, a model or a subclass of Baseline, not {method!r}"
        )
    return _create_baseline_method(value.__name__, value)


def create_saved_model_method(model: Estimator) -> Method:
    stages = METHODS.get(model.kind, METHODS["erm"]).stages
    return SavedModelMethod("saved", lambda *_: model, ("fine-tuning",) * ("fine-tuning" in stages))
