"""Finds the columns whose distribution in the target differs from that in the source."""

from typing import NamedTuple

import numpy as np

from ..data.graph_data import GraphData
from ..features.profiles import QUANTILE_LEVELS, ColumnProfile, Profiles, compute_profiles

# A change is reported above this distance, and above the factor over sqrt(node_count).
MIN_DISTANCE, NOISE_FACTOR = 0.15, 2.0


class ColumnChange(NamedTuple):
    """`distance` is the Kolmogorov-Smirnov statistic, or the change of the missing fraction."""

    distance: float
    column: str
    before: str
    current: str


def find_column_changes(source_profiles: Profiles, target: GraphData) -> list[ColumnChange]:
    """Return the notable changes, largest first."""
    profiles = compute_profiles(target)
    threshold = max(MIN_DISTANCE, NOISE_FACTOR / max(target.graph.num_nodes(), 1) ** 0.5)
    title = "feature {}" if target.columns is None else "{}"
    changes = (
        ColumnChange(
            _compute_distance(source, profiles[name]),
            title.format(name),
            _describe_profile(source),
            _describe_profile(profiles[name]),
        )
        for name, source in source_profiles.items()
        if name in profiles
    )
    return sorted((change for change in changes if change.distance >= threshold), reverse=True)


def _compute_distance(source: ColumnProfile, current: ColumnProfile) -> float:
    missing_change = abs(source.missing_fraction - current.missing_fraction)
    if not (source.quantiles and current.quantiles):
        return missing_change
    values = [*source.quantiles, *current.quantiles]
    levels = np.r_[0, (QUANTILE_LEVELS[1:] + QUANTILE_LEVELS[:-1]) / 2, 1]
    below = [levels[np.searchsorted(p.quantiles, values, "right")] for p in (source, current)]
    return max(missing_change, float(abs(below[0] - below[1]).max()))


def _describe_profile(profile: ColumnProfile) -> str:
    parts = [f"{profile.missing_fraction:.0%} blank"] * (profile.missing_fraction >= 0.005)
    if profile.quantiles:
        low, middle, high = (f"{profile.quantiles[index]:,.6g}" for index in (6, 10, 14))
        parts.insert(0, f"{middle} (mostly {low} to {high})")
    return ", ".join(parts) or "filled in"
