"""Reduces a graph's features to a bounded number of columns to aggregate, and TF-IDF rows."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import scipy.sparse
import torch
from torch import Tensor

from ..data.fingerprint import compute_digest
from ..memory import check_memory
from ..sampling import RandomWalk
from ..sparse.product import SparseMatrix
from .aggregates import NeighborAggregates, compute_log_degrees
from .labels import LabeledNodes
from .prepared import PreparedGraph
from .space import FeatureSpace
from .sparse import SparseConstants, get_sparse_rows, to_dense_tensor, to_sparse_matrix
from .statistics import (
    MAX_SAMPLE_NODES,
    compute_size_weight,
    estimate_label_shift_evidence,
    sample_node_ids,
)
from .text import compute_idf, compute_tf_idf

# More columns are projected on this many principal components. A wider sparse tensor is text.
MAX_COLUMNS = 256
# The principal components of the TF-IDF rows that are aggregated like columns.
TEXT_COMPONENT_COUNT = 16
# The mean of a class with fewer labels would reveal their rows, and is too noisy to use.
MIN_CLASS_LABELS = 5
CHUNK_ELEMENTS = 2**23


@dataclass(frozen=True, eq=False)
class FeatureProjector:
    """The input transform of all members but the networks. Only `class_means` uses labels.

    Attributes:
        space: used instead of the model's feature space, if set.
        text_offset: the features from this index on are token counts.
        scales: for each feature before that, a power of two, or 0 to drop a constant.
        unknown_rates: for each categorical column, the training rate of unknown categories.
        projection: shape (scaled_count, MAX_COLUMNS), if there are more scaled features than that.
        idf: each token's inverse document frequency in the training graphs.
        text_components: shape (token_count, TEXT_COMPONENT_COUNT).
        class_means: rows for the projected columns' mean, standard deviation, and class means.
    """

    space: FeatureSpace | None
    walks: RandomWalk
    text_offset: int
    scales: Tensor
    unknown_rates: Tensor | None = None
    projection: Tensor | None = None
    idf: Tensor | None = None
    text_components: Tensor | None = None
    class_means: Tensor | None = None

    @classmethod
    def fit(
        cls, graphs: Sequence[PreparedGraph], walks: RandomWalk, space: FeatureSpace | None = None
    ) -> FeatureProjector:
        """Return a projector for the features of `graphs`, without `class_means`."""
        active = space or graphs[0].space
        is_sparse = all(graph.get_features(space).sparse is not None for graph in graphs)
        text_offset = active.encoding.dense_width if active.encoding else active.width
        if is_sparse and active.kind == "tensor" and active.width > MAX_COLUMNS:
            text_offset = 0
        projector = cls(space, walks, text_offset, torch.zeros(text_offset))
        # The aggregates include the structural features anyway.
        if text_offset and active.kind != "structural":
            projector = projector._fit_columns(graphs, is_encoded=active.encoding is not None)
        if active.encoding and active.encoding.unknown_category_indices:
            projector = replace(projector, unknown_rates=projector._compute_unknown_rates(graphs))
        return projector._fit_text(graphs) if text_offset < active.width else projector

    def fit_class_means(
        self, parts: Sequence[tuple[PreparedGraph, LabeledNodes]]
    ) -> FeatureProjector:
        """Return a copy with `class_means`, or `self` if no class has enough labels."""
        samples = [self._get_feature_rows(g, sample_node_ids(g.node_count)) for g, _ in parts]
        sample = torch.cat(samples)
        rows = torch.cat([self._get_feature_rows(graph, nodes.ids) for graph, nodes in parts])
        labels = torch.cat([nodes.labels for _, nodes in parts]).unique(return_inverse=True)[1]
        counts = labels.bincount()[:, None]
        means = torch.zeros(len(counts), rows.shape[1]).index_add_(0, labels, rows) / counts
        means = means[counts[:, 0] >= MIN_CLASS_LABELS]
        mean = sample.mean(0, keepdim=True)
        std = (sample - mean).square().mean(0, keepdim=True).sqrt().clamp(min=1e-6)
        return replace(self, class_means=torch.cat([mean, std, means])) if len(means) else self

    @property
    def has_text(self) -> bool:
        return self.idf is not None

    @property
    def has_columns(self) -> bool:
        return bool(self.scales.any())

    @property
    def has_features(self) -> bool:
        return self.has_columns or self.has_text

    def get_or_compute[T](self, graph: PreparedGraph, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached for the job under `key`, this projector and the features."""
        features = graph.get_features(self.space)
        content = features.values if features.sparse is None else features.sparse
        return graph.job_cache.get_or_compute((self._digest, content, key), compute)

    def get_aggregates(self, graph: PreparedGraph) -> NeighborAggregates:
        def create_aggregates() -> NeighborAggregates:
            return NeighborAggregates(graph, self._project_features(graph), self.walks)

        return self.get_or_compute(graph, NeighborAggregates, create_aggregates)

    def compute_adaptation_weight(self, graph: PreparedGraph) -> float:
        """Return the weight in [0, 1] of `graph`'s feature statistics against the training graph's.

        It falls to 0 for small graphs, and when label shift explains the mean shift, because
        per-graph normalization would remove that signal.
        """
        size_weight = compute_size_weight(graph.node_count)
        if self.class_means is None or not graph.node_count:
            return size_weight
        (mean, std), class_means = self.class_means[:2], self.class_means[2:]

        def estimate_evidence() -> float:
            shift = self._get_feature_rows(graph, sample_node_ids(graph.node_count)).mean(0) - mean
            return estimate_label_shift_evidence(shift / std, (class_means - mean) / std)

        return size_weight * (1 - self.get_or_compute(graph, self.class_means, estimate_evidence))

    def compute_unseen_category_rate(self, graph: PreparedGraph) -> float:
        """Return the largest rise, in [0, 1], of any column's rate of unknown categories."""
        if self.unknown_rates is None:
            return 0.0
        rates = self.get_or_compute(graph, "unknown", lambda: self._compute_unknown_rates([graph]))
        rises = (rates - self.unknown_rates) / (1 - self.unknown_rates).clamp(min=0.1)
        return rises.max().clamp(min=0).item()

    def get_tf_idf_rows(self, graph: PreparedGraph) -> scipy.sparse.csr_array:
        """Return a TF-IDF row per node, with the graph's own IDF as far as its size allows."""

        def compute_rows() -> scipy.sparse.csr_array:
            assert self.idf is not None
            counts, weight = self._get_token_counts(graph), compute_size_weight(graph.node_count)
            return compute_tf_idf(counts, self.idf.lerp(compute_idf(counts), weight))

        return self.get_or_compute(graph, "tf-idf rows", compute_rows)

    def get_tf_idf_matrix(self, graph: PreparedGraph) -> SparseMatrix:
        rows = self.get_tf_idf_rows(graph)
        return self.get_or_compute(graph, "tf-idf", lambda: to_sparse_matrix(rows))

    @cached_property
    def _digest(self) -> str:
        """Equal projectors, such as those of a loaded ensemble's members, share cache entries."""
        tensors = (self.scales, self.projection, self.idf, self.text_components)
        return compute_digest(repr(self.walks), *(t for t in tensors if t is not None))

    def _project_features(self, graph: PreparedGraph) -> Tensor:
        """Return for each node its scaled or projected columns, log degrees and text components."""
        extras = [compute_log_degrees(graph)]
        if self.text_components is not None:
            extras.append(self.get_tf_idf_matrix(graph)(self.text_components))
        indices = self.scales.nonzero()[:, 0]
        width = len(indices) if self.projection is None else self.projection.shape[1]
        shape = graph.node_count, width + sum(extra.shape[1] for extra in extras)
        check_memory(8 * shape[0] * shape[1], "the summaries", "use fewer features")
        result = torch.empty(shape)
        result[:, width:] = torch.cat(extras, 1)
        for rows in self._split_rows(graph) if width else ():
            scaled = self._get_columns(graph, rows)[:, indices] * self.scales[indices]
            result[rows, :width] = scaled if self.projection is None else scaled @ self.projection
        return result

    def _get_feature_rows(self, graph: PreparedGraph, ids: Tensor) -> Tensor:
        """Return the projected rows without the degrees, which shift for other reasons."""
        aggregates = self.get_aggregates(graph)
        rows = aggregates.self_features[ids]
        end = rows.shape[1] - (0 if self.text_components is None else self.text_components.shape[1])
        return torch.cat([rows[:, : end - len(aggregates.neighbors)], rows[:, end:]], 1)

    def _split_rows(self, graph: PreparedGraph) -> list[slice]:
        step = max(1, CHUNK_ELEMENTS // self.text_offset)
        return [slice(start, start + step) for start in range(0, graph.node_count, step)]

    def _get_columns(self, graph: PreparedGraph, rows: slice) -> Tensor:
        features = graph.get_features(self.space)
        if isinstance(features, SparseConstants):
            return to_dense_tensor(features.rows[rows, : self.text_offset])
        return features.values[rows, : self.text_offset].cpu()

    def _sample_columns(self, graphs: Sequence[PreparedGraph]) -> Tensor:
        strides = (slice(None, None, g.node_count // MAX_SAMPLE_NODES + 1) for g in graphs)
        return torch.cat([*map(self._get_columns, graphs, strides)])

    def _compute_unknown_rates(self, graphs: Sequence[PreparedGraph]) -> Tensor:
        encoding = (self.space or graphs[0].space).encoding
        assert encoding is not None
        sample = self._sample_columns(graphs)
        return sample[:, encoding.unknown_category_indices].mean(0).nan_to_num()

    def _get_token_counts(self, graph: PreparedGraph) -> scipy.sparse.csr_array:
        rows = get_sparse_rows(graph.get_features(self.space))
        return rows[:, self.text_offset :] if self.text_offset else rows

    def _fit_columns(self, graphs: Sequence[PreparedGraph], is_encoded: bool) -> FeatureProjector:
        chunks = (self._get_columns(g, rows) for g in graphs for rows in self._split_rows(g))
        bounds = torch.cat([torch.stack([chunk.amin(0), chunk.amax(0)]) for chunk in chunks])
        low, high, sample = bounds.amin(0), bounds.amax(0), self._sample_columns(graphs)
        stds = sample.double().std(0, correction=0)
        stds = torch.where(stds > 0, stds, high - low)
        is_flag = (low == 0) & (high == 1) & ((sample == 0) | (sample == 1)).all(0)
        # Rounding gives similar graphs equal scales, so that they share cached aggregates.
        scales = torch.where(is_flag | is_encoded, 1, 2 ** -stds.log2().round().clamp(min=-100))
        scales = torch.where(low < high, scales, 0).float()
        if scales.count_nonzero() <= MAX_COLUMNS:
            return replace(self, scales=scales)
        sample = (sample * scales)[:, scales > 0]
        sample -= sample.mean(0)
        axes = _find_principal_axes(lambda x: sample.T @ (sample @ x), sample.shape[1], MAX_COLUMNS)
        return replace(self, scales=scales, projection=axes)

    def _fit_text(self, graphs: Sequence[PreparedGraph]) -> FeatureProjector:
        counts = scipy.sparse.csr_array(scipy.sparse.vstack([*map(self._get_token_counts, graphs)]))
        idf, ids = compute_idf(counts), sample_node_ids(counts.shape[0]).numpy()
        sample = to_sparse_matrix(compute_tf_idf(counts[ids], idf))

        def multiply_covariance(x: Tensor) -> Tensor:
            scores = sample(x)
            return sample.transposed(scores - scores.mean(0))

        components = _find_principal_axes(multiply_covariance, len(idf), TEXT_COMPONENT_COUNT)
        std = sample(components).var(0, correction=0).mean().sqrt().clamp(min=1e-3)
        return replace(self, idf=idf, text_components=components / std)


def _find_principal_axes(
    multiply_covariance: Callable[[Tensor], Tensor], width: int, count: int
) -> Tensor:
    """Return axes of shape (width, count), by subspace iteration from a fixed start."""
    axes = torch.randn(width, count, generator=torch.Generator().manual_seed(0))
    for _ in range(4):
        axes = torch.linalg.qr(multiply_covariance(axes)).Q.contiguous()
    return axes
