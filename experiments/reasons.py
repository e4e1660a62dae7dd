"""Whether reasons are faithful: `python -m experiments.reasons [PART]`.

The real pairs are read from `pairs/` in SUBPOOL_DATA. Each part prints a Markdown table.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import dgl
import numpy as np
import pandas as pd
import scipy.sparse
import torch

import subpool_dgl as sp

from .honesty import PAIRS, keep_labels, labelled_ids, load_real_pair, print_parts, run_default_job

# Each one's kind of reason, and its column.
CAUSES = {"own column": "amount", "neighbours' column": "age", "neighbours' labels": None}
FLAGGED = 30
DRAWS = 3


def generate_planted_graph(
    cause: str, seed: int, nodes: int = 2000, grouped: bool = False
) -> sp.GraphData:
    """Accounts with twelve columns. A tenth are fraud, for this one cause and a little by chance.

    If `grouped`, most links stay within groups of ten, whose numbers are alike.
    """
    random, groups = np.random.default_rng(seed), np.arange(nodes) // 10

    def draw_normal() -> np.ndarray:
        values = random.normal(size=nodes)
        return 0.9 * values[10 * groups] + 0.45 * random.normal(size=nodes) if grouped else values

    table = pd.DataFrame({"id": np.arange(nodes)}).assign(
        **{f"noise {i}": draw_normal() for i in range(9)},
        amount=np.exp(6 + draw_normal()).round(2),
        age=(50 + 10 * draw_normal()).round(),
        country=random.choice(["DE", "FR", "NL"], nodes, p=[0.6, 0.3, 0.1]),
    )
    src, dst = random.integers(nodes, size=(2, 2 * nodes))
    stays = grouped & (random.random(len(src)) < 0.95)
    dst[stays] = 10 * groups[src[stays]] + dst[stays] % 10
    risk = np.log(table["amount"].to_numpy())
    if cause == "neighbours' column":
        links = scipy.sparse.coo_array((np.ones(len(src)), (src, dst)), (nodes, nodes))
        links = links + links.T
        risk = links @ (50 - table["age"].to_numpy()) / links.sum(1).clip(1)
    risk += 0.3 * risk.std() * random.normal(size=nodes)
    if cause == "neighbours' labels":
        # Fraud deals with fraud, nobody has more links for it, and no column tells.
        risk = random.random(nodes)
        for side in (risk > np.quantile(risk, 0.9), risk <= np.quantile(risk, 0.9)):
            stays = side[src] & (random.random(len(src)) < 0.9)
            dst[stays] = random.choice(np.flatnonzero(side), stays.sum())
    table["label"] = np.where(risk > np.quantile(risk, 0.9), "fraud", "ok")
    return sp.from_tables(table, pd.DataFrame({"source": src, "target": dst}))


def find_flagged_nodes(model: Any, graph: sp.GraphData, count: int) -> tuple[np.ndarray, int]:
    """The nodes without a label that rank highest for the rarest class, and that class."""
    class_index = int(np.argmin(model.ensemble.schema.class_prior))
    order = model.predict_log_proba(graph)[:, class_index].argsort(descending=True).numpy()
    return order[graph.graph.ndata["label"].numpy()[order] < 0][:count], class_index


def measure_recovery(cause: str, method: str, seed: int, **shape: Any) -> list[float]:
    """Of the flagged nodes: those with the cause among their first three reasons, those that are
    fraud, and the first share among the second. Half of the target's labels are known, and a tenth
    of the other nodes are flagged."""
    source, truth = (generate_planted_graph(cause, 2 * seed + i, **shape) for i in range(2))
    nodes = truth.graph.num_nodes()
    target = keep_labels(truth, np.arange(0, nodes, 2))
    model: Any = run_default_job(source, target, method, seed).model
    ids, fraud = find_flagged_nodes(model, target, nodes // 20)
    table = model.explain(target, ids, "fraud", top=3)
    is_cause = (table["kind"] == cause) & (table["column"].fillna("") == (CAUSES[cause] or ""))
    is_fraud = truth.graph.ndata["label"].numpy()[ids] == fraud
    is_found = np.isin(ids, table["id"][is_cause & (table["contribution"] > 0)].astype(int))
    return [is_found.mean(), is_fraud.mean(), is_found[is_fraud].mean()]


def measure_causes(seeds: range) -> Iterator[list[Any]]:
    yield ["links", "cause", "method", "% found", "% that are fraud", "% found among those"]
    for links, (cause, column) in product(("random", "in groups"), CAUSES.items()):
        for method in ("auto", "sp++", "xgbgraph") if column else ("auto",):
            results = [
                measure_recovery(cause, method, seed, grouped=links != "random") for seed in seeds
            ]
            yield [links, cause, method, *100 * np.mean(results, axis=0)]


def ablate_reasons(data: Any, node: int, reasons: Any, random: np.random.Generator) -> sp.GraphData:
    """A copy in which these kinds and columns have the median or the commonest value."""
    columns, labels = data.columns.copy(), data.graph.ndata["label"].clone()
    src, dst = (end.numpy() for end in data.graph.edges())
    near = np.setdiff1d(np.concatenate([dst[src == node], src[dst == node]]), [node])
    for kind, name in reasons:
        if kind == "neighbours' labels":
            around = np.concatenate([near, dst[np.isin(src, near)], src[np.isin(dst, near)]])
            labels[around] = -1
        elif kind.endswith("links"):
            rewired_nodes = [node] if kind == "links" else near
            src, dst = _set_median_degree(src, dst, rewired_nodes, node, len(labels), random)
        else:
            cells = data.columns[name]
            typical = cells.median() if cells.dtype.kind == "f" else cells.mode()[0]
            columns.loc[[node] if kind == "own column" else near, name] = typical
    graph = dgl.graph((torch.from_numpy(src), torch.from_numpy(dst)), num_nodes=len(labels))
    graph.ndata["label"] = labels
    return replace(data, graph=graph, columns=columns)


def _set_median_degree(
    src: np.ndarray, dst: np.ndarray, rewired_nodes: Any, node: int, nodes: int, random: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges after giving each of `rewired_nodes` the median degree.

    A node loses random links, but not the one to `node`, or gains links to nodes two hops away, so
    that its neighborhood stays similar. If it has no such nodes, the new links lead anywhere.
    """
    links = scipy.sparse.csr_array((np.ones(len(src), bool), (src, dst)), (nodes, nodes))
    links = links + links.T
    typical, lost, gained = int(np.median(np.diff(links.indptr))), [], []
    for one in rewired_nodes:
        others = random.permutation(links.indices[links.indptr[one] : links.indptr[one + 1]])
        lost += [(one, other) for other in others[typical:] if other != node]
        if len(others) < typical:
            nearby = np.setdiff1d(links[others].indices, [*others, one])
            added = random.permutation(nearby if len(nearby) else nodes)[: typical - len(others)]
            gained += [(one, other) for other in added]
    (first, second), new = (np.array(edges, np.int64).reshape(-1, 2).T for edges in (lost, gained))
    keep_mask = ~np.isin(src * nodes + dst, [first * nodes + second, second * nodes + first])
    return np.append(src[keep_mask], new[0]), np.append(dst[keep_mask], new[1])


