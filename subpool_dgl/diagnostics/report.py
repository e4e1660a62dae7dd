"""A self-contained HTML report on one transfer job."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import jinja2
import numpy as np
import torch

from ..data.graph_data import GraphData
from ..ensemble.held_out import HeldOutPredictions
from ..ensemble.members.network import NetworkMember
from ..estimators.estimator import Estimator
from ..features.labels import read_labels
from ..features.prepared import GraphStore
from ..files import PathLike, atomic_write
from ..nn.pooling import SubgraphPool
from ..review.queue import build_explained_rows
from ..review.ranking import Ranking
from ..sampling import RandomWalk
from ..training.metrics import Metric
from . import charts
from .changes import find_column_changes
from .discrepancy import cmd
from .projection import project_to_2d
from .verdict import Verdict

MAX_CURVES, TOP_NODE_COUNT, MAX_CHANGES = 5, 10, 10
# A precision on fewer labels is not shown.
MIN_REVIEWED_LABELS = 10
QUEUE_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Report:
    """The results of one run, and the graphs and the model that the page is rendered from."""

    method: str
    model: Estimator
    sources: Sequence[GraphData]
    target: GraphData
    held_out: HeldOutPredictions | None
    verdict: Verdict | None
    metric: Metric
    is_representative: bool = True
    of_class: str | None = None
    store: GraphStore = field(default_factory=GraphStore)

    def write(self, path: PathLike) -> None:
        loader, undefined = jinja2.PackageLoader(__package__, "."), jinja2.StrictUndefined
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=undefined)
        environment.filters["figure"] = lambda x, n: "" if math.isnan(x) else f"{x:.{n}f}"
        roles = ({"source": self.sources} if self.sources else {}) | {"target": [self.target]}
        with self.model.activate(), warnings.catch_warnings():
            # The tables show in full any name that the charts' font cannot.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            page = environment.get_template("report.html").render(
                report=self,
                metric=self.metric.name,
                **self._build_queue_section(),
                candidates=sorted(
                    self.model.candidates_, key=lambda c: (-c.weight, bool(c.left_out), c.loss)
                ),
                classes=self.held_out.compute_class_results() if self.held_out else [],
                curves=charts.plot_learning_curves(_collect_curves(self.model))
                if self.model.history_
                else None,
                **self._build_graph_section(roles),
            )
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")

    def _build_queue_section(self) -> dict[str, Any]:
        """Return the template's values for the score, the queue and the changed columns."""
        schema, held_out = self.model.ensemble.schema, self.held_out
        rarest = schema.classes[np.argmin(schema.class_prior or 0)]
        class_index = schema.get_class_index(self.of_class, default=rarest)
        split = self.model.create_inference_split(self.target)
        ranking = Ranking.from_predictor(self.model, split, class_index, self.store)
        rows = torch.arange(len(ranking.ids))[:TOP_NODE_COUNT]
        is_scored = held_out is not None and not math.isnan(held_out.compute_score(self.metric))
        return {
            "class_name": schema.classes[class_index],
            "score": held_out.compute_score(self.metric) if held_out and is_scored else None,
            "interval": held_out.compute_interval(self.metric) if held_out and is_scored else None,
            "unlabelled": len(ranking.ids),
            "lengths": [*self._iterate_queue_lengths(ranking)],
            "top": build_explained_rows(self.model, split, ranking, rows, self.store).to_dict(
                "records"
            ),
            "changes": find_column_changes(schema.profiles, self.target)[:MAX_CHANGES],
            "compared": len(schema.profiles),
            "priors": (
                schema.class_prior[class_index]
                if class_index < len(schema.class_prior)
                else math.nan,
                _compute_class_prior([self.target]).get(str(schema.classes[class_index]), math.nan),
            ),
        }

    def _iterate_queue_lengths(self, ranking: Ranking) -> Iterator[tuple[float, ...]]:
        """Yield for each fraction: it, the held-out precision and recall there, and the length and
        the expected hits of such a queue.
        """
        classes, hits = self.model.ensemble.schema.classes, torch.zeros(0)
        if self.held_out and self.is_representative:
            outputs = self.held_out.remap_classes(classes, self.target)
            order = outputs.log_probabilities[:, ranking.class_index].argsort(descending=True)
            hits = (outputs.labels[order] == ranking.class_index).cumsum(0).double()
        for fraction in QUEUE_FRACTIONS:
            reviewed_count, length = round(fraction * len(hits)), round(fraction * len(ranking.ids))
            is_shown = reviewed_count >= MIN_REVIEWED_LABELS
            hit_count = hits[reviewed_count - 1] if is_shown else torch.tensor(math.nan)
            estimate = ranking.estimate
            expected = estimate.hits[length - 1] if estimate and length else math.nan
            if not (hit_count.isnan() and math.isnan(expected)):
                rates = hit_count / reviewed_count, hit_count / hits[-1:].sum()
                yield fraction, *map(float, rates), length, expected

    @torch.no_grad()
    def _build_graph_section(self, roles: Mapping[str, Sequence[GraphData]]) -> dict[str, Any]:
        """Return the charts of the graphs, and of the embeddings before and after pooling."""
        ensemble, pooling = self.model.ensemble, None
        for _, member in sorted(
            zip(ensemble.weights, ensemble.members, strict=True), key=itemgetter(0)
        ):
            if isinstance(member, NetworkMember) and member.network.architecture.sampler:
                pooling = member
        degrees, before, after = {}, {}, {}
        for role, graphs in roles.items():
            results = []
            for data in graphs:
                graph = self.model.prepare_inputs(data, self.store)
                if pooling:
                    nodes = pooling.network.to(graph.device).eval().encode_nodes(graph).cpu()
                    pooled = pooling.compute_embeddings(graph)
                else:
                    nodes = self.model.embed(data, self.store)
                    pooled = SubgraphPool()(graph.get_matrix(RandomWalk(), self.model.seed), nodes)
                graph_degrees = torch.from_numpy(graph.messages.pattern.row_sizes - 1)
                results.append((graph_degrees, nodes, pooled))
            degrees[role], before[role], after[role] = map(torch.cat, zip(*results, strict=True))
        views = {"Before pooling": before, "After pooling": after}
        priors = {role: _compute_class_prior(graphs) for role, graphs in roles.items()}
        return {
            "graphs": charts.plot_graph_statistics(
                {role: values.numpy() for role, values in degrees.items()}, priors
            ),
            "embeddings": charts.plot_embeddings(
                {title: project_to_2d(view) for title, view in views.items()}
            ),
            "cmd": [cmd(view["source"], view["target"]) for view in views.values() if self.sources],
            "member": pooling.name if pooling and self.model.candidates_ else "",
            "pools": pooling is not None,
        }


def _compute_class_prior(graphs: Sequence[GraphData]) -> dict[str, float]:
    counts: dict[str, int] = {}
    for data in graphs:
        labels = read_labels(data)
        for label, count in enumerate(labels[labels >= 0].bincount().tolist()):
            name = data.class_names[label] if data.class_names else str(label)
            counts[name] = counts.get(name, 0) + count
    return {name: count / sum(counts.values()) for name, count in counts.items() if count}


def _collect_curves(model: Estimator) -> dict[str, dict[str, Sequence[float]]]:
    histories = list(model.history_.items())[:MAX_CURVES]
    return {
        "Training loss": {name: history.losses for name, history in histories},
        "Validation score": {name: history.scores for name, history in histories if history.scores},
    }
