"""Encodes named columns as a feature matrix, with statistics that are fitted on the sources."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse
import torch
lazy import pandas as pd

from ..data.io.tables.normalization import normalize_value, parse_number, quote
from ..data.periods import TIMING_COLUMNS, TIMING_GROUP
from ..errors import InputError
from ..memory import check_memory
from .text import hash_texts
lazy from ..data.io.tables.features import is_free_text

# A column's rarer categories share one output.
MAX_CATEGORIES = 64
# Bounds the dense feature matrix.
MAX_ELEMENTS = 2**33
TOKEN_BUCKET_COUNT = 2**14
# With this norm, a token's value is about as large as a one-hot category's.
TEXT_ROW_NORM = 8
# Evenly spaced in normal scores, and so dense in the tails, where rare classes often are.
_KNOT_LEVELS = torch.special.ndtr(torch.from_numpy(np.linspace(-4, 4, 33))).numpy()
# Beyond the source's range: a distance in multiples of that range, and the score that it adds.
_EXTRAPOLATION_KNOTS = ((1.0, 0.25), (1e3, 0.5), (1e6, 0.75))


@dataclass(frozen=True)
class NumberColumn:
    """A rank-based inverse normal transform, piecewise linear between `knots`.

    Its two outputs are the normal score, and a flag for a missing value, whose score is 0.
    """

    name: str
    knots: tuple[float, ...]
    scores: tuple[float, ...]

    @property
    def width(self) -> int:
        return 2

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> NumberColumn:
        """Return the transform that maps `values` to normal scores, whatever their scale."""
        values = np.sort(values[~np.isnan(values)])
        if ((values == 0) | (values == 1)).all():
            return cls(name, (0.0, 1.0), (0.0, 1.0))
        knot_indices = np.rint(_KNOT_LEVELS * (len(values) - 1)).astype(np.int64)
        distinct = np.unique(values[[0, *knot_indices, -1]])
        left, right = (np.searchsorted(values, distinct, side) for side in ("left", "right"))
        midranks = torch.from_numpy((left + right) / (2 * len(values)))
        normal_scores = torch.special.ndtri(midranks).numpy()
        if 2 * np.count_nonzero(values) < len(values):
            # A column of mostly zeros stays sparse.
            normal_scores -= normal_scores[distinct == 0]
        points = dict(zip(distinct.tolist(), normal_scores.tolist(), strict=True))
        low, high = min(points), max(points)
        for distance, increment in _EXTRAPOLATION_KNOTS:
            points.setdefault(low - distance * (high - low), points[low] - increment)
            points.setdefault(high + distance * (high - low), points[high] + increment)
        knots = tuple(sorted(filter(math.isfinite, points)))
        return cls(name, knots, tuple(round(points[knot], 6) for knot in knots))

    def encode_into(self, series: pd.Series, graph_name: str, out: np.ndarray) -> None:
        values = parse_numbers(series, self.name, graph_name)
        is_missing = np.isnan(values)
        # Halved, so that the gap between two knots cannot overflow.
        scores = np.interp(values / 2, np.array(self.knots) / 2, self.scores)
        scores = np.nan_to_num(scores).clip(min(self.scores), max(self.scores))
        out[:, 0] = np.where(is_missing, 0, scores)
        out[:, 1] = is_missing


@dataclass(frozen=True)
class CategoryColumn:
    """A one-hot encoding: an output per category, one for unknown values, one for missing ones."""

    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories) + 2

    @classmethod
    def fit(cls, name: str, columns: Sequence[pd.Series]) -> CategoryColumn:
        """Return the encoding of the most frequent values in `columns`, one series per source."""
        counts: Counter[str] = Counter()
        # Text first, so that another source's 7.0 is counted as its 007.
        for series in sorted(columns, key=_is_numeric):
            codes, texts = _factorize_as_text(series, sorted(counts))
            for text, count in zip(texts, np.bincount(codes[codes >= 0]).tolist(), strict=True):
                counts[text] += count
        categories = list(counts)
        if len(categories) > MAX_CATEGORIES:
            # A value seen once would only identify its node.
            categories = [text for text in categories if counts[text] > 1]
            categories = sorted(categories, key=lambda text: (-counts[text], text))[:MAX_CATEGORIES]
        return cls(name, tuple(sorted(categories)))

    def encode_into(self, series: pd.Series, graph_name: str, out: np.ndarray) -> None:
        codes, texts = _factorize_as_text(series, self.categories)
        indices = {text: index for index, text in enumerate(self.categories)}
        unknown_index = len(indices)
        outputs = np.array([indices.get(t, unknown_index) for t in texts] + [unknown_index + 1])
        out[np.arange(len(out)), outputs[codes]] = 1


@dataclass(frozen=True)
class HashedTextColumn:
    """Free text as sparse, hashed token frequencies. It stores no token."""

    name: str
    width: int = TOKEN_BUCKET_COUNT

    def encode_rows(self, series: pd.Series) -> scipy.sparse.csr_array:
        codes, distinct = series.factorize()
        return TEXT_ROW_NORM * hash_texts([*map(str, distinct), ""], self.width)[codes]


@dataclass(frozen=True)
class ColumnEncoding:
    """The encodings of all feature columns: the dense outputs in order, then the sparse ones."""

    columns: tuple[NumberColumn | CategoryColumn, ...]
    hashed_texts: tuple[HashedTextColumn, ...] = ()

    @property
    def dense_width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def width(self) -> int:
        return self.dense_width + sum(column.width for column in self.hashed_texts)

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(c.name for c in self.columns) + tuple(c.name for c in self.hashed_texts)

    @property
    def text_columns(self) -> tuple[str, ...]:
        categories = tuple(c.name for c in self.columns if isinstance(c, CategoryColumn))
        return categories + tuple(c.name for c in self.hashed_texts)

    @property
    def unknown_category_indices(self) -> list[int]:
        """For each categorical column, the index of its output for unknown values."""
        end_offsets = zip(self.columns, accumulate(c.width for c in self.columns), strict=True)
        return [end - 2 for column, end in end_offsets if isinstance(column, CategoryColumn)]

    @classmethod
    def fit(cls, frames: Sequence[pd.DataFrame], graph_names: Sequence[str]) -> ColumnEncoding:
        """Return the encoding of the sources' `frames`, which must all have the same columns."""
        column_names = sorted({column for frame in frames for column in frame.columns})
        for frame, graph_name in zip(frames, graph_names, strict=True):
            _validate_columns(frame, column_names, graph_name, "another source has")
        columns: list[NumberColumn | CategoryColumn] = []
        hashed_texts = []
        for name in column_names:
            per_source = [frame[name] for frame in frames]
            # A column that is all missing becomes categorical, which accepts any value later.
            if all(map(_is_numeric, per_source)) and any(part.notna().any() for part in per_source):
                values = [*map(parse_numbers, per_source, [name] * len(frames), graph_names)]
                columns.append(NumberColumn.fit(name, np.concatenate(values)))
            elif any(map(is_free_text, per_source)):
                hashed_texts.append(HashedTextColumn(name))
            else:
                columns.append(CategoryColumn.fit(name, per_source))
        return cls(tuple(columns), tuple(hashed_texts))

    def refit(self, frame: pd.DataFrame, graph_name: str) -> ColumnEncoding:
        """Return an encoding of the same columns, with the same types, fitted on `frame`."""
        _validate_columns(frame, self.column_names, graph_name, "the source has")
        return ColumnEncoding(
            tuple(
                CategoryColumn.fit(c.name, [frame[c.name]])
                if isinstance(c, CategoryColumn)
                else NumberColumn.fit(c.name, parse_numbers(frame[c.name], c.name, graph_name))
                for c in self.columns
            ),
            self.hashed_texts,
        )

    def transform(self, frame: pd.DataFrame, name: str) -> torch.Tensor | scipy.sparse.csr_array:
        """Return finite float32 features of shape (row_count, width), sparse if there is text."""
        _validate_columns(frame, self.column_names, name, "the source has")
        width = self.dense_width
        if len(frame) * width > MAX_ELEMENTS:
            raise InputError(
                f"{name}: {len(frame):,} nodes with {width:,} encoded features pass the limit "
                f"of {MAX_ELEMENTS:,} cells: leave out columns with --ignore-column"
            )
        description = f"{name}: {len(frame):,} nodes with {width:,} encoded features"
        check_memory(4 * len(frame) * width, description, "leave out columns with --ignore-column")
        features = np.zeros((len(frame), width), np.float32)
        start = 0
        for column in self.columns:
            column.encode_into(frame[column.name], name, features[:, start : start + column.width])
            start += column.width
        if not self.hashed_texts:
            return torch.from_numpy(features)
        texts = (column.encode_rows(frame[column.name]) for column in self.hashed_texts)
        blocks = [scipy.sparse.csr_array(features), *texts]
        return scipy.sparse.csr_array(scipy.sparse.hstack(blocks, "csr", np.float32))

    def to_json(self) -> dict[str, Any]:
        """Return the form that model files hold. Its keys and their meaning are fixed."""
        return {
            "columns": [
                {"kind": "text", "name": c.name, "categories": list(c.categories)}
                if isinstance(c, CategoryColumn)
                else {"kind": "number", "name": c.name, "knots": [*c.knots], "scores": [*c.scores]}
                for c in self.columns
            ],
            "words": [{"name": c.name, "width": c.width} for c in self.hashed_texts],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ColumnEncoding:
        try:
            texts = stored.get("words", ())
            hashed_texts = tuple(HashedTextColumn(c["name"], int(c["width"])) for c in texts)
            return cls(tuple(map(_column_from_json, stored["columns"])), hashed_texts)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the saved feature encoding is damaged: {error!r}") from error


def _column_from_json(stored: dict[str, Any]) -> NumberColumn | CategoryColumn:
    if stored["kind"] == "text":
        return CategoryColumn(stored["name"], tuple(map(str, stored["categories"])))
    if stored["kind"] != "number":
        raise ValueError(f"unknown kind of column {stored['kind']!r}")
    knots, scores = (tuple(map(float, stored[key])) for key in ("knots", "scores"))
    finite = all(map(math.isfinite, knots + scores))
    if not finite or not 0 < len(knots) == len(scores) or list(knots) != sorted(knots):
        raise ValueError(f"bad knots for column {stored['name']!r}")
    return NumberColumn(stored["name"], knots, scores)


def _validate_columns(frame: pd.DataFrame, names: Sequence[str], graph: str, owner: str) -> None:
    missing = [quote(name) for name in names if name not in frame.columns]
    if missing and {*names} & {*TIMING_COLUMNS} and not {*frame.columns} & {*TIMING_COLUMNS}:
        raise InputError(
            f"{graph}: lacks the timing of its edges, which {owner}: load it with time_column, or "
            f"train without that (--ignore-column {TIMING_GROUP})"
        )
    if missing:
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        raise InputError(
            f"{graph}: lacks the feature {', '.join(missing[:5])}{more}, which {owner}: add it, "
            "or train without it (--ignore-column)"
        )


def _is_numeric(series: pd.Series) -> bool:
    return series.dtype.kind in "biuf"


def parse_numbers(series: pd.Series, name: str, graph: str) -> np.ndarray:
    """Return the column as float64 with NaN for missing values. Raise on text or infinity."""
    if _is_numeric(series):
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, texts = _factorize_as_text(series, ())
        numbers = [parse_number(text) for text in texts]
        if None in numbers:
            raise InputError(
                f"{graph}: column {quote(name)} holds {quote(texts[numbers.index(None)])}, but "
                "is numeric in the source: correct it, or train with it in --categorical"
            )
        values = np.array([*numbers, np.nan], np.float64)[codes]
    if np.isinf(values).any():
        raise InputError(f"{graph}: column {quote(name)} holds an infinite value: correct it")
    return values


def _factorize_as_text(
    series: pd.Series, known_texts: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Return each row's code (-1 is missing), and the distinct values as text.

    A parsed number has lost its spelling, so it takes that of an equal one in `known_texts`.
    """
    codes, distinct = series.factorize()
    texts = [normalize_value(str(value)) for value in distinct]
    if not _is_numeric(series):
        return codes, texts
    spellings = {parse_number(text): text for text in known_texts}
    known_set = set(known_texts)
    pairs = zip(distinct, texts, strict=True)
    return codes, [t if t in known_set else spellings.get(float(v), t) for v, t in pairs]
