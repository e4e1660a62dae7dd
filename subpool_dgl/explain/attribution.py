"""The attribution interface of member types, and the nodes that it is computed for."""

import math
from dataclasses import dataclass
from functools import cached_property, singledispatch

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..cache import Cache
from ..data.graph_data import GraphData
from ..ensemble.members.base import Member
from ..ensemble.members.boosting import BoostedTrees
from ..features.encoding import CategoryColumn
from ..features.neighbors import Neighbors
from ..features.prepared import PreparedGraph
from ..features.space import FeatureSpace
from ..features.sparse import get_sparse_rows, to_dense_tensor
from ..features.statistics import sample_node_ids
from ..features.structural import MEASURE_WIDTH
from ..ops import Pattern
from ..sparse.product import SparseMatrix

# The two rows of an attribution: a node's own value, and its neighbors' values.
SELF, NEIGHBORS = 0, 1
DEGREE_SLOT = -1
# The random walks per node that estimate how a pooled value divides between it and its neighbors.
WALK_COUNT = 256
# The trees' reference row is the median of at most this many nodes.
REFERENCE_ROW_COUNT = 512

type Matrix = np.ndarray | scipy.sparse.csr_array


@singledispatch
def attribute_member(member: Member, nodes: ExplainedNodes, grad_logits: Tensor) -> Tensor:
    """Return what each column adds to `(logits * grad_logits).sum(1)`, beyond a reference value.

    The result has shape (2, node_count, slot_count), for `SELF` and `NEIGHBORS`, and may be sparse.
    Each column has a slot, then each token bucket, and the degree has the last.
    """
    raise NotImplementedError(f"{type(member).__name__} gives no reasons")


class NodeTypeSamples:
    """A node is compared with others of its type.

    Attributes:
        codes: each node's type index.
        samples: for each type, a background sample of its nodes.
    """

    def __init__(self, data: GraphData) -> None:
        self.codes = np.zeros(data.graph.num_nodes(), np.int64)
        if data.node_kinds is not None:
            self.codes = np.unique(np.asarray(data.node_kinds, str), return_inverse=True)[1]
        groups = (np.flatnonzero(self.codes == code) for code in np.unique(self.codes))
        self.samples = [torch.from_numpy(ids)[sample_node_ids(len(ids))] for ids in groups]


