"""Synthetic graphs that have the same classes and differ in structure."""

from dataclasses import dataclass

import dgl
import numpy as np
import torch

from .container import GraphData


@dataclass(frozen=True)
class BlockModel:
    """A degree-corrected stochastic block model with Gaussian features.

    Attributes:
        class_prior: the probability of each class.
        degree: the mean degree.
        homophily: the fraction of edges that stay within a class.
        degree_skew: the Zipf exponent of the nodes' degree weights; 0 makes them uniform.
        signal: the norm of a class's mean feature vector. The noise has unit variance per feature.
    """

    node_count: int = 2000
    class_prior: tuple[float, ...] = (0.25, 0.25, 0.25, 0.25)
    degree: float = 6.0
    homophily: float = 0.8
    degree_skew: float = 0.0
    feature_count: int = 32
    signal: float = 1.0

    def generate_graph(self, seed: int, name: str = "generated") -> GraphData:
        rng = np.random.default_rng(seed)
        class_count = len(self.class_prior)
        labels = rng.choice(class_count, self.node_count, p=self.class_prior)
        weights = rng.permutation(np.arange(1.0, self.node_count + 1) ** -self.degree_skew)
        src = rng.integers(self.node_count, size=int(self.node_count * self.degree / 2))
        dst = src.copy()
        is_intra = rng.random(len(src)) < self.homophily
        for label in range(class_count):
            for same_class in (True, False):
                edges = np.flatnonzero((labels[src] == label) & (is_intra == same_class))
                pool = np.flatnonzero((labels == label) == same_class)
                if len(pool):
                    dst[edges] = rng.choice(pool, len(edges), p=weights[pool] / weights[pool].sum())
        # The classes' means do not depend on the seed, so that all graphs share them.
        shape = class_count, self.feature_count
        means = np.random.default_rng(0).standard_normal(shape, np.float32)
        means *= self.signal / np.linalg.norm(means, axis=1, keepdims=True)
        features = rng.standard_normal((self.node_count, self.feature_count), np.float32)
        features += means[labels]
        graph = dgl.graph((torch.from_numpy(src), torch.from_numpy(dst)), num_nodes=self.node_count)
        graph.ndata.update(feat=torch.from_numpy(features), label=torch.from_numpy(labels))
        return GraphData(graph, name=name)


def generate_demo_pair() -> tuple[GraphData, GraphData]:
    """Return a dense source with uniform degrees, and a sparse target with skewed degrees."""
    source = BlockModel(degree=10, homophily=0.85, signal=0.7)
    target = BlockModel(degree=3, homophily=0.95, degree_skew=0.8, signal=0.7)
    return source.generate_graph(1, "dense source"), target.generate_graph(2, "sparse target")
