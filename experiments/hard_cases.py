"""Generated pairs on which plain transfer, or pooling, goes wrong."""

from functools import partial

import torch

from subpool_dgl.data.graph_data import GraphData
from subpool_dgl.data.synthetic import BlockModel

RARE = (0.98, 0.02)


def shuffled_source() -> GraphData:
    source = BlockModel(degree=10, homophily=0.85).generate_graph(0)
    labels = source.graph.ndata["label"]
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    source.graph.ndata["label"] = labels[order]
    return source


shuffled_target = partial(BlockModel(degree=4, degree_skew=0.5).generate_graph, 1)
unlike_source = partial(BlockModel(degree=8, homophily=0.05, signal=1.5).generate_graph, 0)
unlike_target = partial(
    BlockModel(degree=4, homophily=0.1, degree_skew=0.5, signal=1.5).generate_graph, 1
)
hubs_source = partial(
    BlockModel(degree=3, homophily=0.25, degree_skew=1.5, signal=2).generate_graph, 0
)
hubs_target = partial(
    BlockModel(degree=4, homophily=0.25, degree_skew=1.5, signal=2).generate_graph, 1
)
rare_source = partial(
    BlockModel(5000, RARE, degree=8, homophily=0.97, signal=1.5).generate_graph, 0
)
rare_target = partial(
    BlockModel(5000, RARE, degree=4, homophily=0.97, degree_skew=0.6, signal=1.5).generate_graph, 1
)


def hard_case(name: str) -> tuple[GraphData, GraphData]:
    return globals()[f"{name}_source"](), globals()[f"{name}_target"]()
