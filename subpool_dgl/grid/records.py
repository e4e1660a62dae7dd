"""Finished runs: one JSON file each, written atomically and named by what decides its result."""

import hashlib
import json
import platform
from pathlib import Path
from typing import Any

lazy import dgl
lazy import numpy
lazy import torch

from .. import __version__
from ..files import write_json

Record = dict[str, Any]


def compute_key(*identity: Any) -> str:
    text = json.dumps([__version__, *identity], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Records:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        directory.mkdir(parents=True, exist_ok=True)

    def get(self, key: str) -> Record | None:
        """None if the run has not finished, or its file is damaged."""
        try:
            record = json.loads((self.directory / f"{key}.json").read_bytes())
        except FileNotFoundError, ValueError:
            return None
        return record if isinstance(record, dict) and "values" in record else None

    def add(self, key: str, record: Record) -> None:
        if self.get(key) is None:
            write_json(record, self.directory / f"{key}.json")


def get_versions() -> dict[str, str]:
    modules = {"torch": torch, "dgl": dgl, "numpy": numpy}
    return {
        "subpool_dgl": __version__,
        **{name: module.__version__ for name, module in modules.items()},
        "python": platform.python_version(),
    }
