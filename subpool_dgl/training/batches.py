"""Cross-entropy on mini-batches, of which each process takes a shard."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..data.fingerprint import compute_digest
from ..devices import is_asynchronous, prefetch_items
from ..features.labels import LabeledNodes
from ..features.prepared import Batching, PreparedGraph
from ..ops import upload_array
from ..seeding import seed_generators
from .block_encoder import BlockInputs
from .blocks import SubgraphSampler
from .network import Network, PoolingRows
from .process_group import ProcessGroup
from .validation import Validation


class _BatchRequest(NamedTuple):
    """Indices into a graph's labels, for all processes together, and this process's seed."""

    indices: Tensor
    seed: int


class _Batch(NamedTuple):
    """This process's shard of a batch, on the device."""

    inputs: BlockInputs
    rows: PoolingRows
    labels: Tensor
    total_weight: Tensor | int  # of all processes' labels
    seed: int
    generator_state: Tensor  # after sampling


class MiniBatchObjective:
    """A step takes a batch from every graph, and an epoch ends with the labels of the largest."""

    def __init__(
        self,
        network: Network,
        training: Sequence[tuple[PreparedGraph, LabeledNodes]],
        class_weights: Tensor | None,
        validation: Validation | None,
        batching: Batching,
        group: ProcessGroup,
    ) -> None:
        self.group, self.validation, self.device = group, validation, training[0][0].device
        tensors = (tensor for _, nodes in training for tensor in (nodes.ids, nodes.labels))
        group.require_same(compute_digest(repr((batching, network.architecture.seed)), *tensors))
        self.loaders = [
            _BatchLoader(network, graph, nodes, class_weights, batching, group)
            for graph, nodes in training
        ]
        step_count = max(-(-len(nodes) // batching.batch_size) for _, nodes in training)
        self.steps_per_epoch = min(step_count, batching.max_steps or step_count)

    def iterate_losses(self, epoch: int) -> Iterator[Tensor]:
        streams = (loader.iterate_requests() for loader in self.loaders)
        requests = islice(zip(*streams, strict=True), self.steps_per_epoch)
        # On the CPU, sampling in a second thread would only take cores from the training.
        if is_asynchronous(self.device):
            steps = prefetch_items(self._load_step, requests, self.device)
        else:
            steps = map(self._load_step, requests)
        for batches in steps:
            pairs = zip(self.loaders, batches, strict=True)
            yield torch.stack([loader.compute_loss(batch) for loader, batch in pairs]).mean()

    def _load_step(self, requests: Sequence[_BatchRequest]) -> list[_Batch]:
        pairs = zip(self.loaders, requests, strict=True)
        return [loader.load_batch(request) for loader, request in pairs]


class _BatchLoader:
    """The batches of one graph. `load_batch` uses no global state, so any thread may call it."""

    def __init__(
        self,
        network: Network,
        graph: PreparedGraph,
        nodes: LabeledNodes,
        class_weights: Tensor | None,
        batching: Batching,
        group: ProcessGroup,
    ) -> None:
        self.network, self.nodes, self.class_weights = network, nodes, class_weights
        self.device, self.batch_size, self.group = graph.device, batching.batch_size, group
        self.encoder = network.create_block_encoder(graph)
        fanouts, matrix = (
            [batching.fanout] * self.encoder.hop_count,
            network.select_rows(graph).matrix,
        )
        self.sampler = SubgraphSampler(graph.messages, matrix, fanouts, batching.max_pooled)

    def iterate_requests(self) -> Iterator[_BatchRequest]:
        """Yield shuffled batches without end. All processes draw from equal generators."""
        while True:
            for indices in torch.randperm(len(self.nodes)).split(self.batch_size):
                yield _BatchRequest(indices, int(torch.randint(2**62, ())) + self.group.rank)

    def load_batch(self, request: _BatchRequest) -> _Batch:
        shard = request.indices[self.group.rank :: self.group.size]
        generator = torch.Generator().manual_seed(request.seed)
        blocks, matrix = self.sampler.sample_blocks(self.nodes.ids[shard], generator)
        inputs = self.encoder.load_inputs(blocks)
        if is_asynchronous(self.device):
            self.encoder.prepare_products(inputs)
            self.network.prepare_pooling(matrix, self.device)
        total_weight: Tensor | int = len(request.indices)
        if self.class_weights is not None:
            all_labels = upload_array(self.nodes.labels[request.indices], self.device)
            total_weight = self.class_weights[all_labels].sum()
        labels = upload_array(self.nodes.labels[shard], self.device)
        return _Batch(
            inputs, PoolingRows(matrix), labels, total_weight, request.seed, generator.get_state()
        )

    def compute_loss(self, batch: _Batch) -> Tensor:
        """Return this process's term of the batch's mean loss."""
        with seed_generators(batch.seed, self.device):
            torch.set_rng_state(
                batch.generator_state
            )  # dropout must not repeat the sampler's draws
            logits = self.network.compute_logits(
                self.encoder.encode_inputs(batch.inputs), batch.rows
            )
        loss = cross_entropy(logits, batch.labels, self.class_weights, reduction="sum")
        return loss / batch.total_weight
