"""SHA-256 digests, which detect whether a stored result belongs to the same graphs and tensors."""

import hashlib

import torch
from torch import Tensor
lazy import pandas as pd

from .graph_data import GraphData


def compute_graph_digest(data: GraphData) -> str:
    """Return a hex digest of the graph's edges, tensors, columns and classes, ignoring its name."""
    tensors = {"": torch.stack(data.graph.edges()), **data.graph.ndata}
    parts = [data.graph.num_nodes(), data.class_names]
    if data.columns is not None:
        parts.append(list(data.columns))
        tensors[" "] = torch.tensor(pd.util.hash_pandas_object(data.columns).to_numpy("int64"))
    for name, values in data.graph.edata.items():
        tensors[f"edge {name}"] = values
    return compute_digest(
        repr([*parts, sorted(tensors)]), *(tensors[name] for name in sorted(tensors))
    )


def compute_digest(text: str, *tensors: Tensor) -> str:
    """Return a hex digest of `text` and of each tensor's dtype, shape and values."""
    hasher = hashlib.sha256(text.encode())
    for tensor in tensors:
        hasher.update(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
        values = tensor.detach().cpu().to_dense().contiguous().reshape(-1)
        hasher.update(values.view(torch.uint8).numpy().data if len(values) else b"")
    return hasher.hexdigest()
