"""Selects each node's strongest reasons, and the neighbors that contribute most to them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..cache import Cache
from ..data.columns import add_model_columns
from ..data.graph_data import GraphData
from ..ensemble.context import Predictor
from ..features.classes import Classes
from ..features.encoding import NumberColumn, parse_numbers
from ..features.labels import LabeledNodes
from ..features.neighbors import Neighbors
from ..features.prepared import GraphStore, PreparedGraph
from ..features.sparse import to_scipy_csr
from ..features.splits import Split
from ..features.statistics import sample_node_ids
from ..safeguards.leakage import select_ensemble
from .attribution import NEIGHBORS, SELF, ExplainedNodes, NodeTypeSamples
from .ensemble import attribute_ensemble
from .formatting import (
    CategoryFormatter,
    ColumnFormatter,
    DegreeFormatter,
    NumberFormatter,
    TextFormatter,
    describe_known_labels,
    format_column_title,
    normalize_clause,
)

# By `SELF` and `NEIGHBORS`, the `kind` of a reason about a column, and about the degree.
COLUMN_KINDS, DEGREE_KINDS = ("own column", "neighbours' column"), ("links", "neighbours' links")
LABELS_KIND = "neighbours' labels"
MAX_NAMED_NEIGHBORS = 3
# Nodes are explained in chunks of at most this many nodes times features, and this many nodes.
MAX_CHUNK_ELEMENTS, MAX_CHUNK_NODES = 2**23, 2**12
# A smaller attribution is rounding error.
MIN_ATTRIBUTION = 1e-5


@dataclass(frozen=True)
class Reason:
    """One sentence about a node.

    Attributes:
        column: a column's name, or an index into a feature tensor.
        contribution: to the log-odds.
        neighbors: by node index, the part of `contribution` from each of the strongest neighbors.
    """

    text: str
    kind: str
    column: str | int | None
    contribution: float
    neighbors: dict[int, float]


@dataclass(frozen=True)
class Explanation:
    """The reasons for a class, and the indices of the contributing neighbors, strongest first."""

    class_index: int
    reasons: list[Reason]
    neighbors: list[int]


def explain_nodes(
    model: Predictor,
    split: Split,
    store: GraphStore,
    ids: Tensor,
    class_index: int | None = None,
    top: int = 3,
    includes_negative: bool = False,
) -> list[Explanation]:
    """Return an explanation with at most `top` reasons for each node index in `ids`.

    Args:
        class_index: None explains each node's most probable class.
        includes_negative: if fewer reasons support the class, add the strongest against it.
    """
    with model.activate(), torch.no_grad():
        ensemble, data = select_ensemble(model.ensemble, split.data), split.data
        known = ensemble.schema.get_known_labels(split)
        original = model.prepare_graph(ensemble.schema, data, store)
        graph, node_types = model.adapt_graph(ensemble, original), NodeTypeSamples(data)
        formatter, results = ReasonFormatter(data, original, known, ensemble.schema.classes), {}
        size = max(1, min(MAX_CHUNK_NODES, MAX_CHUNK_ELEMENTS // original.space.width))
        codes = torch.from_numpy(node_types.codes)[ids]
        for chunk in (c for code in codes.unique() for c in ids[codes == code].split(size)):
            nodes = ExplainedNodes(original, graph, node_types, chunk)
            classes, slots, labels = attribute_ensemble(ensemble, nodes, known, class_index)
            totals = torch.cat([*formatter.sum_by_column(slots), labels[:, None]], 1)
            rows = chunk.tolist(), classes.tolist(), totals.numpy(), slots.transpose(0, 1).numpy()
            for row in zip(*rows, strict=True):
                results[row[0]] = formatter.build_explanation(*row, top, includes_negative)
    return [results[node] for node in ids.tolist()]


class ReasonFormatter(Cache):
    """Turns the attributions of one graph's nodes into sentences.

    A node's vector of totals has an entry for each column and the degree, then the same for its
    neighbors, then one for the known labels.

    Attributes:
        names: each column's name or index, and None for the degree.
        token_slots: by column index, the slots of a text column's token buckets.
    """

    def __init__(
        self, data: GraphData, graph: PreparedGraph, known: LabeledNodes, classes: Classes
    ) -> None:
        self.data, self.classes, self.adjacency = data, classes, Neighbors.from_graph(graph).pattern
        self.labels = np.full(graph.node_count, -1)
        self.labels[known.ids] = known.labels
        sample = sample_node_ids(graph.node_count).numpy()
        self.background_sample = sample, self.adjacency.select_rows(sample)
        self.encoding = encoding = graph.space.encoding
        indices = range(graph.space.width if graph.space.kind == "tensor" else 0)
        self.names = [*(encoding.column_names if encoding else indices), None]
        self.token_slots: dict[int, slice] = {}
        if encoding:
            self.data = add_model_columns(data, encoding.column_names, encoding.text_columns)
            start = len(encoding.columns)
            for index, column in enumerate(encoding.hashed_texts, start):
                self.token_slots[index] = slice(start, start := start + column.width)

    def sum_by_column(self, slots: Tensor) -> Tensor:
        """Return `slots` with each text column's token buckets summed."""
        texts = [slots[..., tokens].sum(2, keepdim=True) for tokens in self.token_slots.values()]
        dense_count = len(self.names) - len(texts) - 1
        return torch.cat([slots[..., :dense_count], *texts, slots[..., -1:]], 2)

    def build_explanation(
        self,
        node: int,
        class_index: int,
        totals: np.ndarray,
        slots: np.ndarray,
        top: int,
        includes_negative: bool,
    ) -> Explanation:
        indices, start = _find_strongest(totals, top), len(self.names)
        if includes_negative:
            indices += _find_strongest(-totals, top - len(indices))[::-1]
        # Neighbors are named even if all of the top reasons are about the node's own columns.
        neighbor_indices = [start + i for i in _find_strongest(totals[start:], MAX_NAMED_NEIGHBORS)]
        reasons = {
            index: self._build_reason(node, class_index, index, float(totals[index]), slots)
            for index in {*indices, *neighbor_indices}
        }
        contributions: Counter[int] = Counter()
        for index in neighbor_indices:
            contributions.update(reasons[index].neighbors)
        neighbors = [neighbor for neighbor, _ in contributions.most_common(MAX_NAMED_NEIGHBORS)]
        return Explanation(class_index, [reasons[index] for index in indices], neighbors)

    def _build_reason(
        self, node: int, class_index: int, index: int, contribution: float, slots: np.ndarray
    ) -> Reason:
        scope, column = divmod(index, len(self.names))
        indptr, weights = self.adjacency.indptr, np.zeros(0)
        neighbors = self.adjacency.indices[indptr[node] : indptr[node + 1]]
        if scope not in (SELF, NEIGHBORS):
            name, kind = None, LABELS_KIND
            text, weights = describe_known_labels(
                node, class_index, self.labels, self.adjacency, self.classes
            )
        else:
            name = self.names[column]
            formatter = self.get_or_compute(column, lambda: self._create_formatter(column))
            kind = (DEGREE_KINDS if name is None else COLUMN_KINDS)[scope]
            tokens = slots[scope, self.token_slots.get(column, slice(0))]
            if scope == SELF:
                text = formatter.describe_node(node, tokens)
            else:
                text, weights = formatter.describe_neighbors(neighbors, tokens)
        fractions = weights / max(weights.sum(), 1e-300)
        strongest = _find_strongest(fractions, MAX_NAMED_NEIGHBORS)
        contributions = {int(neighbors[i]): float(contribution * fractions[i]) for i in strongest}
        return Reason(normalize_clause(text), kind, name, contribution, contributions)

    def _create_formatter(self, column: int) -> ColumnFormatter:
        name, sample = self.names[column], self.background_sample
        if name is None:
            degrees = self.adjacency.row_sizes.astype(float)
            return DegreeFormatter("number of links", degrees, *sample)
        if self.encoding is None or self.data.columns is None:
            return NumberFormatter(f"feature {name}", self._get_tensor_column(column), *sample)
        series, title = self.data.columns[name], format_column_title(str(name), self.data)
        if tokens := self.token_slots.get(column):
            return TextFormatter(title, series, tokens.stop - tokens.start)
        if isinstance(self.encoding.columns[column], NumberColumn):
            return NumberFormatter(title, parse_numbers(series, str(name), self.data.name), *sample)
        return CategoryFormatter(title, series)

    def _get_tensor_column(self, column: int) -> np.ndarray:
        values = self.data.graph.ndata["feat"].detach()
        if values.layout == torch.strided or values.ndim != 2:
            return values.to_dense().reshape(len(values), -1)[:, column].cpu().double().numpy()
        columns = self.get_or_compute("sparse", lambda: to_scipy_csr(values).tocsc())
        return columns[:, [column]].toarray()[:, 0].astype(float)


def _find_strongest(attribution: np.ndarray, count: int) -> list[int]:
    """Return the indices of at most `count` positive values, largest first."""
    indices = np.flatnonzero(attribution > MIN_ATTRIBUTION)
    return indices[np.argsort(-attribution[indices], kind="stable")[:count]].tolist()
