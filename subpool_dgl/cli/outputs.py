"""The files that commands write."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import pandas as pd

from ..errors import InputError
from ..files import check_writable
lazy from ..data.io.tables.writing import write_table
lazy from ..data.loading import list_input_files


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[str | Path]) -> None:
    """Refuse, before any work, a path that cannot be written or whose content would be lost."""
    roles = {path.resolve(): "an input" for name in inputs for path in list_input_files(name)}
    for path in filter(None, outputs):
        check_writable(path)
        if path.resolve() in roles:
            raise InputError(f"cannot write {path}: it is also {roles[path.resolve()]}")
        roles[path.resolve()] = "another output"


def write_predictions(table: pd.DataFrame, path: Path, rank_by: str | None) -> None:
    if rank_by is not None:
        prefix = "probability_"
        check_rank_class(
            rank_by, [name.removeprefix(prefix) for name in table if name.startswith(prefix)]
        )
        # Where a probability has rounded to 1, the others still tell the nodes apart.
        others = table.filter(like=prefix).drop(columns=prefix + rank_by).sum(axis=1).to_numpy()
        table = table.iloc[np.lexsort([others, -table[prefix + rank_by].to_numpy()])]
    write_nodes(table, path)


def check_rank_class(rank_by: str, classes: Sequence[Any]) -> None:
    if rank_by not in map(str, classes):
        raise InputError(f"--rank-by {rank_by!r} is not one of the classes {list(classes)}")


def write_nodes(table: pd.DataFrame, path: Path) -> None:
    write_table(table.reset_index(), path)
    print(f"Wrote {len(table):,} rows to {path}")
