"""Named datasets: the paper's graphs, further pairs, and the Open Graph Benchmark's nodes.

Each dataset module has `get_raw_files(name)` and `load(name)`. torch and DGL are imported only when
a graph is built, so that name lookups are fast.
"""

import re
from dataclasses import replace
from types import ModuleType

from ...errors import InputError
from . import (
    acdne,
    airport,
    arxiv,
    arxiv_degree,
    cache,
    citation,
    elliptic,
    facebook,
    ogbn,
    tolokers,
    twitch,
)
from .download import is_downloaded
lazy from ..container import GraphData

_FAMILIES = {
    "citation": citation,
    "airport": airport,
    "twitch": twitch,
    "facebook": facebook,
    "arxiv": arxiv,
    "arxiv-degree": arxiv_degree,
    "elliptic": elliptic,
}
_FAMILY_OF = {name: family for family, module in _FAMILIES.items() for name in module.NAMES}
_OTHERS = {name: module for module in (acdne, tolokers) for name in module.NAMES}
NAMES: tuple[str, ...] = (*_FAMILY_OF, *_OTHERS)
CHOICES = "acm, dblp, usa, europe, brazil and the others that `subpool datasets` lists"


def get_family(name: str) -> str | None:
    """Return the paper's dataset family of `name`, or None. Whole `ogbn-*` graphs have none."""
    return "elliptic" if elliptic.parse_snapshots(name.lower()) else _FAMILY_OF.get(name.lower())


def is_dataset(name: str) -> bool:
    """Return whether `name`, in any letter case, is in `NAMES`, `elliptic-A-B` or `ogbn-*`."""
    name = name.lower()
    return bool(name in _OTHERS or get_family(name) or re.fullmatch(r"ogbn-[a-z0-9]+", name))


def is_present(name: str) -> bool:
    """Return whether `name` would load without a download. File contents are not verified."""
    try:
        files = _get_module(name).get_raw_files(name.lower())
        if files.find_local() is not None:
            return True
    except InputError:  # No such dataset, no ogb, or only some of the files.
        return False
    return cache.has_entry(files.dataset, files.get_cache_key()) or is_downloaded(files)


def load_dataset(name: str) -> GraphData:
    """Load a dataset from the cache, from `SUBPOOL_DATA`, or by downloading it."""
    data = _get_module(name).load(name.lower())
    return replace(data, dataset=(data.name, get_family(name)))


def _get_module(name: str) -> ModuleType:
    if not is_dataset(name):
        raise InputError(f"no dataset is named {name!r}: choose from {CHOICES}")
    return _OTHERS.get(name.lower()) or _FAMILIES.get(get_family(name) or "", ogbn)
