"""The one training loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ..devices import is_asynchronous
from ..errors import InputError
from ..ops import AdamW
from ..seeding import get_generators
from .checkpoints import Checkpoint, Snapshot
from .config import MIN_PLATEAU_STEPS, TrainingConfig
from .epoch_queue import EpochQueue, EpochResult
from .process_group import SINGLE_PROCESS, ProcessGroup
from .validation import Validation


class Loss(Protocol):
    def backward(self) -> Any: ...

    def detach(self) -> Tensor: ...


class Objective(Protocol):
    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def group(self) -> ProcessGroup: ...

    @property
    def validation(self) -> Validation | None: ...

    def iterate_losses(self, epoch: int) -> Iterable[Loss]:
        """Yield a loss for each step. The weights are updated before the next one is requested."""


@dataclass(frozen=True)
class FullBatchObjective:
    """An objective with one step per epoch, in one process."""

    compute_loss: Callable[[int], Loss]
    validation: Validation | None
    group: ProcessGroup = SINGLE_PROCESS
    steps_per_epoch: int = 1

    def iterate_losses(self, epoch: int) -> Iterable[Loss]:
        return [self.compute_loss(epoch)]


@dataclass
class History:
    """Each epoch's loss, the validation score before training and after each epoch, and the epoch
    whose weights were kept."""

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    kept_epoch: int = 0


def train(
    module: nn.Module,
    objective: Objective,
    config: TrainingConfig,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Minimize with AdamW. Keep the best-scoring epoch, the later on a tie, or else the last.

    On an accelerator, results are queued and read together, at the latest in the first epoch in
    which training could stop. So the host rarely waits, and no extra epoch runs.
    """
    config = config.convert_to_epochs(objective.steps_per_epoch)
    run, queue = _TrainingRun(module, objective, config), EpochQueue()
    if checkpoint and (snapshot := objective.group.broadcast_object(checkpoint.read())):
        run.restore_snapshot(*snapshot)
    device = run.state[0].device
    is_queued = is_asynchronous(device) and objective.steps_per_epoch * objective.group.size == 1
    while not run.status.is_done:
        epoch = run.status.next_epoch
        result = run.run_epoch() if epoch else run.validate_weights(None)
        run.status.next_epoch += 1
        if progress:
            progress(epoch, config.epochs)
        if not (is_queued and epoch):
            run.record_result(result)
        else:
            queue.append_result(result)
            if not (queue.is_full or run.can_stop_after(epoch)):
                continue
            for queued_result in queue.pop_results():
                run.record_result(queued_result)
        if checkpoint and (run.status.is_done or checkpoint.is_due):
            checkpoint.write(*run.create_snapshot())
    return run.finish_training()


@dataclass
class _Status:
    next_epoch: int = 0
    is_done: bool = False
    best_score: float = -math.inf
    # The score that counts as an improvement, and the epoch of the last improvement.
    threshold: float = -math.inf
    improved_epoch: int = 0


class _TrainingRun:
    """All the state of one training."""

    def __init__(self, module: nn.Module, objective: Objective, config: TrainingConfig) -> None:
        self.module, self.objective, self.config = module, objective, config
        # A linear layer ignores the training mode, so a head alone never needs it set.
        self.modal_modules = [layer for layer in module.modules() if type(layer) is not nn.Linear]
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.optimizer = AdamW(self.parameters, config.lr, config.weight_decay, config.penalty)
        self.state = [tensor.detach() for tensor in (*self.parameters, *module.buffers())]
        self.best_state: list[Tensor] = []
        self.history, self.status = History(), _Status()
        objective.group.broadcast_tensors(self.state)

    def run_epoch(self) -> EpochResult:
        self._set_mode(training=True)
        group, losses = self.objective.group, []
        with torch.enable_grad():
            for loss in self.objective.iterate_losses(self.status.next_epoch - 1):
                loss.backward()
                losses.append(group.all_reduce_gradients(loss.detach(), self.parameters))
                self.optimizer.step()
        group.broadcast_tensors(self.state[len(self.parameters) :])
        return self.validate_weights(losses[0] if len(losses) == 1 else torch.stack(losses).mean())

    def validate_weights(self, loss: Tensor | None) -> EpochResult:
        if self.objective.validation is None:
            return EpochResult(loss, (), ())
        self._set_mode(training=False)
        with torch.no_grad():
            return EpochResult(loss, self.objective.validation.compute_outputs(), self.state)

    def can_stop_after(self, epoch: int) -> bool:
        """Return whether `epoch` is the last, or exhausts the patience by the recorded scores."""
        patience = self.config.patience if self.objective.validation else None
        is_patience_exceeded = (
            patience is not None and epoch - self.status.improved_epoch >= patience
        )
        return is_patience_exceeded or epoch == self.config.epochs

    def record_result(self, result: EpochResult) -> None:
        """Append the next epoch to the history, and decide whether training is done."""
        history, status, config = self.history, self.status, self.config
        if result.loss is not None:
            history.losses.append(result.loss.item())
        epoch = len(history.losses)
        if (validation := self.objective.validation) is None:
            history.kept_epoch = epoch
        else:
            score = float(validation.compute_score([output.cpu() for output in result.outputs]))
            history.scores.append(score := self.objective.group.broadcast_object(score))
            if score >= status.best_score:
                status.best_score, history.kept_epoch = score, epoch
                self._copy_best_state(result)
            if score >= status.threshold:
                status.threshold, status.improved_epoch = score + config.min_delta, epoch
        is_early = 0 < epoch * self.objective.steps_per_epoch < MIN_PLATEAU_STEPS
        is_on_plateau = is_early and history.losses[-1] > config.plateau_loss
        status.is_done = epoch == config.epochs or (
            self.can_stop_after(epoch) and not is_on_plateau
        )

    def finish_training(self) -> History:
        for tensor, best in zip(self.state, self.best_state, strict=False):
            tensor.copy_(best)
        self.module.eval()
        if not all(parameter.isfinite().all() for parameter in self.parameters):
            raise InputError("training diverged: lower the learning rate, or scale the features")
        return self.history

    def create_snapshot(self) -> Snapshot:
        metadata = {"status": asdict(self.status), "history": asdict(self.history)}
        generators = [generator.get_state() for generator in get_generators(self.state[0].device)]
        return metadata, [*self.state, *self.optimizer.state, *generators, *self.best_state]

    def restore_snapshot(self, metadata: dict[str, Any], tensors: list[Tensor]) -> None:
        self.status, self.history = _Status(**metadata["status"]), History(**metadata["history"])
        remaining, device = iter(tensors), self.state[0].device
        for tensor in (*self.state, *self.optimizer.state):
            tensor.copy_(next(remaining))
        for generator in get_generators(device):
            generator.set_state(next(remaining))
        self.best_state = [tensor.to(device) for tensor in remaining]

    def _copy_best_state(self, result: EpochResult) -> None:
        if self.best_state:
            torch._foreach_copy_(self.best_state, list(result.state))
        else:
            self.best_state = [tensor.clone() for tensor in result.state]

    def _set_mode(self, training: bool) -> None:
        # Setting the mode takes a tenth of a small network's epoch, and reading it far less.
        if any(module.training != training for module in self.modal_modules):
            self.module.train(training)