def measure_log_odds_drop(model: Any, graph: Any, count: int, seed: int) -> np.ndarray:
    """The mean fall in log-odds among flagged nodes: by their first three reasons, and by three
    drawn from all that a node could have."""
    random, (nodes, class_index) = (
        np.random.default_rng(seed),
        find_flagged_nodes(model, graph, 100),
    )
    table = model.explain(graph, graph.node_ids[nodes], model.classes_[class_index], top=3)
    names = model.ensemble.schema.features.encoding.column_names
    every = [(kind, name) for kind in ("own column", "neighbours' column") for name in names]
    every += [("links", None), ("neighbours' links", None)]
    every += [("neighbours' labels", None)] * model.ensemble.reads_labels

    def compute_log_odds(data: sp.GraphData, node: int) -> float:
        scores = model.predict_log_proba(data)[node]
        return float(
            scores[class_index] - scores[torch.arange(len(scores)) != class_index].logsumexp(0)
        )

    results = []
    for node in random.choice(nodes, count, replace=False):
        reasons = table[(table["id"] == graph.node_ids[node]) & (table["contribution"] > 0)]
        first = list(zip(reasons["kind"], reasons["column"], strict=True))
        drawn = [[every[i] for i in random.choice(len(every), 3, False)] for _ in range(DRAWS)]
        after = [
            compute_log_odds(ablate_reasons(graph, node, some, random), node)
            for some in (first, *drawn)
        ]
        results.append(compute_log_odds(graph, node) - np.array([after[0], np.mean(after[1:])]))
    return np.mean(results, axis=0)


def measure_pairs(seeds: range) -> Iterator[list[Any]]:
    yield ["pair", "method", "fall by the first three", "by three at random", "ratio"]
    for name in PAIRS:
        source, truth = load_real_pair(name)
        for method in ("auto", "sp++"):
            results = []
            for seed in seeds:
                known = np.random.default_rng(seed).permutation(labelled_ids(truth))[:300]
                target = keep_labels(truth, known)
                model = run_default_job(source, target, method, seed).model
                results.append(measure_log_odds_drop(model, target, FLAGGED, seed))
            first, drawn = np.mean(results, axis=0)
            yield [name, method, f"{first:.2f}", f"{drawn:.2f}", first / drawn]


if __name__ == "__main__":
    print_parts({"causes": (measure_causes, 3), "pairs": (measure_pairs, 1)}, __doc__)
