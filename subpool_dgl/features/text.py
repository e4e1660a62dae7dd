"""Tokenization, the hashing trick, and TF-IDF."""

import re
import unicodedata
import zlib
from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

_TOKEN_PATTERN = re.compile(r"\w\w+")


def tokenize_text(text: str) -> list[str]:
    """Return the words of two characters or more, in NFKC form and case-folded."""
    return _TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold())


def hash_texts(texts: Sequence[str], bucket_count: int) -> scipy.sparse.csr_array:
    """Return a unit-norm row per text, of the sublinear term frequencies of its hashed tokens.

    Saved models depend on these exact values: a change here needs a new kind of column.
    """
    tokens = list(map(tokenize_text, texts))
    hashes = np.fromiter((zlib.crc32(token.encode()) for row in tokens for token in row), np.int64)
    indptr = np.cumsum([0, *map(len, tokens)])
    arrays = np.ones(len(hashes), np.float32), hashes % bucket_count, indptr
    counts = scipy.sparse.csr_array(arrays, (len(texts), bucket_count))
    counts.sum_duplicates()
    counts.data = 1 + np.log(counts.data)
    return _normalize_rows(counts)


def compute_idf(counts: scipy.sparse.csr_array) -> Tensor:
    """Return each column's smoothed inverse document frequency."""
    row_count, width = counts.shape
    document_counts = np.bincount(counts.indices, minlength=width)
    return torch.from_numpy(1 + np.log((1 + row_count) / (1 + document_counts))).float()


def compute_tf_idf(counts: scipy.sparse.csr_array, idf: Tensor) -> scipy.sparse.csr_array:
    """Return `counts` times `idf`, with unit-norm rows."""
    weighted = counts.copy()
    weighted.data *= idf.numpy()[counts.indices]
    return _normalize_rows(weighted)


def _normalize_rows(rows: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    entry_rows = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    norms = np.sqrt(np.bincount(entry_rows, np.square(rows.data, dtype=np.float64)))
    rows.data = (rows.data / norms[entry_rows].clip(1e-30)).astype(np.float32)
    return rows
