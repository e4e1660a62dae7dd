"""The paper's settings for its datasets."""

from collections.abc import Sequence
from typing import Any

from ..data.graph_data import GraphData
from ..settings import Steps

PAPER_SPLITS = {"source_train": 0.6, "source_val": 0.2, "target_train": 0.1, "round_down": True}

# Table 8 of the paper, where it differs from our defaults.
PAPER_SETTINGS: dict[str, dict[str, Any]] = {
    "citation": {"metric": "accuracy"},
    "airport": {"metric": "accuracy", "pooling": "attn", "source_train": 1.0, "source_val": 0.0},
    "twitch": {"metric": "roc_auc", "pooling": "gcn", "k": 1, "epochs": Steps(100)},
    "arxiv": {
        "metric": "accuracy",
        "pooling": "gcn",
        "k": 1,
        "walks": 50,
        "directed": True,
        "hop_direction": "in",
        "walk_direction": "out",
    },
    "arxiv-degree": {
        "metric": "accuracy",
        "pooling": "gcn",
        "k": 1,
        "walks": 50,
        # 40% and 10% of all nodes.
        "source_train": 2 / 3,
        "source_val": 1 / 6,
    },
    "elliptic": {
        "metric": "weighted_f1",
        "pooling": "gcn",
        "walks": 50,
        "directed": True,
        "hop_direction": "in",
        "walk_direction": "out",
    },
    "facebook": {
        "metric": "accuracy",
        "layers": 5,
        "lr": 1e-2,
        "epochs": Steps(200),
        "k": 1,
        "walk_length": 10,
        "walks": 10,
    },
}


def get_paper_settings(sources: Sequence[GraphData], target: GraphData) -> dict[str, Any]:
    """Return the paper's settings if all graphs carry the same `paper_protocol`, else {}."""
    protocol = target.paper_protocol
    if not protocol or any(source.paper_protocol != protocol for source in sources):
        return {}
    dblp_settings = {"epochs": Steps(200)} if sources and sources[0].name == "dblp" else {}
    return {**PAPER_SPLITS, **PAPER_SETTINGS[protocol], **dblp_settings}
