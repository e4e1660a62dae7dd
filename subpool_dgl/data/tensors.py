"""Maps a graph's tensors to the keys and shapes that models expect."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .container import AUDIT_KEY

_ALIASES = {
    "label": ("labels", "y", "node_label", "node_labels"),
    "val_mask": ("valid_mask", "validation_mask"),
}
_NON_FEATURE_KEY = re.compile(
    rf"^_|label|mask|^({AUDIT_KEY}|y|target|class|split|batch|ptr|n_id)$", re.IGNORECASE
)


def as_tensor(values: Any) -> Tensor | None:
    """Return `values` as a CPU tensor, sharing memory if possible, or None if it is not numeric."""
    if isinstance(values, Tensor):
        return values.cpu()
    if hasattr(values, "toarray"):
        values = values.astype(np.float32).toarray()
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return None
    # torch has few operations on wide unsigned types, and none on another byte order.
    is_wide_unsigned = values.dtype.kind == "u" and values.itemsize > 1
    dtype = np.int64 if is_wide_unsigned else values.dtype.newbyteorder("=")
    return torch.from_numpy(np.require(values, dtype, ["C", "W", "E"]))


def find_feature_keys(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the keys that could hold the features: matrices or, without any, float vectors."""
    candidates = {
        key: values for key, values in tensors.items() if not _NON_FEATURE_KEY.search(str(key))
    }
    matrices = [key for key, values in candidates.items() if values.shape[1:].numel() > 1]
    return matrices or [key for key, values in candidates.items() if values.is_floating_point()]


def standardize_tensors(
    tensors: Mapping[str, Tensor], infer_features: bool
) -> tuple[dict, list[str]]:
    """Return the tensors to add under the keys `label`, `val_mask` and `feat`, and a note on each.

    A key is added only if exactly one tensor matches it. One-hot labels become class indices.
    """
    added, notes = {}, []
    keys = {name: [key for key in aliases if key in tensors] for name, aliases in _ALIASES.items()}
    # With a scalar `x` per node, `y` is a coordinate, not a label.
    if "y" in keys["label"] and "x" in tensors and tensors["x"].ndim == 1:
        keys["label"].remove("y")
    keys["feat"] = find_feature_keys(tensors) if infer_features else []
    for name, matches in keys.items():
        if name not in tensors and len(matches) == 1:
            added[name] = tensors[matches[0]]
            notes.append(f"{matches[0]!r} is read as {name!r}")
    labels = added.get("label", tensors.get("label"))
    if labels is not None and labels.ndim == 2 and labels.shape[1] > 1:
        ones = labels == 1
        if (ones | (labels == 0)).all() and (ones.sum(1) <= 1).all():
            added["label"] = torch.where(ones.any(1), ones.byte().argmax(1), -1)
            notes.append("the labels are one-hot, and a row of zeros is unlabelled")
    return added, notes
