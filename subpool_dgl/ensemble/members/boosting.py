"""What the LightGBM and XGBoost members share."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from ...features.prepared import PreparedGraph
from .base import Member


class BoostedTrees(Member):
    """Gradient-boosted trees on a table with a row per node. Two classes have one output."""

    @abstractmethod
    def build_table(self, graph: PreparedGraph, ids: Tensor) -> Tensor:
        """Return the trees' input rows for `ids`."""

    @abstractmethod
    def predict_margins(self, table: np.ndarray) -> np.ndarray:
        """Return the library's raw scores, with shape (row_count,) for two classes."""

    @abstractmethod
    def predict_contributions(self, table: np.ndarray, class_count: int) -> np.ndarray:
        """Return for each row and output a TreeSHAP value per column, then the base value."""

    def predict_table(self, table: Tensor) -> Tensor:
        """Return raw scores of shape (row_count, class_count)."""
        # Neither library gives the number of outputs for an empty table.
        rows = table if len(table) else torch.zeros(1, table.shape[1])
        margins = self.predict_margins(rows.numpy())[: len(table)]
        return torch.tensor(np.stack([0 * margins, margins], 1) if margins.ndim == 1 else margins)
