"""What a cell of a grid can show."""

from typing import Any

from ..data.graph_data import GraphData
from ..diagnostics.discrepancy import cmd, node_discrepancy, subgraph_discrepancy
from ..diagnostics.projection import project_to_2d
from ..errors import InputError
from ..estimators.estimator import Estimator
from ..evaluation.job import Job
from ..evaluation.methods import build_khop, build_random_walk
from ..evaluation.run import Run
from ..features.labels import read_labels
from ..features.prepared import GraphStore
from ..nn.messages import MessageGraph
from ..training.metrics import METRICS, Metric

Values = dict[str, Any]

_DISTANCES = ("lambda", "epsilon_khop", "epsilon_walk")
VALUES = {
    "scores": ("score", "majority", *METRICS),
    "discrepancy": ("cmd", *_DISTANCES, *(f"{name}_median" for name in _DISTANCES)),
    "points": ("points",),
    "statistics": ("nodes", "edges", "classes", "density", "mean_degree", "max_degree"),
}
MEASURE_BY_VALUE = {value: measure for measure, values in VALUES.items() for value in values}


def measure_scores(job: Job, run: Run) -> Values:
    if run.held_out is None:
        raise InputError(f"{job.target.name} has no held-out labels to score")
    metric_scores = {
        name: run.held_out.compute_score(Metric(name, job.metric.positive)) for name in METRICS
    }
    return {"score": run.score, "majority": run.majority, **metric_scores}


def measure_discrepancy(job: Job, model: Estimator, seed: int, store: GraphStore) -> Values:
    """Return the discrepancies between the first source's embeddings and the target's."""
    graphs = job.sources[0], job.target
    source, target = (model.embed(data, store) for data in graphs)
    prepared = [model.prepare_inputs(data, store) for data in graphs]
    results = {"lambda": node_discrepancy(source, target, seed=seed)}
    for name, sampler in (
        ("khop", build_khop(job.settings)),
        ("walk", build_random_walk(job.settings)),
    ):
        first, second = (graph.get_matrix(sampler, seed) for graph in prepared)
        results[f"epsilon_{name}"] = subgraph_discrepancy(first, source, second, target, seed=seed)
    return {
        "cmd": cmd(source, target),
        **{name: result.mean for name, result in results.items()},
        **{f"{name}_median": result.median for name, result in results.items()},
    }


def project_points(job: Job, model: Estimator, seed: int, store: GraphStore) -> Values:
    """Return a sample of the target's labeled nodes projected to 2D, by class."""
    embeddings, labels = model.embed(job.target, store), read_labels(job.target)
    classes = labels[labels >= 0].unique().tolist()
    by_class = {
        str(job.classes[c] if c < len(job.classes) else c): embeddings[labels == c] for c in classes
    }
    plane = project_to_2d(by_class, sample_size=max(1, 2000 // len(classes)))
    return {"points": {name: values.round(4).tolist() for name, values in plane.items()}}


def measure_statistics(data: GraphData, directed: bool) -> Values:
    """Return the statistics of the graph with merged edges and a loop on each node."""
    pattern, labels = MessageGraph(data.graph, directed).pattern, read_labels(data)
    node_count, edge_count = pattern.row_count, len(pattern.indices)
    return {
        "nodes": node_count,
        "edges": edge_count,
        "classes": len(labels[labels >= 0].unique()),
        "density": edge_count / max(1, node_count * (node_count - 1)),
        "mean_degree": edge_count / max(1, node_count),
        "max_degree": int(pattern.transposed.row_sizes.max(initial=0)),
    }
