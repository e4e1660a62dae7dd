"""Detects a column whose unit or range has changed, or that is empty, and maps it to the source."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.special
import torch

from ..data.graph_data import GraphData
from ..data.io.tables.normalization import quote
from ..ensemble.context import FitContext
from ..ensemble.schema import Schema
from ..errors import InputError, emit_note
from ..features.prepared import GraphStore
from ..features.profiles import NORMAL_SCORES, ColumnProfile, Profiles, compute_profiles
from ..features.statistics import compute_midranks
from .base import Safeguard
from .leakage import POST_REVIEW_REASON, find_post_review_columns

# With fewer non-null values, drift cannot be told from a small sample of unusual nodes.
MIN_DRIFT_VALUES = 50
# Days and weeks, months and years, hours and days, seconds and minutes, hours or days, and bytes.
TIME_AND_SIZE_UNITS = (7, 12, 24, 60, 365, 1024, 1440, 3600, 86_400)
MAX_NOTES = 10


@dataclass(frozen=True)
class DriftSafeguard(Safeguard):
    """Profiles the largest source, and corrects every graph's columns against those profiles."""

    accept_drift: bool = False

    def transform_inputs(self, context: FitContext) -> FitContext:
        profiles = context.ensemble.schema.profiles if context.ensemble else {}
        if context.ensemble is None and context.uses_features:
            largest = max(context.sources, key=lambda source: source.data.graph.num_nodes())
            profiles = compute_profiles(largest.data)
            profiles = {k: v for k, v in profiles.items() if k not in context.excluded_columns}
        correct = partial(self._correct_once, profiles=profiles, store=context.store)
        return replace(context.map_graphs(correct), profiles=profiles)

    def transform_graph(self, data: GraphData, schema: Schema, store: GraphStore) -> GraphData:
        return self._correct_once(data, schema.profiles, store)

    def _correct_once(self, data: GraphData, profiles: Profiles, store: GraphStore) -> GraphData:
        correct = partial(correct_drift, source_profiles=profiles, accept=self.accept_drift)
        return store.get_transformed(data, profiles, correct)


def correct_drift(data: GraphData, source_profiles: Profiles, accept: bool) -> GraphData:
    """Return a copy of `data` with drifted columns mapped to the source, or `data` if none are.

    Unless `accept`, raise for an empty column, and for drift with too few values to correct.
    """
    node_count, corrected, notes = data.graph.num_nodes(), {}, []
    if not source_profiles or not node_count:
        return data

    def validate_accepted(problem: str) -> None:
        if not accept:
            hint = "correct it, or go on with --accept-drift (accept_drift=True)"
            raise InputError(f"{data.name}: {problem}: {hint}")

    profiles, post_review = compute_profiles(data), find_post_review_columns(data)
    for name in (name for name in source_profiles if name in profiles):
        source, current = source_profiles[name], profiles[name]
        title = f"column {quote(name)}" if data.columns is not None else f"feature {name}"
        value_count = round(node_count * (1 - current.missing_fraction))
        if name in post_review:
            corrected[name] = np.full(node_count, source.typical_value)
            notes.append(f"{title} {POST_REVIEW_REASON}: it is left out")
        elif current.missing_fraction == 1 and _is_unexpectedly_empty(data, name, source):
            validate_accepted(f"{title} is all blank, but the source has it filled in")
            corrected[name] = np.full(node_count, source.typical_value)
            notes.append(f"{title} is all blank, so it counts as the source's usual value")
        elif source.quantiles and current.quantiles and has_drift(source, current, value_count):
            if value_count < MIN_DRIFT_VALUES:
                needed = f"correction needs {MIN_DRIFT_VALUES} non-null values, not {value_count}"
                validate_accepted(f"{title} {_describe_ranges(source, current)}, and {needed}")
                continue
            corrected[name], description = _correct_column(_get_column(data, name), source, current)
            notes.append(f"{title} {description}")
        if data.columns is None and source.is_unscaled:
            values = corrected[name] if name in corrected else _get_column(data, name)
            corrected[name] = np.where(np.isinf(values), values, _to_normal_scores(values, source))
    for text in notes[:MAX_NOTES]:
        emit_note(f"{data.name}: {text}")
    if len(notes) > MAX_NOTES:
        emit_note(f"{data.name}: {len(notes) - MAX_NOTES:,} more columns were treated likewise")
    return _replace_columns(data, corrected) if corrected else data


