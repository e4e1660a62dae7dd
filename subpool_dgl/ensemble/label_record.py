"""Records which labels a model has trained on, so that no score counts them as held out."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.fingerprint import compute_digest
from ..data.graph_data import GraphData
from ..features.labels import LabeledNodes
from ..features.splits import Split

# `HashSet.size` of a set that has not been reduced to a Bloom filter.
EXACT_SIZE = 2**63
# Matching ids count as the same nodes if their labels agree above chance by this z-score.
MIN_AGREEMENT_Z_SCORE = 3.0
# A smaller matching fraction of a graph's labels could be the Bloom filters' false positives.
MIN_OVERLAP_FRACTION = 0.3


@dataclass(frozen=True)
class HashSet:
    """Sorted hashes modulo `size`: an exact set, or a Bloom filter with one hash function."""

    members: np.ndarray
    size: int = EXACT_SIZE

    @classmethod
    def from_hashes(cls, hashes: np.ndarray) -> HashSet:
        return cls(np.unique(hashes >> np.uint64(1)))

    @classmethod
    def from_bits(cls, bits: Tensor) -> HashSet:
        return cls(np.flatnonzero(np.unpackbits(bits.numpy())).astype(np.uint64), 8 * len(bits))

    def to_bits(self, bits_per_member: int) -> Tensor:
        """Return the packed Bloom filter. One that was loaded keeps its size."""
        size = self.size
        if size == EXACT_SIZE:
            size = 8 * math.ceil(bits_per_member * len(self.members) / 8)
        bits = np.zeros(size, bool)
        bits[self.members % np.uint64(size)] = True
        return torch.from_numpy(np.packbits(bits))

    def mask_members(self, hashes: np.ndarray) -> np.ndarray:
        keys = (hashes >> np.uint64(1)) % np.uint64(self.size)
        return self.members[self.members.searchsorted(keys).clip(max=len(self.members) - 1)] == keys


@dataclass(frozen=True)
class GraphLabelRecord:
    """The hashes of one graph's labeled node ids, and of its (id, label) pairs."""

    nodes: HashSet
    pairs: HashSet

    def mask_recorded(self, keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the recorded `keys`, given hashes of nodes and of their labels.

        Unrelated graphs may reuse ids. So the mask is empty if a permutation test finds that the
        labels of the matching ids agree only by chance.
        """
        is_match = self.nodes.mask_members(keys)
        false_positive_count = len(keys) * len(self.nodes.members) / self.nodes.size
        if is_match.sum() <= 2.5 * false_positive_count:
            return is_match
        order = np.flatnonzero(is_match)[keys[is_match].argsort()]
        keys, labels, random = keys[order], labels[order], np.random.default_rng(0)
        agreeing_count = self.pairs.mask_members(_mix_bits(keys ^ labels)).sum()
        rows = slice(None, None, 1 + len(keys) // 20_000)
        permuted = (keys[rows] ^ random.permutation(labels[rows]) for _ in range(30))
        null_rates = [self.pairs.mask_members(_mix_bits(pairs)).mean() for pairs in permuted]
        standard_error = max(1.0, np.std(null_rates) * math.sqrt(len(keys) * len(keys[rows])))
        margin = MIN_AGREEMENT_Z_SCORE * standard_error
        is_chance = agreeing_count < len(keys) * np.mean(null_rates) + margin
        return is_match & ~(is_chance and agreeing_count < len(keys) - margin)


@dataclass(frozen=True)
class TrainingLabelRecord:
    """The labels of every graph that a model was trained or validated on.

    Attributes:
        is_complete: False for a model that began in a file of format 1 or 2.
        disjoint_test_sets: digests of test sets that were verified exactly to hold no recorded
            node, so that false positives remove none of their labels.
    """

    graphs: tuple[GraphLabelRecord, ...] = ()
    is_complete: bool = True
    disjoint_test_sets: frozenset[str] = frozenset()

    def add_splits(self, splits: Sequence[Split]) -> TrainingLabelRecord:
        """Return a copy that also records the non-test labels of `splits`."""
        added = tuple(
            GraphLabelRecord(
                HashSet.from_hashes(keys), HashSet.from_hashes(_mix_bits(keys ^ labels))
            )
            for keys, labels in (_hash_labels(s.data, s.non_test_labels) for s in splits)
            if len(keys)
        )
        verified = frozenset() if added else self.disjoint_test_sets
        record = TrainingLabelRecord(self.graphs + added, self.is_complete, verified)
        tests = [_hash_labels(split.data, split.test) for split in splits if len(split.test)]
        disjoint = {_digest_keys(k) for k, y in tests if not record._mask_keys(k, y).any()}
        return replace(record, disjoint_test_sets=verified | disjoint)

    def mask_recorded(self, data: GraphData, nodes: LabeledNodes) -> Tensor:
        """Return for each of `nodes` whether the model may have trained on a label of it."""
        return torch.from_numpy(self._mask_keys(*_hash_labels(data, nodes)))

    def mask_held_out(self, data: GraphData, nodes: LabeledNodes) -> Tensor:
        """Return for each of `nodes` whether the model is known not to have trained on it."""
        return ~self.mask_recorded(data, nodes) & self.is_complete

    def find_recorded_ids(self, split: Split) -> Tensor:
        """Return the recorded non-test nodes, or none if they could all be false positives."""
        nodes = split.non_test_labels
        ids = nodes.ids[self.mask_recorded(split.data, nodes)]
        return ids if len(ids) >= max(10, MIN_OVERLAP_FRACTION * len(nodes)) else ids[:0]

    def _mask_keys(self, keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
        mask = np.zeros(len(keys), bool)
        for graph in () if _digest_keys(keys) in self.disjoint_test_sets else self.graphs:
            mask |= graph.mask_recorded(keys, labels)
        return mask


def hash_nodes(data: GraphData, ids: Tensor) -> np.ndarray:
    """Return a uint64 hash of each node's id, or without ids of its index and the graph's edges."""
    rows, node_types = ids.numpy(), data.node_kinds
    if data.node_ids is not None and not data.paper_protocol:
        keys = _hash_strings(data.node_ids[rows])
        return keys if node_types is None else keys ^ _mix_bits(_hash_strings(node_types[rows]))
    src, dst = (endpoints.cpu().numpy() for endpoints in data.graph.edges())
    src, dst = src[src != dst], dst[src != dst]
    # Each node's lowest neighbor does not depend on the edges' order or direction.
    min_neighbors = np.full(data.graph.num_nodes(), data.graph.num_nodes())
    np.minimum.at(min_neighbors, src, dst)
    np.minimum.at(min_neighbors, dst, src)
    structure_hash = int(compute_digest("", torch.from_numpy(min_neighbors))[:16], 16)
    return _mix_bits(rows.astype(np.uint64) ^ np.uint64(structure_hash))


def _hash_labels(data: GraphData, nodes: LabeledNodes) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each node, and one of its class name."""
    if not len(nodes):
        return np.zeros(0, np.uint64), np.zeros(0, np.uint64)
    names = data.class_names or range(int(nodes.labels.max()) + 1)
    return hash_nodes(data, nodes.ids), _mix_bits(_hash_strings(names))[nodes.labels.numpy()]


def _hash_strings(values: Iterable[object]) -> np.ndarray:
    hashes = (hashlib.blake2b(str(value).encode(), digest_size=8).digest() for value in values)
    return np.frombuffer(b"".join(hashes), "<u8")


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Return a xorshift-multiply hash, in which every input bit affects every output bit."""
    for _ in range(3):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> np.uint64(32))


def _digest_keys(keys: np.ndarray) -> str:
    return compute_digest("", torch.from_numpy(np.sort(keys).view(np.int64)))[:16]