@dataclass(frozen=True, eq=False)
class ExplainedNodes(Cache):
    """Nodes of one type to explain. Members run on `graph`: `original` after any adaptation."""

    original: PreparedGraph
    graph: PreparedGraph
    node_types: NodeTypeSamples
    ids: Tensor

    @property
    def background_ids(self) -> Tensor:
        return self.node_types.samples[self.node_types.codes[self.ids[0]]]

    @cached_property
    def neighbors(self) -> Pattern:
        return Neighbors.from_graph(self.original).pattern.select_rows(self.ids.numpy())

    @cached_property
    def is_isolated(self) -> Tensor:
        return torch.from_numpy(self.neighbors.row_sizes == 0)

    def get_features(self, space: FeatureSpace | None) -> tuple[Matrix, Tensor]:
        """Return all nodes' features, and a reference row for each node type."""
        space = space or self.original.space

        def compute_features() -> tuple[Matrix, Tensor]:
            features = self.original.get_features(space)
            is_dense = features.sparse is None
            rows = features.values.cpu().numpy() if is_dense else get_sparse_rows(features)
            samples = self.node_types.samples
            return rows, torch.stack([_compute_reference(rows[s.numpy()], space) for s in samples])

        key = "reference", repr(space.to_json())
        return self.original.job_cache.get_or_compute(key, compute_features)

    def gather_self_and_mean(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """Return each node's own row, and the mean of its neighbors' rows."""
        pattern = self.neighbors
        weights = np.repeat(1 / pattern.row_sizes.clip(1), pattern.row_sizes).astype(np.float32)
        mean = scipy.sparse.csr_array((weights, pattern.indices, pattern.indptr), pattern.shape)
        return rows[self.ids.numpy()], mean @ rows

    def compute_deviations(self, rows: Matrix, references: Tensor) -> Tensor:
        """Return `gather_self_and_mean` minus the references of the nodes' types, stacked."""
        types = scipy.sparse.identity(len(references), np.float32, "csr")[self.node_types.codes]
        values = torch.stack([*map(to_tensor, self.gather_self_and_mean(rows))])
        type_weights = torch.stack([*map(to_tensor, self.gather_self_and_mean(types))])
        expected = type_weights @ references
        # A difference that is only rounding must give exactly zero.
        return (values - expected) * ~values.isclose(expected, atol=0)

    def sum_into_slots(self, attribution: Tensor, space: FeatureSpace | None) -> Tensor:
        """Return the attribution by slot, given that of each encoded feature."""
        space = space or self.original.space
        if space.kind == "structural":
            measures = attribution.unflatten(2, (-1, MEASURE_WIDTH)).sum(3)
            return sum_structural_attribution(measures)[..., None]
        if space.encoding is not None:
            widths = [column.width for column in space.encoding.columns]
            *columns, tokens = attribution.split([*widths, attribution.shape[2] - sum(widths)], 2)
            attribution = torch.cat([*(c.sum(2, keepdim=True) for c in columns), tokens], 2)
        return pad(attribution, (0, 1))

    def sum_pooling_weights(self, pooling: SparseMatrix) -> Tensor:
        """Return each row's weight on the node and on its neighbors, shape (2, node_count, 1)."""
        pattern, weights = pooling.pattern, pooling.compute_values()
        masks = self._mask_self_and_neighbors(rows := pattern.compute_entry_rows(), pattern.indices)
        totals = [np.bincount(rows, weights * mask, pattern.row_count) for mask in masks]
        return torch.from_numpy(np.stack(totals)).float()[..., None]

    def estimate_visit_probabilities(self, step_count: int, has_self_loops: bool) -> Tensor:
        """Return the probability that a random walk is at its start node, or at a neighbor of it.

        The shape is (step_count + 1, 2, node_count, 1), for 0 to `step_count` steps.
        """

        def simulate_walks() -> Tensor:
            pattern, rows = Neighbors.from_graph(self.original).pattern, np.arange(len(self.ids))
            positions, rates = self.ids.numpy()[:, None].repeat(WALK_COUNT, 1), []
            for draws in np.random.default_rng(0).random((step_count + 1, WALK_COUNT)):
                masks = self._mask_self_and_neighbors(rows[:, None], positions)
                rates.append(np.stack(masks).mean(2))
                starts = pattern.indptr[positions]
                degrees = pattern.indptr[positions + 1] - starts
                offsets = (draws * (degrees + has_self_loops)).astype(np.int64)
                is_moving = offsets < degrees
                positions[is_moving] = pattern.indices[(starts + offsets)[is_moving]]
            return torch.from_numpy(np.stack(rates)).float()[..., None]

        return self.get_or_compute((step_count, has_self_loops), simulate_walks)

    def _mask_self_and_neighbors(
        self, rows: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each of `others` is the node `ids[row]`, and whether it neighbors it."""
        pattern, width = self.neighbors, self.neighbors.column_count
        edge_keys = pattern.compute_entry_rows().astype(np.int64) * width + pattern.indices
        keys = rows.astype(np.int64) * width + others
        is_neighbor = np.append(edge_keys, -1)[np.searchsorted(edge_keys, keys)] == keys
        return others == self.ids.numpy()[rows], is_neighbor


def attribute_trees(member: BoostedTrees, nodes: ExplainedNodes, grad_logits: Tensor) -> Tensor:
    """Return each table column's TreeSHAP value minus that in the reference row."""
    sample = nodes.background_ids[:: math.ceil(len(nodes.background_ids) / REFERENCE_ROW_COUNT)]
    reference = member.build_table(nodes.original, sample).median(0, keepdim=True).values
    rows = torch.cat([member.build_table(nodes.original, nodes.ids), reference])
    values = torch.tensor(member.predict_contributions(rows.numpy(), grad_logits.shape[1]))
    values = values.float().view(len(rows), -1, rows.shape[1] + 1)
    # With two classes, only the second has trees.
    gradients = grad_logits[:, -values.shape[1] :, None]
    return ((values[:-1] - values[-1]) * gradients).sum(1)[:, :-1]


def sum_structural_attribution(measures: Tensor) -> Tensor:
    """Return the degree slot's attribution. The last two measures describe the neighbors."""
    neighbors = measures[SELF, :, -2:].sum(1) + measures[NEIGHBORS].sum(1)
    return torch.stack([measures[SELF, :, :-2].sum(1), neighbors])


def to_tensor(rows: Matrix) -> Tensor:
    return torch.from_numpy(rows) if isinstance(rows, np.ndarray) else to_dense_tensor(rows)


def _compute_reference(sample: Matrix, space: FeatureSpace) -> Tensor:
    """Return a row with the median of each number, the most frequent category, and no token."""
    non_zero_counts = np.asarray((sample != 0).sum(0)).ravel()
    reference = torch.zeros(space.width)
    indices = np.flatnonzero(2 * non_zero_counts > sample.shape[0])
    reference[torch.from_numpy(indices)] = to_tensor(sample[:, indices]).median(0).values
    if space.encoding is not None:
        start = 0
        for column in space.encoding.columns:
            if isinstance(column, CategoryColumn):
                reference[start + non_zero_counts[start : start + column.width].argmax()] = 1
            start += column.width
        reference[start:] = 0
    return reference
