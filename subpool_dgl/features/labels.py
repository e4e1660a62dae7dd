"""Reads and validates a graph's labels and masks, and draws stratified samples of the labels."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.container import AUDIT_KEY, EARLIER_LABEL_KEY, MASK_KEYS, GraphData
from ..errors import InputError

# A larger value is an id or a quantity, not a class.
MAX_LABEL = 99_999


@dataclass(frozen=True, eq=False)
class LabeledNodes:
    """Ascending node indices of one graph, with their labels. `|` is union and `-` difference."""

    ids: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Tensor | slice) -> LabeledNodes:
        return LabeledNodes(self.ids[rows], self.labels[rows])

    def __or__(self, other: LabeledNodes) -> LabeledNodes:
        ids, order = torch.cat([self.ids, other.ids]).sort()
        return LabeledNodes(ids, torch.cat([self.labels, other.labels])[order])

    def __sub__(self, other: LabeledNodes) -> LabeledNodes:
        return self[~torch.isin(self.ids, other.ids)]


NO_LABELS = LabeledNodes(*torch.zeros(2, 0, dtype=torch.int64, device="cpu"))


def read_labels(data: GraphData, key: str = "label") -> Tensor:
    """Return `ndata[key]` as an int64 vector with a label per node. -1 is unlabeled."""
    node_count = data.graph.num_nodes()
    values = data.graph.ndata.get(key, torch.full((node_count,), -1)).detach().cpu()
    if values.shape not in ((node_count,), (node_count, 1)):
        raise InputError(
            f"{data.name}: labels must have shape N or N x 1, not {tuple(values.shape)}: several "
            "labels on a node are not supported, so train one model for each column"
        )
    values = values.reshape(node_count)
    if values.is_floating_point():
        values = torch.where(values.isnan(), -1, values)
    labels = values.long()
    count = MAX_LABEL + 1 if data.class_names is None else len(data.class_names)
    is_invalid = (labels != values) | (labels < -1) | (labels >= count)
    if is_invalid.any():
        is_continuous = values.is_floating_point() and bool((values.nan_to_num(posinf=0) % 1).any())
        raise InputError(
            f"{data.name}: labels must be whole numbers from 0 to {count - 1:,}, or -1 for none, "
            f"not {values[is_invalid][0].item()}"
            + ": continuous labels are not supported, so cut them into classes"
            * is_continuous
        )
    return labels


def read_earlier_labels(data: GraphData) -> LabeledNodes:
    """Return the labels that were known before the graph's period began."""
    labels = read_labels(data, EARLIER_LABEL_KEY)
    return select_labeled(labels, labels >= 0)


def read_audit_flags(data: GraphData, ids: Tensor) -> Tensor:
    """Return for each of `ids`: 1 if a queue drew it at random, 0 if by rank, else -1."""
    flags = data.graph.ndata.get(AUDIT_KEY)
    return torch.full_like(ids, -1) if flags is None else flags.cpu()[ids]


def read_masks(data: GraphData) -> dict[str, Tensor]:
    """Return the graph's boolean masks by name. Raise if two of them overlap."""
    masks: dict[str, Tensor] = {}
    for name in (name for name in MASK_KEYS if name in data.graph.ndata):
        values = data.graph.ndata[name].cpu()
        if values.shape[1:] not in ((), (1,)) or (values != values.bool()).any():
            hint = f": it holds several splits, so pick one, as in {name}[:, 0]"
            raise InputError(
                f"{data.name}: {name} must hold one true or false for each node"
                + hint * (values.shape[1:].numel() > 1)
            )
        mask = values.bool().flatten()
        for other in masks:
            if (mask & masks[other]).any():
                raise InputError(
                    f"{data.name}: {other} and {name} share nodes, so scores would not be held out"
                )
        masks[name] = mask
    return masks


def select_labeled(labels: Tensor, mask: Tensor) -> LabeledNodes:
    """Return the nodes under `mask` that have a label."""
    ids = (mask & (labels >= 0)).nonzero()[:, 0]
    return LabeledNodes(ids, labels[ids])


def shuffle_by_class(labels: Tensor, seed: int) -> list[np.ndarray]:
    """Return the node indices of each non-empty class, in random order."""
    # Only labeled nodes are shuffled, so adding unlabeled nodes does not change the order.
    ids = np.random.default_rng(seed).permutation(np.flatnonzero(labels.numpy() >= 0))
    shuffled_labels = labels.numpy()[ids]
    order = np.argsort(shuffled_labels, kind="stable")
    groups = np.split(ids[order], np.bincount(shuffled_labels).cumsum()[:-1])
    return [group for group in groups if len(group)]


def assign_stratified_folds(labels: Tensor, fold_count: int, seed: int) -> Tensor:
    """Return each label's fold index, balanced within each class. Unlabeled nodes get -1."""
    ordered = torch.from_numpy(np.concatenate(shuffle_by_class(labels, seed)))
    folds = torch.full_like(labels, -1)
    folds[ordered] = torch.arange(len(ordered)) % fold_count
    return folds


def draw_stratified_masks(
    labels: Tensor, train: float, val: float, seed: int, round_down: bool = False
) -> tuple[Tensor, Tensor]:
    """Return training and validation masks with the fractions `train` and `val` of each class.

    Unless `round_down`, a class with two labels or more is in both masks.
    """
    train_mask, val_mask = np.zeros((2, len(labels)), bool)
    for class_ids in shuffle_by_class(labels, seed):
        size = len(class_ids)
        # The small term keeps 0.29 * 100 from rounding down to 28.
        offset = 1e-9 if round_down else 0.5
        train_count, val_count = int(train * size + offset), int(val * size + offset)
        if not round_down:
            min_train_count = int(train > 0)
            val_count = min(max(val_count, val > 0), size - min_train_count)
            train_count = min(max(train_count, min_train_count), size - val_count)
        if train > 0 and train + val > 1 - 1e-9:
            train_count = size - val_count
        # Validation comes first, so that it is the same for every training fraction.
        val_mask[class_ids[:val_count]] = True
        train_mask[class_ids[val_count : val_count + train_count]] = True
    return torch.from_numpy(train_mask), torch.from_numpy(val_mask)


def find_labeled_node_types(data: GraphData) -> tuple[str, ...]:
    """Return the node types that have labels, or () for a graph with a single type."""
    node_types = () if data.node_kinds is None else data.node_kinds[read_labels(data).numpy() >= 0]
    return tuple(sorted(set(node_types)))


def mask_node_types(data: GraphData, node_types: Collection[str]) -> np.ndarray:
    """Return a mask of the nodes of `node_types`, or of all nodes if none matches."""
    mask = np.zeros(data.graph.num_nodes(), bool)
    for node_type in () if data.node_kinds is None else node_types:
        mask |= data.node_kinds == node_type
    return mask if mask.any() else ~mask


def mask_labelable_nodes(data: GraphData) -> np.ndarray:
    """Return a mask of the nodes whose type has labels."""
    return mask_node_types(data, find_labeled_node_types(data))