def has_drift(source: ColumnProfile, current: ColumnProfile, value_count: int) -> bool:
    """Return whether a column has changed its scale or left the source's range.

    Label shift moves a column too, but within its range, so it does not count.
    """
    if {*source.quantiles, *current.quantiles} <= {0, 1}:
        return False
    min_log_ratio = np.abs(_compute_log_ratios(source, current)).min()
    varies = source.quantiles[6] < source.quantiles[-7]
    outside = current.compute_fraction_outside(source)
    if value_count < MIN_DRIFT_VALUES:
        is_rescaled = min_log_ratio >= math.log(10 if value_count >= 10 else 1000)
        # One or two values can be arbitrarily near zero without any drift.
        is_rescaled = is_rescaled and (value_count >= 3 or outside)
        return bool(varies and (is_rescaled or (value_count >= 3 and outside > 0.8)))
    outside = max(outside, source.compute_fraction_outside(current))
    is_rescaled = min_log_ratio >= math.log(4 if outside >= 0.1 else 20)
    return bool(is_rescaled or (varies and outside >= 0.6))


def _compute_log_ratios(source: ColumnProfile, current: ColumnProfile) -> np.ndarray:
    if not (source.magnitudes and current.magnitudes):
        return np.zeros(1)
    return np.log(current.magnitudes) - np.log(source.magnitudes)


def _correct_column(
    values: np.ndarray, source: ColumnProfile, current: ColumnProfile
) -> tuple[np.ndarray, str]:
    """Return the corrected values and a description.

    A change of unit is inverted exactly, which keeps any real shift. Otherwise the values are
    quantile-mapped to the source.
    """
    log_ratios = _compute_log_ratios(source, current)
    factor, is_larger = math.exp(abs(np.median(log_ratios))), np.median(log_ratios) > 0
    decimal = 10 ** round(math.log10(factor))
    units = [unit for unit in (decimal, *TIME_AND_SIZE_UNITS) if 0.87 < factor / unit < 1.15]
    unit = min(units, key=lambda unit: abs(factor - unit), default=decimal * (decimal >= 100))
    if unit > 1 and 0.4 < factor / unit < 2.5 and np.ptp(log_ratios) < math.log(2.5):
        scaled = values / unit if is_larger else values * unit
        # Smaller integer counts are not a change of unit: the smallest have become zero.
        is_subsampled = not is_larger and not np.any(np.nan_to_num(values) % 1)
        if not (is_subsampled or has_drift(source, ColumnProfile.from_values(scaled), len(values))):
            direction, inverse = ("larger", "divided") if is_larger else ("smaller", "multiplied")
            ratio = f"is about {unit:,} times {direction} than in the source"
            return scaled, f"{ratio}, so it was {inverse} by that"
    is_present, mapped = ~np.isnan(values), values.copy()
    ranks, indices = compute_midranks(values[is_present])
    scores = scipy.special.ndtri(ranks)
    mapped[is_present] = np.interp(scores, NORMAL_SCORES, source.quantiles)[indices]
    return mapped, f"{_describe_ranges(source, current)}, so its ranks within this graph were used"


def _describe_ranges(source: ColumnProfile, current: ColumnProfile) -> str:
    ranges = (f"{p.quantiles[3]:,.6g} to {p.quantiles[-4]:,.6g}" for p in (current, source))
    return "lies from {}, against the source's {}".format(*ranges)


def _is_unexpectedly_empty(data: GraphData, name: str, source: ColumnProfile) -> bool:
    if data.columns is None:
        return False
    p_value = max(source.missing_fraction, 0.1) ** len(data.columns)
    return p_value < 1e-4 and data.columns[name].isna().all()


def _to_normal_scores(values: np.ndarray, profile: ColumnProfile) -> np.ndarray:
    knots, inverse = np.unique(profile.quantiles, return_inverse=True)
    return np.interp(values, knots, np.bincount(inverse, NORMAL_SCORES) / np.bincount(inverse))


def _get_column(data: GraphData, name: str) -> np.ndarray:
    if data.columns is not None:
        return data.columns[name].to_numpy(np.float64, na_value=np.nan)
    return data.graph.ndata["feat"][:, int(name)].detach().cpu().double().numpy()


def _replace_columns(data: GraphData, replacements: dict[str, np.ndarray]) -> GraphData:
    if data.columns is not None:
        columns = data.columns.copy(deep=False)
        for name, values in replacements.items():
            columns[name] = values
        return replace(data, columns=columns)
    graph = data.graph.local_var()
    features = graph.ndata["feat"].detach().to(torch.float32, copy=True)
    for name, values in replacements.items():
        features[:, int(name)] = torch.from_numpy(values)
    graph.ndata["feat"] = features
    return replace(data, graph=graph)
