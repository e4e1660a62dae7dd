"""Assigns a graph's labels to training, validation and testing."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dgl
import torch
from torch import Tensor

from ..data.graph_data import MASK_KEYS, GraphData, as_graph_data
from ..data.ordering import sort_by_id
from ..data.types import GraphLike
from ..devices import standard_defaults
from ..errors import InputError, check_count, check_number
from .labels import (
    NO_LABELS,
    LabeledNodes,
    assign_stratified_folds,
    draw_stratified_masks,
    read_earlier_labels,
    read_labels,
    read_masks,
    select_labeled,
)

# The fraction of the labels that validates where no mask says which do.
VALIDATION_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class Split:
    """A graph, and the only labels of it that a model may read.

    Attributes:
        has_auto_validation: the validation labels were drawn here, so a model may train on them.
        earlier: labels from before the graph's period, which neither train nor are scored.
    """

    data: GraphData
    train: LabeledNodes = NO_LABELS
    validation: LabeledNodes = NO_LABELS
    test: LabeledNodes = NO_LABELS
    has_auto_validation: bool = False
    earlier: LabeledNodes = NO_LABELS

    @classmethod
    def from_masks(cls, data: GraphData, seed: int = 0) -> Split:
        """Return the split of the graph's masks. Without any but `test_mask`, draw validation."""
        labels, masks = read_labels(data), read_masks(data)
        empty_mask = torch.zeros(len(labels), dtype=torch.bool)
        test, val = masks.get("test_mask", empty_mask), masks.get("val_mask", empty_mask)
        if masks.keys() <= {"test_mask"}:
            return cls._draw_validation(data, labels, test, seed)
        train = masks.get("train_mask", ~val & ~test)
        return cls._select_by_masks(data, labels, train, val, test)

    @classmethod
    def from_fractions(
        cls, data: GraphData, train: float, val: float, seed: int, round_down: bool
    ) -> Split:
        """Return a stratified split. The labels beyond `train` and `val` are the test set."""
        check_number("train", train, 0, 1)
        check_number("val", val, 0, 1)
        check_count("seed", seed, 0)
        if train + val > 1 + 1e-9:
            raise InputError(
                f"train and val are shares of the labels, but add up to {train + val:g}"
            )
        labels = read_labels(data)
        if not (labels >= 0).any():
            raise InputError(f"{data.name} has no labels to split")
        train_mask, val_mask = draw_stratified_masks(labels, train, val, seed, round_down)
        return cls._select_by_masks(data, labels, train_mask, val_mask, ~train_mask & ~val_mask)

    @classmethod
    def create_folds(cls, data: GraphData, fold_count: int, seed: int) -> list[Split]:
        """Return the splits of a stratified cross-validation."""
        labels = read_labels(data)
        folds = assign_stratified_folds(labels, fold_count, seed)
        fold_masks = (folds == fold for fold in range(folds.max() + 1))
        return [cls._draw_validation(data, labels, mask, seed) for mask in fold_masks]

    @classmethod
    def create_validation_only(
        cls, data: GraphData, seed: int, other_splits: Sequence[Split]
    ) -> Split:
        """Return a split with only validation labels, for choosing the epoch.

        If one of `other_splits` has the same graph, its training labels are excluded.
        """
        masked = cls.from_masks(data, seed)
        for other in other_splits:
            if is_same_graph(data, other.data):
                nodes = masked.validation - other.train
                nodes = other.validation if masked.has_auto_validation else nodes
                return cls(other.data if data.graph is other.data.graph else data, validation=nodes)
        nodes = masked.non_test_labels if masked.has_auto_validation else masked.validation
        return cls(data, validation=nodes)

    @property
    def non_test_labels(self) -> LabeledNodes:
        """The labels that may train or validate."""
        return self.train | self.validation

    @property
    def fit_labels(self) -> LabeledNodes:
        """The labels for a learner that needs no validation set."""
        return self.non_test_labels if self.has_auto_validation else self.train

    @property
    def known_labels(self) -> LabeledNodes:
        """The labels that may propagate to their neighbors."""
        return self.fit_labels | (self.earlier - self.fit_labels)

    @classmethod
    def _draw_validation(cls, data: GraphData, labels: Tensor, test: Tensor, seed: int) -> Split:
        non_test = labels.masked_fill(test, -1)
        masks = draw_stratified_masks(non_test, 1 - VALIDATION_FRACTION, VALIDATION_FRACTION, seed)
        return replace(cls._select_by_masks(data, labels, *masks, test), has_auto_validation=True)

    @classmethod
    def _select_by_masks(cls, data: GraphData, labels: Tensor, *masks: Tensor) -> Split:
        train, validation, test = (select_labeled(labels, mask) for mask in masks)
        return cls(data, train, validation, test, earlier=read_earlier_labels(data))


@standard_defaults()
def split(
    graph: GraphLike,
    train: float = 0.6,
    val: float = 0.2,
    seed: int = 0,
    *,
    round_down: bool = False,
) -> Any:
    """Return a copy with three stratified masks. The remaining labels are the test set.

    A class with two labels or more is in both training and validation. `round_down` rounds as
    the paper does, which can leave a class out. The copy shares the other tensors with `graph`.
    A DGLGraph or a PyG `Data` comes back as one, and any other graph as a `GraphData`.
    """
    data = as_graph_data(graph)
    result = Split.from_fractions(sort_by_id(data), train, val, seed, round_down)
    empty_mask = torch.zeros(data.graph.num_nodes(), dtype=torch.bool)
    roles = zip(MASK_KEYS, (result.train, result.validation, result.test), strict=True)
    masks = {k: restore_node_order(data, empty_mask.index_fill(0, v.ids, True)) for k, v in roles}
    is_plain = isinstance(graph, dgl.DGLGraph) and graph.is_homogeneous
    edge_index = getattr(graph, "edge_index", None)
    is_pyg = isinstance(edge_index, Tensor) and not hasattr(graph, "edge_types")
    return _attach_masks(graph if is_plain or is_pyg else data, masks)


def restore_node_order(data: GraphData, rows: Tensor) -> Tensor:
    """Return `rows`, which are in the order of `sort_by_id(data)`, in the order of `data`."""
    return rows if data.id_ranks is None else rows[torch.tensor(data.id_ranks, device="cpu")]


def _attach_masks(graph: Any, masks: dict[str, Tensor]) -> Any:
    if isinstance(graph, GraphData):
        return replace(graph, graph=_attach_masks(graph.graph, masks))
    is_dgl = isinstance(graph, dgl.DGLGraph)
    result = graph.local_var() if is_dgl else copy.copy(graph)
    store = result.ndata if is_dgl else result
    for name, mask in masks.items():
        store[name] = mask.to(graph.device if is_dgl else graph.edge_index.device)
    return result


def is_same_graph(first: GraphData, second: GraphData) -> bool:
    """Return whether the two have the same edges and labels."""
    endpoints = zip(first.graph.edges(), second.graph.edges(), strict=True)
    edges_match = (torch.equal(a.cpu().long(), b.cpu().long()) for a, b in endpoints)
    return torch.equal(read_labels(first), read_labels(second)) and all(edges_match)
