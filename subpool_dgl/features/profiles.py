"""Compact summaries of each column's distribution, which a model keeps of its source."""

from dataclasses import dataclass

import numpy as np
import scipy.special
import torch
from torch import Tensor

from ..data.graph_data import GraphData
from .statistics import sample_node_ids

# A profile's quantiles lie at these normal scores, so that the tails are resolved.
NORMAL_SCORES = np.linspace(-3, 3, 21)
QUANTILE_LEVELS = scipy.special.ndtr(NORMAL_SCORES)
MAGNITUDE_LEVELS = np.array([0.5, 0.75, 0.9, 0.97])
# Profiles are estimated from a sample with at most this many rows, or about this many elements.
MAX_SAMPLE_ROWS, MAX_SAMPLE_ELEMENTS = 20_000, 2**19
# A wider feature tensor is not profiled.
MAX_TENSOR_WIDTH = 1024
# A tensor's column whose values reach this magnitude would dominate the others.
MAX_SCALED_MAGNITUDE = 30


@dataclass(frozen=True)
class ColumnProfile:
    """The distribution of one column in one graph.

    Attributes:
        typical_value: the median, or the most frequent text.
        quantiles: at `QUANTILE_LEVELS`. Empty for text.
        magnitudes: the quantiles of the non-zero absolute values, at `MAGNITUDE_LEVELS`.
    """

    missing_fraction: float
    typical_value: float | str | None
    quantiles: tuple[float, ...] = ()
    magnitudes: tuple[float, ...] = ()

    @classmethod
    def from_values(cls, values: np.ndarray) -> ColumnProfile:
        non_null = np.sort(values[~np.isnan(values)])
        if not len(non_null):
            return cls(1.0, None)
        non_zero = np.sort(np.abs(non_null[non_null != 0]))
        has_magnitudes = len(non_zero) >= min(5, len(non_null))
        magnitudes = _select_quantiles(non_zero, MAGNITUDE_LEVELS) if has_magnitudes else ()
        quantiles = _select_quantiles(non_null, QUANTILE_LEVELS)
        return cls(1 - len(non_null) / len(values), quantiles[10], quantiles, magnitudes)

    @property
    def is_unscaled(self) -> bool:
        quantiles = self.quantiles
        return bool(quantiles) and max(-quantiles[4], quantiles[-5]) > MAX_SCALED_MAGNITUDE

    def compute_fraction_outside(self, other: ColumnProfile) -> float:
        """Return the fraction of the values outside the central 99% of `other`."""
        below = QUANTILE_LEVELS[np.less(self.quantiles, other.quantiles[1])].max(initial=0)
        above = QUANTILE_LEVELS[np.greater(self.quantiles, other.quantiles[-2])].min(initial=1)
        return below + 1 - above


type Profiles = dict[str, ColumnProfile]


def compute_profiles(data: GraphData) -> Profiles:
    """Return a profile by column name, or by index for a dense and finite feature tensor."""
    if data.columns is None:
        return _profile_tensor(data.graph.ndata.get("feat", torch.empty(0, 0)))
    profiles = {}
    for name, series in data.columns.iloc[_sample_rows(*data.columns.shape).numpy()].items():
        if series.dtype.kind in "biuf":
            profiles[name] = ColumnProfile.from_values(series.to_numpy(np.float64, na_value=np.nan))
        else:
            # Rare text may identify a node, so it must not get into a model file.
            counts = series.value_counts(sort=False).sort_index()
            is_frequent = len(counts) and counts.max() > len(series) / 20
            typical_value = str(counts.idxmax()) if is_frequent else "?"
            profiles[name] = ColumnProfile(float(series.isna().mean()), typical_value)
    return profiles


def _profile_tensor(values: Tensor) -> Profiles:
    if values.layout != torch.strided or values.ndim != 2 or values.shape[1] > MAX_TENSOR_WIDTH:
        return {}
    sample = values.detach()[_sample_rows(*values.shape)].cpu().double()
    columns = sample.T.contiguous().numpy() if sample.isfinite().all() else ()
    return {str(i): ColumnProfile.from_values(column) for i, column in enumerate(columns)}


def _select_quantiles(sorted_values: np.ndarray, levels: np.ndarray) -> tuple[float, ...]:
    return tuple(sorted_values[(levels * len(sorted_values)).astype(int)].tolist())


def _sample_rows(row_count: int, width: int) -> Tensor:
    max_count = min(MAX_SAMPLE_ROWS, max(2000, MAX_SAMPLE_ELEMENTS // max(width, 1)))
    return sample_node_ids(row_count, max_count)
