"""Sentences about a node and its neighbors, with the values as the user's graph has them."""

from functools import cached_property
from typing import Protocol

import numpy as np
lazy import pandas as pd

from ..data.columns import TYPE_COUNT_PATTERN
from ..data.graph_data import GraphData
from ..data.io.tables.edge_features import DIRECTIONS
from ..features.classes import Classes
from ..features.text import hash_texts, tokenize_text
from ..ops import Pattern

# A sentence, and a weight for each of the node's neighbors by how much it supports the sentence.
type NeighborDescription = tuple[str, np.ndarray]

# Limits per sentence: the tokens named, the neighbors whose text is read, and a value's characters.
MAX_NAMED_TOKENS, MAX_TOKENIZED_NEIGHBORS, MAX_VALUE_LENGTH = 3, 20, 60
_EDGE_SUMMARY_TITLES = frozendict(
    sum="total {}",
    mean="{} per edge",
    least="smallest {}",
    most="largest {}",
    spread="spread of {}",
)


class ColumnFormatter(Protocol):
    """Describes one column. `token_attribution` has a value per bucket of a text column."""

    def describe_node(self, node: int, token_attribution: np.ndarray) -> str: ...

    def describe_neighbors(
        self, neighbors: np.ndarray, token_attribution: np.ndarray
    ) -> NeighborDescription: ...


class NumberFormatter:
    """Percentiles refer to the nodes of `sample`, whose neighbors are `sample_neighbors`."""

    def __init__(
        self, title: str, values: np.ndarray, sample: np.ndarray, sample_neighbors: Pattern
    ) -> None:
        self.title, self.values, self.sample, self.pattern = title, values, sample, sample_neighbors

    def describe_node(self, node: int, token_attribution: np.ndarray) -> str:
        value = self.values[node]
        if np.isnan(value):
            fraction = _format_fraction(np.isnan(self.values).mean())
            return f"{self.title}: blank ({fraction} of nodes)"
        percentile = _format_percentile(value, self._sorted_values)
        return f"{self.title}: {_format_number(value)}{percentile}"

    def describe_neighbors(
        self, neighbors: np.ndarray, token_attribution: np.ndarray
    ) -> NeighborDescription:
        values = self.values[neighbors]
        is_missing = np.isnan(values)
        if is_missing.all():
            return f"neighbours' {self.title}: blank", is_missing
        # Summed as in `_sorted_means`, so that equal means tie.
        mean = np.add.reduceat(np.where(is_missing, 0, values), [0])[0] / (~is_missing).sum()
        missing_text = f" ({is_missing.sum():,} of {len(values):,} blank)" * bool(is_missing.any())
        percentile = _format_percentile(mean, self._sorted_means)
        text = f"neighbours' mean {self.title}: {_format_number(mean)}{percentile}"
        count = len(self._sorted_values)
        median = self._sorted_values[count // 2] if count else mean
        return text + missing_text, np.fmax((values - median) * np.sign(mean - median), 0)

    @cached_property
    def _sorted_values(self) -> np.ndarray:
        values = self.values[self.sample]
        return np.sort(values[~np.isnan(values)])

    @cached_property
    def _sorted_means(self) -> np.ndarray:
        values = self.values[self.pattern.indices]
        is_present = ~np.isnan(values)
        starts = self.pattern.indptr[:-1][self.pattern.row_sizes > 0]
        totals = np.add.reduceat(np.where(is_present, values, 0), starts, dtype=np.float64)
        counts = np.add.reduceat(is_present, starts, dtype=np.float64)
        return np.sort(totals[counts > 0] / counts[counts > 0])


class DegreeFormatter(NumberFormatter):
    def describe_node(self, node: int, token_attribution: np.ndarray) -> str:
        count = self.values[node]
        percentile = _format_percentile(count, self._sorted_values)
        return f"{count:,.0f} link{'s' * bool(count != 1)}{percentile}"


class CategoryFormatter:
    def __init__(self, title: str, series: pd.Series) -> None:
        codes, distinct = series.factorize()
        self.title, self.codes, self.names = title, codes + 1, ["blank", *distinct]
        self.frequencies = np.bincount(self.codes) / len(codes)

    def describe_node(self, node: int, token_attribution: np.ndarray) -> str:
        code = self.codes[node]
        return f"{self.title}: {self._format_category(code)} {self._format_frequency(code)}"

    def describe_neighbors(
        self, neighbors: np.ndarray, token_attribution: np.ndarray
    ) -> NeighborDescription:
        """Name the category that most exceeds its overall frequency."""
        codes, counts = np.unique(self.codes[neighbors], return_counts=True)
        index = (counts - self.frequencies[codes] * len(neighbors)).argmax()
        code, count = codes[index], f"{counts[index]:,} of {len(neighbors):,}"
        text = f"{self._format_category(code)} for {count} {self._format_frequency(code)}"
        return f"neighbours' {self.title}: {text}", self.codes[neighbors] == code

    def _format_frequency(self, code: int) -> str:
        return f"({_format_fraction(self.frequencies[code])} of nodes)"

    def _format_category(self, code: int) -> str:
        name = self.names[code]
        text = f"{name:.15g}" if isinstance(name, float) else str(name)
        return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: MAX_VALUE_LENGTH - 3]}..."


