"""Backbone, pooling and linear head: the trainable part of every model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError, check_choice, check_count, check_number
from ..features.prepared import PreparedGraph
from ..features.space import FeatureSpace
from ..nn.acceleration import accelerate, has_hooks
from ..nn.backbones import BACKBONES, Backbone
from ..nn.messages import MAX_ACTIVE_FRACTION, MessageGraph
from ..nn.pooling import LINEAR_MODES, MODES, SubgraphPool
from ..nn.trace import Trace
from ..ops import matmul, prepare_spmm, upload_rows
from ..sampling import MAX_SEED, Sampler
from ..sparse.matrix import PoolingMatrix
from .block_encoder import BlockEncoder, split_into_chunks
from .blocks import SubgraphSampler
from .custom_modules import copy_custom_module, create_custom_backbone, deep_copy
from .execution_plan import TracedLogits

type BackboneLike = str | nn.Module | Callable[..., nn.Module]

MAX_HIDDEN = 65_536
MAX_LAYERS = 256
# From this many nodes on, it pays to find the receptive field of a few labels.
MIN_PRUNED_NODES = 2_000


@dataclass(frozen=True)
class Architecture:
    backbone: BackboneLike
    sampler: Sampler | None
    pooling: str | nn.Module
    hidden: int
    layers: int
    dropout: float
    seed: int
    joined: bool = False  # the head reads the node's own embedding beside the pooled one
    own_features: FeatureSpace | None = None  # in place of the model's

    def __post_init__(self) -> None:
        if not callable(self.backbone):
            check_choice("backbone", self.backbone, BACKBONES)
        if not isinstance(self.pooling, nn.Module):
            check_choice("pooling", self.pooling, MODES)
        if isinstance(self.sampler, type) or not (self.sampler is None or callable(self.sampler)):
            raise InputError(
                f"sampler must be None or an object such as RandomWalk(), not {self.sampler!r}"
            )
        check_count("hidden", self.hidden, 1, MAX_HIDDEN)
        check_count("layers", self.layers, 1, MAX_LAYERS)
        check_number("dropout", self.dropout, 0, 0.99)
        check_count("seed", self.seed, 0, MAX_SEED)


@dataclass(frozen=True)
class PoolingRows:
    """The nodes that a loss or a caller reads. Only these are pooled."""

    matrix: PoolingMatrix
    ids: Tensor | None = None  # set if `matrix` is whole, and the rows are selected afterwards
    blocks: list[MessageGraph] | None = None  # set if only the matrix's members are embedded


def is_observed(module: nn.Module) -> bool:
    """Return whether a hook or anomaly detection must see each of the module's passes."""
    if torch.is_anomaly_enabled() or nn.modules.module._has_any_global_hook():
        return True
    has_gradient_hooks = any(
        p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters()
    )
    return has_gradient_hooks or any(map(has_hooks, module.modules()))


