"""Where a model's input features come from: a tensor, named columns, or the structure."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
lazy import pandas as pd

from ..data.graph_data import GraphData, check_feature_keys
from ..errors import InputError, check_choice
from ..memory import check_memory
from ..nn.constants import MAX_SPARSE_DENSITY, MIN_SPARSE_WIDTH, Constants
from ..nn.messages import MessageGraph
from .encoding import ColumnEncoding
from .sparse import SparseConstants, get_sparse_rows, to_scipy_csr
from .structural import STRUCTURAL_WIDTH, compute_structural_features
lazy from ..data.columns import add_model_columns


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """How a graph becomes a feature matrix of `width` columns."""

    kind: str  # "tensor", "columns" or "structural"
    width: int
    encoding: ColumnEncoding | None = None

    @classmethod
    def fit(cls, sources: Sequence[GraphData], requested_kind: str) -> FeatureSpace:
        """Return the space of the sources' columns, else of their tensor, else of the structure."""
        frames = [source.columns for source in sources if source.columns is not None]
        tensor_sources = [source for source in sources if "feat" in source.graph.ndata]
        for source in () if requested_kind == "structural" else sources:
            check_feature_keys(source)
        if requested_kind == "structural" or not (frames or tensor_sources):
            return cls("structural", STRUCTURAL_WIDTH)
        if not frames:
            return cls("tensor", _get_tensor(tensor_sources[0]).shape[1])
        encoding = ColumnEncoding.fit([*map(_get_columns, sources)], [s.name for s in sources])
        return cls("columns", encoding.width, encoding)

    def refit(self, data: GraphData) -> FeatureSpace | None:
        """Return the same columns with their encoding fitted on `data`, or None without one."""
        if self.encoding is None:
            return None
        encoding = self.encoding.refit(_get_columns(data, self.encoding), data.name)
        return FeatureSpace(self.kind, encoding.width, encoding)

    def create_constants(
        self, data: GraphData, graph: MessageGraph, device: torch.device
    ) -> Constants:
        """Return the encoded features for a backbone. Raise if one is not finite."""
        values = self.encode_graph(data, graph)
        features = (Constants if isinstance(values, Tensor) else SparseConstants)(values, device)
        if not features.is_finite():
            entries = get_sparse_rows(features).tocoo()
            node = entries.row[~np.isfinite(entries.data)][0]
            raise InputError(f"{data.name}: node {node} has a NaN or infinite feature")
        return features

    def encode_graph(self, data: GraphData, graph: MessageGraph) -> Tensor | scipy.sparse.csr_array:
        """Return float32 features of shape (node_count, width)."""
        if self.encoding is not None:
            return self.encoding.transform(_get_columns(data, self.encoding), data.name)
        if self.kind == "structural":
            return compute_structural_features(graph)
        if data.columns is not None:
            raise InputError(
                f"{data.name} has named feature columns, but the model was fitted on a tensor, so "
                "nothing says which is which: load the source from tables too"
            )
        values = _get_tensor(data)
        if values.shape[1] != self.width:
            raise InputError(
                f"{data.name} has {values.shape[1]} features, but the source has {self.width}"
            )
        return values

    def to_json(self) -> dict[str, Any]:
        """Return the form that model files hold, which also serves as a cache key."""
        encoding = self.encoding.to_json() if self.encoding else None
        return {"kind": self.kind, "width": self.width, "encoding": encoding}

    @cached_property
    def json_tensor(self) -> Tensor:
        """`to_json` as bytes. Members share this object, so that a file stores it once."""
        return torch.frombuffer(bytearray(json.dumps(self.to_json()).encode()), dtype=torch.uint8)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> FeatureSpace:
        check_choice("the kind of features", stored["kind"], ("tensor", "columns", "structural"))
        encoding = stored["encoding"] and ColumnEncoding.from_json(stored["encoding"])
        return cls(stored["kind"], stored["width"], encoding)


def _get_columns(data: GraphData, encoding: ColumnEncoding | None = None) -> pd.DataFrame:
    if encoding:
        data = add_model_columns(data, encoding.column_names, encoding.text_columns)
    if data.columns is None:
        raise InputError(
            f"{data.name} has no named feature columns, but the model's features are matched by "
            "name: load it from tables, with sp.load or sp.from_tables, with the source's columns"
        )
    return data.columns


def _get_tensor(data: GraphData) -> Tensor | scipy.sparse.csr_array:
    """Return `ndata["feat"]` as a float32 matrix, which stays sparse if it is wide and mostly
    zeros.
    """
    if "feat" not in data.graph.ndata:
        raise InputError(
            f'{data.name} has no ndata["feat"], but the source has features: add them, or train '
            "with --features structural"
        )
    values = data.graph.ndata["feat"].detach()
    if values.layout != torch.strided and values.ndim == 2 and values.shape[1] >= MIN_SPARSE_WIDTH:
        rows = to_scipy_csr(values)
        if rows.nnz <= MAX_SPARSE_DENSITY * values.numel():
            return rows
    if values.layout != torch.strided or values.dtype != torch.float32:
        description = f"{data.name}: features of shape {tuple(values.shape)}, as dense float32,"
        check_memory(4 * values.numel(), description, "use fewer features, or map them from a file")
    values = values.to_dense()
    if values.ndim > 2 or not values.shape[1:].numel():
        raise InputError(f"{data.name}: features must have shape N x F, not {tuple(values.shape)}")
    return (values if values.ndim == 2 else values[:, None]).to(torch.float32).contiguous()