class TextFormatter:
    """Names the tokens of the graph's text whose buckets have the largest attribution."""

    def __init__(self, title: str, series: pd.Series, bucket_count: int) -> None:
        self.title, self.bucket_count = title, bucket_count
        self.texts = series.astype(object).where(series.notna(), "").to_numpy()
        self._token_buckets: dict[str, int] = {}

    def describe_node(self, node: int, token_attribution: np.ndarray) -> str:
        return self._describe_tokens(self.title, [self._get_tokens(node)], token_attribution)[0]

    def describe_neighbors(
        self, neighbors: np.ndarray, token_attribution: np.ndarray
    ) -> NeighborDescription:
        texts = [self._get_tokens(node) for node in neighbors[:MAX_TOKENIZED_NEIGHBORS]]
        text, weights = self._describe_tokens(f"neighbours' {self.title}", texts, token_attribution)
        return text, np.pad(weights, (0, len(neighbors) - len(texts)))

    def _describe_tokens(
        self, title: str, texts: list[set[str]], token_attribution: np.ndarray
    ) -> NeighborDescription:
        sign = np.sign(token_attribution.sum())
        buckets = self._token_buckets
        scores = {token: sign * token_attribution[buckets[token]] for token in set().union(*texts)}
        best = sorted((w for w in scores if scores[w] > 0), key=lambda w: (-scores[w], w))
        names = ", ".join(f'"{token[:MAX_VALUE_LENGTH]}"' for token in best[:MAX_NAMED_TOKENS])
        weights = [sum(scores[t] for t in best[:MAX_NAMED_TOKENS] if t in text) for text in texts]
        return f"{title}: {f'mentions {names}' if names else 'the text'}", np.array(weights)

    def _get_tokens(self, node: int) -> set[str]:
        tokens = set(tokenize_text(str(self.texts[node])))
        if new := list(tokens - self._token_buckets.keys()):
            rows = hash_texts(new, self.bucket_count)
            buckets = np.append(rows.indices, 0)[rows.indptr[:-1]]
            self._token_buckets |= zip(new, buckets, strict=True)
        return tokens


def describe_known_labels(
    node: int, class_index: int, labels: np.ndarray, adjacency: Pattern, names: Classes
) -> NeighborDescription:
    """Describe the labels around `node`, without reading its own. `labels` has -1 for unknown."""

    def get_neighbors(nodes: np.ndarray) -> np.ndarray:
        return adjacency.select_rows(nodes.astype(np.int64)).indices

    def describe_count(nodes: np.ndarray, label: int, subject: str) -> str:
        count, name = (labels[nodes] == label).sum(), str(names[label])
        name = f"class {name}" if name.lstrip("-").isdigit() else name
        return f"{count:,} of {len(nodes):,} {subject} {'is' if count == 1 else 'are'} known {name}"

    neighbors = get_neighbors(np.array([node]))
    subject = "neighbour" + "s" * (len(neighbors) != 1)
    if (labels[neighbors] == class_index).any():
        return describe_count(neighbors, class_index, subject), labels[neighbors] == class_index
    two_hop = np.setdiff1d(get_neighbors(neighbors), np.append(neighbors, [node]))
    if (labels[two_hop] == class_index).any():
        text = describe_count(two_hop, class_index, "nodes two links away")
        return text, np.zeros(len(neighbors))
    if (known := labels[neighbors][labels[neighbors] >= 0]).size:
        majority = int(np.bincount(known).argmax())
        return describe_count(neighbors, majority, subject), labels[neighbors] == majority
    return "known labels of nodes beyond its neighbours", np.zeros(len(neighbors))


def format_column_title(column: str, data: GraphData) -> str:
    """Return the column's name, or a plain phrase for the summary of an edge column."""
    stem, _, direction = column.rpartition(" ")
    name, _, summary = stem.rpartition(" ")
    verb = "received" if direction == "in" else "sent"
    if match := TYPE_COUNT_PATTERN.fullmatch(column):
        return f"{match[1]} edges {verb}"
    if direction in DIRECTIONS and summary in _EDGE_SUMMARY_TITLES and name in data.graph.edata:
        return _EDGE_SUMMARY_TITLES[summary].format(f"{name} {verb}")
    return f"edges {verb}" if direction in DIRECTIONS and stem == "edge count" else column


def normalize_clause(text: str) -> str:
    """Return `text` on one line and without semicolons, which separate the reasons in a queue."""
    return " ".join(text.split()).replace(";", ",")


def _format_number(value: float) -> str:
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.2f}".removesuffix(".00")
    return f"{value + 0:.5g}"


def _format_fraction(fraction: float) -> str:
    return "under 1%" if fraction < 0.01 else f"{min(fraction, 0.99) if fraction < 1 else 1:.0%}"


def _format_percentile(value: float, sorted_values: np.ndarray) -> str:
    lower = np.searchsorted(sorted_values, value)
    higher = len(sorted_values) - np.searchsorted(sorted_values, value, "right")
    percent = min(100 * max(lower, higher) // max(len(sorted_values), 1), 99)
    return f", {'above' if lower >= higher else 'below'} {percent}% of nodes" if percent else ""
