"""Synthetic nodes and edges tables, with their true labels."""

import numpy as np
import pandas as pd

import subpool_dgl as sp
from subpool_dgl.data.synthetic import BlockModel


class Tables:
    """Two classes, with four noisy features and an amount.

    Args:
        labeled_fraction: the fraction of the nodes that have a label.
    """

    def __init__(
        self,
        seed,
        labeled_fraction=1.0,
        node_count=400,
        class_prior=(0.5, 0.5),
        prefix=None,
        signal=1.2,
    ):
        rng = np.random.default_rng(seed)
        model = BlockModel(
            node_count, class_prior, degree=4, homophily=0.93, feature_count=4, signal=signal
        )
        graph = model.generate_graph(seed).graph
        self.truth = np.array(["ok", "bad"])[graph.ndata["label"]]
        ids = np.array([f"{prefix or f'g{seed}-'}{i}" for i in range(node_count)])
        self.nodes = pd.DataFrame(graph.ndata["feat"].numpy(), columns=list("abcd")).assign(
            amount=rng.lognormal(4 + (self.truth == "bad") * (signal > 0), 1).round(2),
            label=np.where(rng.random(node_count) < labeled_fraction, self.truth, None),
        )
        self.nodes.insert(0, "id", ids)
        self.edges = pd.DataFrame({"from": ids[graph.edges()[0]], "to": ids[graph.edges()[1]]})

    def build_graph(self, **columns):
        return sp.from_tables(self.nodes.assign(**columns), self.edges)

    def write(self, directory, **columns):
        directory.mkdir(exist_ok=True)
        self.nodes.assign(**columns).to_csv(directory / "nodes.csv", index=False)
        self.edges.to_csv(directory / "edges.csv", index=False)
        return str(directory)

    def compute_accuracy(self, model, graph):
        """Return the accuracy in percent on the unlabeled nodes."""
        table = model.predictions(graph)
        is_unlabeled = table["label"].isna().to_numpy() if "label" in table else slice(None)
        return 100 * (table["prediction"] == self.truth)[is_unlabeled].mean()
