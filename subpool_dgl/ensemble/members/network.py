"""A graph neural network as a member, with SP or SP++."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import cross_entropy

from ...features.labels import LabeledNodes
from ...features.prepared import PreparedGraph
from ...settings import Steps
from ...training.config import TrainingConfig
from ...training.network import Network
from ...training.objectives import SupervisedTask
from ..candidates import FINE_TUNED, SOURCE_ONLY
from ..stage import FittedCandidate
from ..training_data import LabeledSamples, compute_log_prior, scatter_logits
from .base import Member
from .factory import MemberContext, MemberFactory, Role
from .ridge import SELF_RIDGE

# Unless the user chose a backbone, a network needs this many labels, and at most this many edges.
MIN_NETWORK_LABELS, MAX_NETWORK_ENTRIES = 200, 500_000
SCRATCH_LEARNING_RATE, FINETUNING_LEARNING_RATE = 1e-2, 3e-3
NETWORK_DROPOUT, L2_PENALTY = 0.5, 5e-4
# Training stops after this many steps in which the validation loss fell by less than that.
EARLY_STOPPING_STEPS, MIN_LOSS_DECREASE = Steps(15), 5e-4
# It does not stop while the training loss is above this fraction of the class prior's entropy.
PLATEAU_LOSS_FRACTION = 0.93
# A network often ranks better while it grows overconfident, so it is validated after temperature
# scaling with the best of these factors.
LOGIT_SCALES = (0.25, 0.5, 0.7, 1.0, 1.4)


@dataclass(frozen=True, eq=False)
class NetworkMember(Member):
    kind: ClassVar[str] = "network"

    network: Network

    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        return self.network.run_inference(graph, ids)

    def compute_embeddings(self, graph: PreparedGraph) -> Tensor:
        return self.network.run_inference(graph, classify=False)


@dataclass(frozen=True)
class NetworkFactory:
    """Trains a network from scratch. With SP++, its head also reads the node's own embedding."""

    name: str
    design: str
    uses_walks: bool
    role: Role = Role.NETWORK

    def is_applicable(self, context: MemberContext) -> bool:
        return should_train_networks(context)

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        options, data = context.networks, context.data
        architecture = replace(
            options.architecture,
            sampler=options.architecture.sampler if self.uses_walks else options.khop,
            dropout=NETWORK_DROPOUT,
            joined=self.uses_walks,
            own_features=context.projector.space,
        )
        network = Network.from_graph(architecture, data.training.graphs[0], data.class_count)
        member = NetworkMember(network, design=self.design, origin=context.origin)
        return [_train_member(context, member, is_pretrained=False)]


SP_NETWORK: MemberFactory = NetworkFactory("network_sp", "network with SP", uses_walks=False)
SP_PLUS_PLUS_NETWORK: MemberFactory = NetworkFactory(
    "network_sp++", "network with SP++", uses_walks=True
)


def should_train_networks(context: MemberContext) -> bool:
    """Return whether a network was requested, or on a target is likely to repay its cost."""
    training, is_requested = context.data.training, context.networks.is_requested
    if is_requested or context.origin == SOURCE_ONLY:
        return is_requested and (context.origin == SOURCE_ONLY or len(training) > 2)
    # On columns, trees get nearly as much in a fraction of the time.
    if context.projector.has_columns or len(training) < MIN_NETWORK_LABELS:
        return False
    best = min(context.learners, key=lambda candidate: candidate.result.loss)
    is_small = len(training.graphs[0].messages.pattern.indices) <= MAX_NETWORK_ENTRIES
    return is_small and best.factory_name != SELF_RIDGE.name


def finetune_network(context: MemberContext, member: NetworkMember) -> list[FittedCandidate]:
    """Return a copy of `member` that is trained further on the stage's labels."""
    network = member.network.create_copy().to(context.networks.trainer.device)
    network.add_classes(context.data.class_count)
    member = replace(member, network=network, origin=FINE_TUNED)
    return [_train_member(context, member, is_pretrained=True)]


def _train_member(
    context: MemberContext, member: NetworkMember, is_pretrained: bool
) -> FittedCandidate:
    """Train the network in place, then rescale its head and remove the log prior from it."""
    stage, trainer, head = context.stage, context.networks.trainer, member.network.head
    data, validation_mask = stage.data.ensure_validation()
    # Unlike the other members, a network trains on all labels, without subsampling.
    pairs = zip(stage.splits, data.validation.parts[-len(stage.splits) :], strict=True)
    training = LabeledSamples.from_parts([(g, s.fit_labels - held) for (g, s), (_, held) in pairs])
    labels, weights = training.labels, stage.class_weights
    label_weights = None if weights is None else weights[labels] / weights[labels].mean()
    log_prior = compute_log_prior(labels, data.class_count, label_weights)
    if is_pretrained:
        head.bias.data += log_prior.to(trainer.device)

    def find_best_scale(logits: Tensor, labels: Tensor) -> tuple[float, float]:
        """Return the lowest loss over `LOGIT_SCALES`, and its scale."""
        losses = (cross_entropy(log_prior.lerp(logits, s), labels, weights) for s in LOGIT_SCALES)
        return min(zip(map(float, losses), LOGIT_SCALES, strict=True))

    task = SupervisedTask(
        training.non_empty_parts,
        data.validation.non_empty_parts,
        lambda logits, labels: -find_best_scale(logits.cpu(), labels.cpu())[0],
        weights if weights is None else weights.to(trainer.device),
    )
    config = TrainingConfig(
        context.networks.epochs,
        FINETUNING_LEARNING_RATE if is_pretrained else SCRATCH_LEARNING_RATE,
        0,
        EARLY_STOPPING_STEPS,
        L2_PENALTY,
        MIN_LOSS_DECREASE,
        -PLATEAU_LOSS_FRACTION * (log_prior.exp() @ log_prior).item(),
    )
    history = trainer.train(member.network, task, config)
    logits = data.validation.gather_rows(member.compute_unlabeled_logits)
    logits = stage.group.broadcast_object(logits)
    scale = find_best_scale(logits, data.validation.labels)[1]
    head.weight.data *= scale
    head.bias.data.sub_(log_prior.to(trainer.device)).mul_(scale)
    logits = scatter_logits(validation_mask, scale * (logits - log_prior))
    return stage.evaluate_member(member, logits, history)
