"""The paper's five time periods of ogbn-arxiv."""

from dataclasses import replace

lazy import dgl
lazy import torch

from ...errors import check_count
from ..io.readers import to_text
from . import ogbn
from .raw_files import RawFiles
lazy from ..container import GraphData

# Each period's first and last year.
PERIODS = ((2005, 2007), (2008, 2010), (2011, 2014), (2015, 2017), (2018, 2020))
NAMES = {f"arxiv-time-{period}": period for period in range(1, len(PERIODS) + 1)}


def get_raw_files(name: str) -> RawFiles:
    return ogbn.get_raw_files("ogbn-arxiv")


def load(name: str) -> GraphData:
    data = ogbn.load("ogbn-arxiv")
    return replace(time_period(data.graph, NAMES[name]), class_names=data.class_names)


def time_period(whole: dgl.DGLGraph, period: int) -> GraphData:
    """Return Time `period` (1 to 5) of the whole graph, which has `feat`, `label` and `year`.

    The result has every paper up to the period's last year, and labels on the period's own
    papers only. Its node ids are the nodes' indices in `whole`.
    """
    check_count("period", period, 1, len(PERIODS))
    first, last = PERIODS[period - 1]
    year = whole.ndata["year"].flatten()
    keep_mask = year <= last
    new_ids = keep_mask.cumsum(0) - 1
    edges = torch.stack(whole.edges()).long()
    citing, cited = new_ids[edges[:, keep_mask[edges].all(0)]]
    graph = dgl.graph((citing, cited), num_nodes=int(keep_mask.sum()))
    graph.ndata["feat"] = whole.ndata["feat"][keep_mask].float()
    label = whole.ndata["label"].flatten().long().masked_fill(year < first, -1)
    graph.ndata.update(label=label[keep_mask], year=year[keep_mask])
    node_ids = to_text(keep_mask.nonzero().flatten().cpu().numpy())
    return GraphData(graph, node_ids, name=f"arxiv-time-{period}")