class Network(nn.Module):
    head: nn.Linear
    pool: nn.Module

    def __init__(self, architecture: Architecture, in_features: int) -> None:
        """Build the backbone. The pool and the head follow, once its width is known."""
        super().__init__()
        self.architecture = architecture
        backbone, hidden = architecture.backbone, architecture.hidden
        if isinstance(backbone, str):
            self.backbone: nn.Module = BACKBONES[backbone](
                in_features, hidden, architecture.layers, architecture.dropout
            )
        else:
            self.backbone = accelerate(
                create_custom_backbone(backbone, in_features, hidden).float()
            )
        self.has_built_in_backbone = type(self.backbone) in BACKBONES.values()

    @staticmethod
    @torch.no_grad()
    def from_graph(
        architecture: Architecture,
        graph: PreparedGraph,
        class_count: int,
        factory: Callable[[Architecture, int], Network] | None = None,
    ) -> Network:
        """Return a whole network for the features of `graph`, on its device."""
        features = graph.get_features(architecture.own_features)
        in_features = (architecture.own_features or graph.space).width
        network = (factory or Network)(architecture, in_features).to(graph.device).eval()
        if network.has_built_in_backbone and features.sparse is not None:
            # The sparse product reads a row per feature, so these weights are stored transposed.
            for module in network.backbone.get_submodule("layers.0").modules():
                if isinstance(module, nn.Linear):
                    module.weight.data = module.weight.data.T.contiguous().T
        # Only running a user's module reveals its width.
        is_named = isinstance(architecture.backbone, str)
        network.add_pool(architecture.hidden if is_named else network._measure_width(graph))
        width = network.dim * (2 if architecture.joined else 1)
        if not network.to(graph.device).eval().has_built_in_pool:
            embeddings = network.encode_nodes(graph)
            width = network.pool_embeddings(embeddings, network.select_rows(graph)).shape[1]
        network.head = nn.Linear(width, class_count).to(graph.device)
        return network

    def create_copy(self) -> Network:
        # The architecture holds the user's own objects, which need not allow copying.
        return deep_copy(self, {id(self.architecture): self.architecture})

    def add_pool(self, dim: int) -> None:
        self.dim = dim
        pooling = "sum" if self.architecture.sampler is None else self.architecture.pooling
        self.pool = (
            SubgraphPool(pooling, dim)
            if isinstance(pooling, str)
            else copy_custom_module(pooling).float()
        )

    def add_classes(self, class_count: int) -> None:
        """Widen the head to `class_count`. A new class starts as the mean of the others."""
        added_count = class_count - self.head.out_features
        for name, parameter in list(self.head.named_parameters()) if added_count else ():
            added = parameter.mean(0, keepdim=True).expand(added_count, *parameter.shape[1:])
            setattr(self.head, name, nn.Parameter(torch.cat([parameter, added]).detach()))
        self.head.out_features = class_count

    @property
    def has_built_in_pool(self) -> bool:
        return type(self.pool) is SubgraphPool

    @property
    def can_encode_subsets(self) -> bool:
        """Whether some nodes can be embedded without the others."""
        return self.has_built_in_backbone

    @property
    def ignores_mode(self) -> bool:
        """Whether the embeddings are sure to be the same in training and evaluation."""
        return isinstance(self.architecture.backbone, str) and not self.architecture.dropout

    @property
    def is_static(self) -> bool:
        """Whether no user's code runs in either pass, so that every epoch makes the same calls."""
        is_built_in = (
            type(self) is Network and self.has_built_in_backbone and self.has_built_in_pool
        )
        return is_built_in and not is_observed(self)

    def select_rows(
        self, graph: PreparedGraph, ids: Tensor | None = None, prune: bool = True
    ) -> PoolingRows:
        """Return the pooling rows of `ids`, or of all nodes.

        Args:
            prune: allow rows that pool from the embeddings of just their members.
        """
        matrix = graph.get_matrix(self.architecture.sampler, self.architecture.seed)
        if ids is None:
            return PoolingRows(matrix)
        if not self.has_built_in_pool:
            return PoolingRows(matrix, ids.to(graph.device))
        # Networks that train on the same labels share these rows, and so their transposes.
        subset = graph.get_or_compute((matrix, ids), lambda: matrix.rows(ids))
        if not (prune and self.can_encode_subsets and graph.node_count >= MIN_PRUNED_NODES):
            return PoolingRows(subset)
        compact, members = subset.get_or_compute("compact", subset.compact_columns)
        if len(members) > MAX_ACTIVE_FRACTION * graph.node_count:
            return PoolingRows(subset)
        hops = cast(Backbone, self.backbone).hops
        blocks = compact.get_or_compute(hops, lambda: graph.messages.build_blocks(members, hops))
        return PoolingRows(compact, blocks=blocks)

    def encode_nodes(self, graph: PreparedGraph, rows: PoolingRows | None = None) -> Tensor:
        """Return the embeddings that `rows` pools, or else every node's."""
        blocks = rows.blocks if rows else None
        if graph.batching:
            encoder = self.create_block_encoder(graph)
            return encoder.encode_blocks(blocks) if blocks else encoder.encode_all_nodes()
        space = self.architecture.own_features
        if self.has_built_in_backbone:
            return self.backbone(blocks or graph.messages, graph.get_features(space))
        out = graph.run_user_backbone(self.backbone, space)
        if not isinstance(out, Tensor) or out.ndim < 2 or len(out) != graph.node_count:
            actual = tuple(out.shape) if isinstance(out, Tensor) else type(out).__name__
            raise InputError(
                f"a backbone must return a row for each of {graph.node_count} nodes, not {actual}"
            )
        return out.flatten(1)

    def create_block_encoder(self, graph: PreparedGraph) -> BlockEncoder:
        features = graph.get_features(self.architecture.own_features)
        return BlockEncoder(self.backbone, self.has_built_in_backbone, graph.messages, features)

    def prepare_pooling(self, matrix: PoolingMatrix, device: torch.device) -> None:
        """Build and upload the matrices of a linear pooling's two passes ahead of their use."""
        if self._pools_linearly:
            normalized = matrix.get_normalized(cast(str, self.pool.mode))
            prepare_spmm(normalized, device)
            prepare_spmm(normalized.transposed, device)

    @torch.no_grad()
    def run_inference(
        self, graph: PreparedGraph, ids: Tensor | None = None, classify: bool = True
    ) -> Tensor:
        """Return the logits, or else the pooled embeddings, of `ids` or all nodes, on the host."""
        self.to(graph.device).eval()
        compute_output = self.compute_logits if classify else self.pool_embeddings
        if graph.batching is None:
            rows = self.select_rows(graph, ids)
            return compute_output(self.encode_nodes(graph, rows), rows).cpu()
        embeddings, matrix, outputs = self.encode_nodes(graph), self.select_rows(graph).matrix, []
        node_ids = np.arange(graph.node_count) if ids is None else ids.numpy()
        for chunk in split_into_chunks(matrix.pattern, node_ids):
            subset, members = matrix.rows(chunk), embeddings
            if embeddings.device != graph.device or subset.nnz < graph.node_count:
                subset, member_ids = subset.compact_columns()
                members = upload_rows(embeddings, member_ids, graph.device)
            outputs.append(compute_output(members, PoolingRows(subset)).cpu())
        return torch.cat(outputs)

    def pool_embeddings(self, embeddings: Tensor, rows: PoolingRows) -> Tensor:
        pooled = self.pool(rows.matrix, embeddings)
        if self.architecture.joined:
            pooled = torch.cat([pooled, rows.matrix.select_centers(embeddings)], dim=1)
        return pooled if rows.ids is None else pooled[rows.ids]

    def apply_head(self, pooled: Tensor) -> Tensor:
        return matmul(pooled, self.head.weight.T, self.head.bias)

    def compute_logits(self, embeddings: Tensor, rows: PoolingRows) -> Tensor:
        if not (self._pools_linearly and self._has_narrow_head):
            return self.apply_head(self.pool_embeddings(embeddings, rows))
        # Linear pooling commutes with the head, so pool a column per class, not per hidden unit.
        weight = self.head.weight.T
        if not self.architecture.joined:
            return self.pool(rows.matrix, matmul(embeddings, weight)).add_(self.head.bias)
        products = matmul(embeddings, torch.cat(weight.chunk(2), dim=1))
        member_terms, center_terms = products.chunk(2, dim=1)
        logits = self.pool(rows.matrix, member_terms).add_(rows.matrix.select_centers(center_terms))
        return logits.add_(self.head.bias)

    def trace_logits(
        self, graph: PreparedGraph, ids: Tensor, training: bool
    ) -> TracedLogits | None:
        """Return the steps of `encode_nodes` and `compute_logits`, if they have no branch."""
        is_linear = self.is_static and self._pools_linearly and not self.architecture.joined
        if graph.batching or not (is_linear and self.backbone.is_traceable):
            return None
        rows, was_training = self.select_rows(graph, ids), self.backbone.training
        features = Trace(graph.get_features(self.architecture.own_features))
        trace = self.backbone.train(training)(rows.blocks or graph.messages, features)
        self.backbone.train(was_training)
        steps = self.head.weight.T, rows.matrix.get_normalized(cast(str, self.pool.mode))
        trace = trace.append_steps(*(steps if self._has_narrow_head else steps[::-1]))
        return TracedLogits(trace, self.head.bias)

    @property
    def _pools_linearly(self) -> bool:
        return self.has_built_in_pool and self.pool.mode in LINEAR_MODES

    @property
    def _has_narrow_head(self) -> bool:
        return self.head.out_features < self.dim

    def _measure_width(self, graph: PreparedGraph) -> int:
        if graph.batching is None:
            return Network.encode_nodes(self, graph).shape[1]
        encoder = self.create_block_encoder(graph)
        sampler = SubgraphSampler(graph.messages, graph.messages.matrix, [1] * encoder.hop_count, 1)
        # The draw must not change which weights the head starts from.
        blocks = sampler.sample_blocks(torch.tensor([0]), torch.Generator().manual_seed(0)).blocks
        return encoder.encode_blocks(blocks).shape[1]
