"""Finds columns that leak the labels or only identify nodes, before a model trains on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy import pandas as pd

from ..data.container import EARLIER_LABEL_KEY, GraphData
from ..data.io.tables.normalization import quote
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..ensemble.findings import LeakyFeature
from ..errors import emit_note
from ..features.encoding import MAX_CATEGORIES
from ..features.labels import mask_labelable_nodes, read_labels
from ..features.splits import Split
from .base import Safeguard

# A column is tested only with this many nodes or labels, and on a sample of at most that many.
MIN_TESTED_NODES, MAX_TESTED_LABELS = 20, 5000
# A column leaks if, sorted by it, a label equals the next one this often, averaged over classes.
MIN_LEAK_AGREEMENT = 0.9
# A timestamp is kept if some class's rank sum in it has this z-score.
MIN_TIMESTAMP_Z_SCORE = 3.5
# A leaky column is unavailable in a graph where its missing fraction rises by more than this.
MAX_MISSING_RISE = 0.3
# Seconds since 1970 from 1998 to 2039, the same in finer units, and dates such as 20260131.
TIMESTAMP_RANGES = (*((0.9e9 * 1000**i, 2.2e9 * 1000**i) for i in range(4)), (19900101, 21001231))
POST_REVIEW_REASON = "is filled in only where the label is, so the review must have set it"
FALLBACK_NOTE = "a second model is fitted without it, for graphs in which it is blank or constant"


class LeakageSafeguard(Safeguard):
    """Excludes misleading columns, and names the leaky ones that need a fallback ensemble."""

    def transform_inputs(self, context: FitContext) -> FitContext:
        if context.ensemble or context.is_fallback or not context.uses_features:
            return context
        target = context.target.data if context.target else None
        reasons, leaky_features = screen_features(context.sources, target)
        for name, reason in reasons.items():
            emit_note(f"column {quote(name)} {reason}: it is left out")
        for feature in leaky_features:
            name = quote(feature.name)
            emit_note(f"column {name} alone gives away the source's labels: {FALLBACK_NOTE}")
        return replace(context, excluded_columns=(*reasons,), leaky_features=(*leaky_features,))


def select_ensemble(ensemble: Ensemble, data: GraphData) -> Ensemble:
    """Return the fallback ensemble if a leaky column is unavailable in `data`, else `ensemble`."""
    names = [feature.name for feature in ensemble.leaky_features if _is_unavailable(feature, data)]
    if not names or ensemble.fallback is None:
        return ensemble
    problem = f"column {quote(names[0])} is blank or constant"
    emit_note(f"{data.name}: {problem}, so the model does without it")
    return replace(ensemble.fallback, label_record=ensemble.label_record, summary=ensemble.summary)


def screen_features(
    sources: Sequence[Split], target: GraphData | None
) -> tuple[dict[str, str], list[LeakyFeature]]:
    """Return the reason for each column to exclude, and the leaky columns among the others."""
    graphs = [source.data for source in sources]
    frames = [data.columns for data in graphs if data.columns is not None]
    if len(frames) < len(graphs):
        return {}, []
    reasons, leaky_features = {}, []
    post_review = set().union(*map(find_post_review_columns, filter(None, [*graphs, target])))
    for name in (name for name in frames[0] if all(name in frame for frame in frames)):
        columns = [frame[name] for frame in frames]
        agreements, z_scores = zip(*map(_measure_association, sources, columns), strict=True)
        if name in post_review:
            reasons[name] = POST_REVIEW_REASON
        elif all(map(_is_row_counter, columns)):
            reasons[name] = "is a running number"
        elif all(map(_is_timestamp, columns)) and max(z_scores) < MIN_TIMESTAMP_Z_SCORE:
            reasons[name] = "is a point in time that says nothing of the labels"
        elif min(agreements) >= MIN_LEAK_AGREEMENT:
            feature = _create_leaky_feature(name, columns)
            if target is not None and _is_unavailable(feature, target):
                reasons[name] = f"gives away the source's labels, and {target.name} lacks it"
            else:
                leaky_features.append(feature)
    return reasons, leaky_features


def find_post_review_columns(data: GraphData) -> set[str]:
    """Return the columns that hold one placeholder on unlabeled nodes, but not on labeled ones."""
    if data.columns is None or "label" not in data.graph.ndata:
        return set()
    is_labeled = ((read_labels(data) >= 0) | (read_labels(data, EARLIER_LABEL_KEY) >= 0)).numpy()
    is_unlabeled = mask_labelable_nodes(data) & ~is_labeled
    if is_unlabeled.sum() < MIN_TESTED_NODES or not is_labeled.any():
        return set()
    names, sample = set(), data.columns.iloc[np.flatnonzero(is_unlabeled)[:100]]
    for name in (name for name, series in sample.items() if len(series.unique()) <= 5):
        series = data.columns[name]
        codes = series.factorize(use_na_sentinel=False)[0]
        is_set = codes != np.bincount(codes[is_unlabeled]).argmax()
        unlabeled, labeled = is_set[is_unlabeled], is_set[is_labeled]
        # Reviews in progress may have filled a few missing values. A flag that triggers a review
        # is also set on a few unlabeled nodes, but is a true feature, so it gets no tolerance.
        tolerance = 0.05 * labeled.mean() * series[~is_set].isna().all()
        is_significant = labeled.sum() >= 5 and labeled.mean() * len(unlabeled) >= 15
        if unlabeled.mean() <= tolerance and is_significant:
            names.add(name)
    return names


def _is_unavailable(feature: LeakyFeature, data: GraphData) -> bool:
    if data.columns is None or feature.name not in data.columns:
        return True
    series, categories = data.columns[feature.name][mask_labelable_nodes(data)], feature.categories
    is_known = series.notna() if categories is None else series.astype(str).isin(categories)
    is_sparser = 1 - is_known.mean() > feature.missing_fraction + MAX_MISSING_RISE
    is_constant = series.nunique(dropna=False) < 2
    return is_sparser or is_constant or feature.name in find_post_review_columns(data)


def _is_row_counter(series: pd.Series) -> bool:
    if series.dtype.kind != "f" or len(series) < MIN_TESTED_NODES or not (series % 1 == 0).all():
        return False
    return series.max() - series.min() < 1.2 * len(series) and series.is_unique


def _is_timestamp(series: pd.Series) -> bool:
    return series.dtype.kind == "f" and any(
        low <= series.min() and series.max() <= high for low, high in TIMESTAMP_RANGES
    )


def _measure_association(source: Split, series: pd.Series) -> tuple[float, float]:
    """Return the agreement of labels that are adjacent in the column's order, in [0, 1], and the
    largest Mann-Whitney z-score of one class against the others."""
    nodes = source.non_test_labels
    # Shuffled, so that tied values are not in the labels' order.
    rows = np.random.default_rng(0).choice(len(nodes), min(len(nodes), MAX_TESTED_LABELS), False)
    series = series.iloc[nodes.ids.numpy()[rows]]
    values = series.to_numpy() if series.dtype.kind == "f" else series.factorize(sort=True)[0]
    labels = nodes.labels.numpy()[rows][np.argsort(values, kind="stable")]
    counts, total = np.bincount(labels), len(labels)
    is_common = counts >= 5
    if total < MIN_TESTED_NODES or is_common.sum() < 2:
        return 0.0, 0.0
    repeats = np.bincount(labels[1:], labels[1:] == labels[:-1], len(counts))[is_common]
    rank_sums = np.bincount(labels, np.arange(total) - (total - 1) / 2)[is_common]
    counts = counts[is_common]
    standard_errors = np.sqrt(counts * (total - counts) * (total + 1) / 12)
    return (repeats / (counts - 1)).mean(), np.abs(rank_sums / standard_errors).max()


def _create_leaky_feature(name: str, columns: Sequence[pd.Series]) -> LeakyFeature:
    texts = sorted({str(v) for c in columns if c.dtype.kind != "f" for v in c.dropna().unique()})
    missing_fraction = float(np.mean([series.isna().mean() for series in columns]))
    return LeakyFeature(name, missing_fraction, texts if 0 < len(texts) <= MAX_CATEGORIES else None)
