"""The paper's estimator: one network that is pre-trained on sources and fine-tuned on a target."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cache
from typing import Any, ClassVar, Self, cast

import torch
from torch import nn

from ..data.graph_data import GraphData
from ..data.types import GraphLike, Graphs
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble, FitSummary
from ..ensemble.held_out import HeldOutPredictions
from ..ensemble.members.network import NetworkMember
from ..ensemble.schema import Schema
from ..errors import InputError, check_choice
from ..features.classes import compute_class_weights, validate_class_overlap
from ..features.labels import LabeledNodes
from ..features.prepared import PreparedGraph
from ..features.splits import Split
from ..nn.pooling import SubgraphPool
from ..sampling import MAX_SEED, RandomWalk, Sampler
from ..settings import FINETUNE_MODES, Settings
from ..training.config import TrainingConfig
from ..training.loop import History
from ..training.network import Architecture, BackboneLike, Network
from ..training.objectives import GraphLabels, SupervisedTask
from .estimator import Estimator, to_ordered_graphs
from .pipeline import finetune_ensemble


@dataclass(eq=False)
class SubgraphClassifier(Estimator):
    """A backbone, Subgraph Pooling and a linear classifier.

    Args:
        backbone: "gcn", "sage", "gat", "sgc", "mlp", a module with `forward(g, x)`, which is
            copied with its weights, or a factory that takes the number of features.
        sampler: `KHop` for SP, `RandomWalk` for SP++, your own, or None for the plain backbone.
        pooling: a `SubgraphPool` mode, or a module with `forward(matrix, embeddings)`.
        dropout: after each layer of a built-in backbone.

    docs/api.md has the keywords that all estimators share.
    """

    kind: ClassVar[str] = "classifier"

    backbone: BackboneLike = Settings.backbone
    sampler: Sampler | None = RandomWalk()  # noqa: RUF009
    pooling: str | nn.Module = Settings.pooling
    _: KW_ONLY
    dropout: float = Settings.dropout

    def __post_init__(self) -> None:
        super().__post_init__()
        self._create_architecture()  # validates the parameters
        is_custom = isinstance(self.pooling, nn.Module) and type(self.pooling) is not SubgraphPool
        if self.batching and is_custom:
            name = type(self.pooling).__name__
            raise InputError(f"batch_size cannot apply to your own pooling, {name}")

    @property
    def network_(self) -> Network:
        """The trained module, with its `backbone`, `pool` and `head`."""
        return get_network(self.ensemble)

    def fit(
        self,
        sources: Graphs,
        *,
        epochs: int = Settings.epochs,
        validation: Graphs | None = None,
        target: GraphLike | None = None,
        lr: float = Settings.lr,
        weight_decay: float = Settings.weight_decay,
        patience: int | None = None,
    ) -> Self:
        """Train from scratch on one graph or several, with the loss averaged over them.

        Args:
            validation: graphs that choose the epoch, which may be the sources. Without any, the
                last epoch is kept.
            target: is validated against the model before training. Its labels are not read.
        """
        config = TrainingConfig(epochs, lr, weight_decay, patience)
        with self.activate():
            splits = self._create_splits(sources)
            targets = [] if target is None else [self._split_target(*to_ordered_graphs([target]))]
            training = splits + [split for split in targets if len(split.train)]
            graphs = [] if validation is None else to_ordered_graphs(validation)
            held_out = [Split.create_validation_only(data, self.seed, training) for data in graphs]
        context = FitContext(splits, targets[0] if targets else None, held_out, config)
        self._ensemble = self.fit_ensemble(context)
        return self

    def pretrain(self, sources: Graphs, target: GraphLike | None = None, **options: Any) -> Self:
        """The same as `fit`, under the name that the first stage has in every estimator."""
        return self.fit(sources, target=target, **options)

    def finetune(
        self,
        target: GraphLike,
        mode: str = "last_layer",
        *,
        epochs: int = Settings.finetune_epochs,
        lr: float = Settings.finetune_lr,
        weight_decay: float = Settings.finetune_weight_decay,
        patience: int | None = Settings.patience,
    ) -> Self:
        """Train the head, or with "full" all weights, on the target's labels.

        The epoch with the best validation score is kept. The starting weights compete too.
        """
        check_choice("mode", mode, FINETUNE_MODES)
        config = TrainingConfig(epochs, lr, weight_decay, patience)
        context = FitContext((), self._create_splits([target])[0], (), config, mode)
        self._ensemble = finetune_ensemble(self, self.ensemble, context)
        return self

    def create_controls(self, context: FitContext) -> Iterator[Estimator]:
        if len(context.get_target().train.labels.unique()) < 2:
            return
        scratch = context.use_target_as_source()
        parameters = {f.name: getattr(self, f.name) for f in fields(SubgraphClassifier)}
        control = _ControlClassifier(**parameters, network_factory=self.build_network)
        yield control.fit_clone(scratch)
        yield replace(control, seed=(self.seed + 1) % MAX_SEED).fit_clone(scratch)
        if context.mode == "last_layer":
            # With few labels, a frozen random backbone can beat a trained one.
            untrained = control.fit_ensemble(replace(scratch, config=TrainingConfig(0, 0)))
            ensemble, _ = control.finetune_members(untrained, context, untrained.schema)
            yield control.clone_with_ensemble(ensemble)

    def fit_members(self, context: FitContext, schema: Schema) -> Ensemble:
        prepare = cache(lambda data: self.prepare_graph(schema, data, context.store))
        # Preparing the target validates it, even if the method does not read it.
        target = prepare(context.target.data) if context.target else None
        training = [(prepare(s.data), _get_training_labels(schema, s)) for s in context.sources]
        validation = [
            (prepare(s.data), _get_validation_labels(schema, s)) for s in context.validation
        ]
        architecture, class_count = self._create_architecture(), len(schema.classes)
        network = Network.from_graph(architecture, training[0][0], class_count, self.build_network)
        task = self._create_task(schema, training, validation)
        target = target if self.reads_target else None
        history = self._train_network(network, task, target, context.config)
        return Ensemble(schema, (NetworkMember(network),), summary=FitSummary({"fit": history}))

    def finetune_members(
        self, ensemble: Ensemble, context: FitContext, schema: Schema
    ) -> tuple[Ensemble, HeldOutPredictions | None]:
        if context.mode == "none" or context.target is None:
            return ensemble, None
        training = _get_training_labels(schema, context.target)
        target = schema.remap_split(context.target)
        if len(target.non_test_labels.labels.unique()) < 2:
            # Training on them would teach the model to predict that class for every node.
            message = "has labels of one class only, so the model was not fine-tuned"
            warnings.warn(f"{target.data.name} {message}", stacklevel=1)
            return ensemble, None
        graph, nodes = self.prepare_inputs(target.data, context.store, ensemble), target.validation
        network = get_network(ensemble).create_copy().to(graph.device)
        network.add_classes(len(schema.classes))
        task = self._create_task(schema, [(graph, training)], [(graph, nodes)])
        pooled = None if context.mode == "full" else task.pool_embeddings(network)
        history = self.create_trainer().train(network, task, context.config, pooled)
        with torch.no_grad():
            if pooled:
                logits = network.apply_head(pooled[graph, nodes.ids])
            else:
                logits = network.run_inference(graph, nodes.ids)
        outputs = logits.cpu().log_softmax(1, dtype=torch.float64)
        summary = FitSummary(ensemble.summary.histories | {"finetune": history})
        held_out = HeldOutPredictions(schema.classes, nodes.ids, nodes.labels, outputs)
        return Ensemble(schema, (NetworkMember(network),), summary=summary), held_out

    def _split_target(self, target: GraphData) -> Split:
        """Return what `fit` may read of its target, which here is no label."""
        return Split(target)

    def _train_network(
        self,
        network: Network,
        task: SupervisedTask,
        target: PreparedGraph | None,
        config: TrainingConfig,
    ) -> History:
        """Pre-train `network` in place. Baselines override this."""
        return self.create_trainer().train(network, task, config)

    def _create_architecture(self) -> Architecture:
        components = self.backbone, self.sampler, self.pooling
        return Architecture(*components, self.hidden, self.layers, self.dropout, self.seed)

    def _create_task(
        self, schema: Schema, training: Sequence[GraphLabels], validation: Sequence[GraphLabels]
    ) -> SupervisedTask:
        labels = torch.cat([nodes.labels for _, nodes in training])
        weights = compute_class_weights(self.class_weight, schema.classes, labels)
        weights = weights if weights is None else weights.to(training[0][0].device)
        return SupervisedTask(
            training, validation, schema.compute_score, weights, schema.metric.reduce_logits
        )


@dataclass(eq=False, kw_only=True)
class _ControlClassifier(SubgraphClassifier):
    """Plain supervised training of the network type of another estimator, such as a baseline."""

    network_factory: Callable[[Architecture, int], Network]

    def build_network(self, architecture: Architecture, in_features: int) -> Network:
        return self.network_factory(architecture, in_features)


def get_network(ensemble: Ensemble) -> Network:
    """Return the network of a `SubgraphClassifier`'s ensemble."""
    return cast(NetworkMember, ensemble.members[0]).network


def _get_training_labels(schema: Schema, split: Split) -> LabeledNodes:
    if not len(split.train):
        raise InputError(f"{split.data.name} has no labels to train on")
    return schema.remap_split(split).train


def _get_validation_labels(schema: Schema, split: Split) -> LabeledNodes:
    validate_class_overlap(schema.classes, split.data)
    nodes = schema.remap_split(split).validation
    # No epoch can predict a class that the sources lack.
    nodes = nodes[nodes.labels < len(schema.classes)]
    if not len(nodes):
        raise InputError(f"{split.data.name} has no validation labels to choose the epoch with")
    return nodes
