"""Builds and combines named feature columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from .container import GraphData

# float64 with NaN for missing values, or text.
type Column = np.ndarray | pd.Categorical
NODE_TYPE_COLUMN = "node kind"
TYPE_COUNT_PATTERN = re.compile(r"type=(.+) count (in|out)")


def get_type_prefix(node_type: str) -> str:
    """Return the prefix of a node type's column names in a graph with several node types."""
    return f"{node_type.lower()}."


def split_matrix(name: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return the float64 columns of `matrix` as `name[i]`, zero-padded to sort in order."""
    digits = len(str(matrix.shape[1] - 1))
    # torch transposes in blocks, and is several times as fast as NumPy.
    columns = torch.from_numpy(matrix).T.contiguous().double().numpy()
    return {f"{name}[{index:0{digits}}]": column for index, column in enumerate(columns)}


def scatter_column(row_count: int, parts: Sequence[tuple[slice | np.ndarray, Column]]) -> Column:
    """Return a column with the values of each (rows, values) in `parts`, and missing elsewhere."""
    first_rows, first = parts[0]
    if len(parts) == 1 and isinstance(first_rows, slice) and len(first) == row_count:
        return first
    if isinstance(first, np.ndarray):
        numbers = np.full(row_count, np.nan)
        for rows, values in parts:
            numbers[rows] = values
        return numbers
    texts = [pd.Categorical(values) for _, values in parts]
    categories = pd.Index(sorted({name for text in texts for name in text.categories}), object)
    codes = np.full(row_count, -1)
    for (rows, _), text in zip(parts, texts, strict=True):
        codes[rows] = map_codes(categories.get_indexer(text.categories), text.codes)
    return pd.Categorical.from_codes(codes, categories)


def map_codes(values: np.ndarray, codes: np.ndarray, missing: float = -1) -> np.ndarray:
    """Return `values[codes]`, with `missing` where a code is -1."""
    return np.append(values, missing)[codes]


def build_type_column(counts: Mapping[str, int]) -> pd.Categorical:
    """Return each node's type, where nodes are grouped by type in the order of `counts`."""
    names = pd.Index(sorted(counts), object)
    codes = np.repeat(names.get_indexer(list(counts)), list(counts.values()))
    return pd.Categorical.from_codes(codes, names)


def stack_columns(columns: Mapping[str, Column]) -> tuple[pd.DataFrame, torch.Tensor | None]:
    """Return the columns sorted by name, and the numeric ones as a float32 tensor with NaN as 0."""
    names = sorted(columns)
    numeric = [name for name in names if isinstance(columns[name], np.ndarray)]
    if not numeric:
        return pd.DataFrame({name: columns[name] for name in names}), None
    block = np.stack([columns[name] for name in numeric])
    frame = pd.DataFrame(block.T, columns=numeric, copy=False)
    for index, name in enumerate(names):
        if isinstance(columns[name], pd.Categorical):
            frame.insert(index, name, columns[name])
    return frame, torch.from_numpy(block).float().T.contiguous().nan_to_num_()


def add_model_columns(
    data: GraphData, names: Collection[str], text_names: Collection[str]
) -> GraphData:
    """Return `data` with a fitted model's columns that its reader omitted or converted.

    Column roles are inferred per graph, so a training feature may look like an id here.

    Args:
        names: all of the model's columns.
        text_names: those of them that the model reads as text.
    """
    extra = pd.DataFrame() if data.extra_columns is None else data.extra_columns
    present = () if data.columns is None else data.columns
    added = {name: extra[name] for name in names if name in extra and name not in present}
    added |= {name: extra[name] for name in text_names if name in extra}
    if any(map(TYPE_COUNT_PATTERN.fullmatch, [*present, *extra])):
        # Edge types that this graph lacks have a count of 0.
        absent = (name for name in names if name not in present and name not in added)
        zeros = np.zeros(data.graph.num_nodes())
        added |= dict.fromkeys(filter(TYPE_COUNT_PATTERN.fullmatch, absent), zeros)
    if not added:
        return data
    columns = pd.DataFrame(added) if data.columns is None else data.columns.assign(**added)
    return replace(data, columns=columns)
