"""Arxiv Time 4 to Time 5 from start to end. The features are generated, so no score is given."""

from collections.abc import Iterator

import subpool_dgl as sp

from . import graphs
from .measure import Row, get_resident_bytes, time_job


def rows() -> Iterator[Row]:
    source, target = graphs.load("arxiv-time-4"), graphs.load("arxiv-time-5")
    seconds = time_job(lambda: sp.compare(source, target, ["sp++"], seeds=1))
    note = f"the whole process peaks at {get_resident_bytes('VmHWM') / 1e9:.2f} GB"
    yield Row("500 epochs, then last layer", "arxiv-time-4 to 5", {"ours": seconds}, notes=note)
