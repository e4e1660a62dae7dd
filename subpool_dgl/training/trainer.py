"""What a model's trainings run with: the device, the process group, checkpoints and progress."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..data.fingerprint import compute_digest
from ..devices import CPU
from ..files import PathLike
from ..seeding import get_generators
from .checkpoints import Checkpoint
from .code_digest import compute_code_digest
from .config import TrainingConfig
from .loop import History, train
from .network import Network
from .objectives import PooledEmbeddings, SupervisedTask
from .process_group import ProcessGroup


@dataclass(frozen=True)
class Trainer:
    """`settings` are the model's, as text. They are part of each checkpoint's key."""

    device: torch.device
    group: ProcessGroup
    progress: Callable[[int, int], None] | None
    checkpoint_directory: PathLike | None
    settings: str

    def train(
        self,
        network: Network,
        task: SupervisedTask,
        config: TrainingConfig,
        pooled: PooledEmbeddings | None = None,
    ) -> History:
        """Train `network` in place, or with `pooled` only its head."""
        checkpoint = None
        if self.checkpoint_directory is not None:
            key = self._compute_key(network, task, repr((config, pooled is None)))
            checkpoint = Checkpoint(self.checkpoint_directory, key, is_writer=not self.group.rank)
        if pooled is None:
            objective = task.create_network_objective(network, self.group)
            return train(network, objective, config, self.progress, checkpoint)
        objective = task.create_head_objective(network, pooled)
        return train(network.head, objective, config, self.progress, checkpoint)

    def _compute_key(self, network: Network, task: SupervisedTask, config: str) -> str:
        """Return a digest of all that determines the result. A sampler counts by its matrices."""
        is_trained = [parameter.requires_grad for parameter in network.parameters()]
        architecture = network.architecture
        code = compute_code_digest(architecture.backbone, architecture.pooling, is_trained)
        texts = [self.settings, self.device.type, config, code]
        tensors = [generator.get_state() for generator in get_generators(self.device)]
        tensors += network.state_dict().values()
        for role, items in (("train", task.training), ("validate", task.validation)):
            for graph, nodes in items:
                pattern = network.select_rows(graph).matrix.pattern
                texts += role, graph.digest
                tensors += (
                    nodes.ids,
                    nodes.labels,
                    pattern.get_indptr(CPU),
                    pattern.get_indices(CPU),
                )
        return compute_digest(repr(texts), *tensors)
