"""A graph in the form that models compute on, and the store that caches that form for a job."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import cast

import dgl
import torch
from torch import Tensor, nn

from ..cache import Cache
from ..data.container import AUDIT_KEY, EARLIER_LABEL_KEY, MASK_KEYS, GraphData
from ..data.fingerprint import compute_graph_digest
from ..devices import move_graph
from ..errors import InputError
from ..nn.constants import Constants, Features, constant
from ..nn.custom_backbones import call_backbone
from ..nn.messages import MessageGraph
from ..ops import Pattern
from ..sampling import KHop, RandomWalk, Sampler
from ..seeding import seed_generators
from ..sparse.matrix import PoolingMatrix
from .space import FeatureSpace


@dataclass(frozen=True)
class Batching:
    """Mini-batch settings. A limit of None keeps everything, and `max_steps` bounds an epoch."""

    batch_size: int
    fanout: int | None
    max_pooled: int | None
    max_steps: int | None = None


class GraphStore:
    """Caches what is derived from each graph. It lasts for a call or a job, so is never stale."""

    def __init__(self, keeps_sources: bool = True) -> None:
        self.keeps_sources = keeps_sources
        self._caches: dict[GraphData, dict[Hashable, Cache]] = {}
        self._originals: dict[GraphData, GraphData] = {}

    def get_cache(self, data: GraphData, *key: Hashable) -> Cache:
        """Return the cache for `data` and `key`. It is released with the original of `data`."""
        caches = self._caches.setdefault(self._originals.get(data, data), {})
        return caches.setdefault((data, *key), Cache())

    def get_transformed(
        self, data: GraphData, owner: object, transform: Callable[[GraphData], GraphData]
    ) -> GraphData:
        """Return `transform` of the original of `data`, computed once per identity of `owner`."""
        original = self._originals.get(data, data)
        # The entry references `owner`, so that its id is not reused.
        _, result = self.get_cache(original).get_or_compute(
            id(owner), lambda: (owner, transform(original))
        )
        self._originals[result] = original
        return result

    def release_sources(self, target: GraphData) -> None:
        """Free the caches of all graphs but `target`, unless `keeps_sources`."""
        if not self.keeps_sources:
            self._caches = {target: self._caches.get(target, {})}
            self._originals = {k: data for k, data in self._originals.items() if data is target}


@dataclass(eq=False, repr=False)
class PreparedGraph(Cache):
    """The structure and features of a graph, without its labels.

    Attributes:
        job_cache: for values that later stages of the job can reuse. Values that depend on one
            stage's labels are cached on this object instead.
        fixed_features: used instead of the graph's encoded features, if set.
    """

    data: GraphData
    space: FeatureSpace
    messages: MessageGraph
    device: torch.device
    batching: Batching | None = None
    job_cache: Cache = field(default_factory=Cache)
    fixed_features: Features | None = None

    @staticmethod
    def from_data(
        data: GraphData,
        space: FeatureSpace,
        directed: bool,
        device: torch.device,
        batching: Batching | None = None,
        store: GraphStore | None = None,
        edge_weight: str | None = None,
    ) -> PreparedGraph:
        """Return the prepared graph. Raise if its features do not fit `space`."""
        job_cache = (store or GraphStore()).get_cache(data, directed, edge_weight)
        messages = job_cache.get_or_compute(
            "messages",
            lambda: MessageGraph(data.graph, directed, edge_weight=edge_weight).normalize_weights(),
        )
        graph = PreparedGraph(data, space, messages, device, batching, job_cache)
        graph.get_features()
        return graph

    @cached_property
    def node_count(self) -> int:
        return self.data.graph.num_nodes()

    @property
    def digest(self) -> str:
        return self.job_cache.get_or_compute("digest", lambda: compute_graph_digest(self.data))

    def get_features(self, space: FeatureSpace | None = None) -> Constants:
        """Return the features, encoded in a member's `space` or else in the model's."""
        if self.fixed_features is not None:
            # Only backbones receive these, and they accept every form of `Features`.
            return cast(Constants, self.fixed_features)
        space = space or self.space

        def copy_job_features() -> Constants:
            encode = partial(space.create_constants, self.data, self.messages, self.device)
            key = repr(space.to_json()), self.device
            return self.job_cache.get_or_compute(key, encode).copy_without_cache()

        return self.get_or_compute(space, copy_job_features)

    def get_matrix(self, sampler: Sampler | None, seed: int) -> PoolingMatrix:
        """Return the sampler's pooling matrix, or the identity for None."""
        if sampler is None:
            return self.get_or_compute(
                "identity", lambda: PoolingMatrix(Pattern.create_identity(self.node_count))
            )
        if isinstance(sampler, KHop | RandomWalk) and sampler.seed is None:
            sampler = replace(sampler, seed=seed)
        if isinstance(sampler, KHop | RandomWalk) and type(sampler) in (KHop, RandomWalk):
            key: tuple = sampler, self.device
            return self.job_cache.get_or_compute(
                key, lambda: self.messages.sample_matrix(sampler, self.data.graph).to(self.device)
            )
        # A custom sampler need not be hashable. The entry references it, so its id is not reused.
        key = id(sampler), seed, repr(self.space.to_json()), self.device
        return self.job_cache.get_or_compute(
            key, lambda: (sampler, self._run_custom_sampler(sampler, seed))
        )[1]

    def get_custom_backbone_inputs(
        self, space: FeatureSpace | None = None
    ) -> tuple[dgl.DGLGraph, Tensor]:
        """Return private copies of the graph and the features, on the device."""
        graph = self.get_or_compute(
            "on device", lambda: move_graph(self._dgl_graph, self.device)
        ).local_var()
        x = self.get_or_compute(
            ("private", space), lambda: constant(self.get_features(space).dense.clone())
        )
        if x.device == graph.device:
            graph.ndata["feat"] = x
        return graph, x

    def run_user_backbone(self, backbone: nn.Module, space: FeatureSpace | None) -> Tensor:
        """Return the output of a custom backbone on this graph."""
        weights = None
        if (values := self.messages.edge_weights) is not None:
            weights = self.get_or_compute(
                "weights", lambda: torch.from_numpy(values).float().to(self.device)
            )
        return call_backbone(backbone, *self.get_custom_backbone_inputs(space), weights)

    def _run_custom_sampler(self, sampler: Sampler, seed: int) -> PoolingMatrix:
        graph, node_count = self._dgl_graph.local_var(), self.node_count
        graph.ndata["feat"] = self.get_features().values.to("cpu", copy=True)
        with seed_generators(seed, self.device):
            matrix = sampler(graph)
        if not isinstance(matrix, PoolingMatrix) or matrix.shape != (node_count, node_count):
            raise InputError(
                f"a sampler must return a {node_count} x {node_count} PoolingMatrix here, "
                f"not {matrix if isinstance(matrix, PoolingMatrix) else type(matrix).__name__}"
            )
        return matrix.to(self.device)

    @cached_property
    def _dgl_graph(self) -> dgl.DGLGraph:
        """A copy for users' code, which may write to its tensors and must not see labels."""
        original = self.data.graph
        graph = self.messages.attach_edata(original).to_dgl(original.idtype)
        for name in original.ndata.keys() - {
            "label",
            "feat",
            EARLIER_LABEL_KEY,
            AUDIT_KEY,
            *MASK_KEYS,
        }:
            graph.ndata[name] = original.ndata[name].detach().to("cpu", copy=True)
        return graph
