"""`sp.load` against plain pandas scripts, and a period of a log against its own file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dgl
import numpy as np
import pandas as pd
import torch

import subpool_dgl as sp
from subpool_dgl.data.io.tables.writing import write_table

from .measure import Row, race_jobs

NODES, EDGES, LOG_EDGES = 1_000_000, 10_000_000, 20_000_000
VECTORS, WIDTH = 100_000, 768
FEATURES = ["x0", "x1", "x2", "x3"]
Frames = dict[str, pd.DataFrame]


def generate_accounts(count: int, random: np.random.Generator) -> pd.DataFrame:
    ids = [f"acct-{number:07d}" for number in random.permutation(count)]
    nodes = pd.DataFrame({"id": ids, **{x: random.normal(size=count).round(4) for x in FEATURES}})
    nodes["country"] = random.choice(["DE", "FR", "US"], count)
    nodes["label"] = random.choice(["fraud", "ok"], count, p=[0.02, 0.98])
    return nodes


def generate_edges(ends: Frames, count: int, random: np.random.Generator) -> pd.DataFrame:
    picks = {
        end: nodes["id"].sample(count, replace=True, random_state=random)
        for end, nodes in ends.items()
    }
    return pd.DataFrame({end: ids.reset_index(drop=True) for end, ids in picks.items()})


def one_kind(random: np.random.Generator) -> Frames:
    nodes = generate_accounts(NODES, random)
    return {"nodes": nodes, "edges": generate_edges({"from": nodes, "to": nodes}, EDGES, random)}


def two_kinds(random: np.random.Generator) -> Frames:
    users = generate_accounts(NODES * 4 // 5, random)
    merchants = generate_accounts(NODES // 5, random).drop(columns="label")
    edges = generate_edges({"user": users, "merchant": merchants}, EDGES, random)
    return {"nodes_user": users, "nodes_merchant": merchants, "edges": edges}


def vectors(random: np.random.Generator) -> Frames:
    nodes = generate_accounts(VECTORS, random)[["id", "label"]]
    nodes = nodes.assign(embedding=list(random.standard_normal((VECTORS, WIDTH), np.float32)))
    return {
        "nodes": nodes,
        "edges": generate_edges({"from": nodes, "to": nodes}, 10 * VECTORS, random),
    }


def load_with_pandas(directory: Path) -> dgl.DGLGraph:
    files = sorted(directory.iterdir())
    edges, *kinds = map(pd.read_csv if files[0].suffix == ".csv" else pd.read_parquet, files)
    # Of two kinds, the merchants come first, and are the edges' second ends.
    starts = pd.Index(kinds[-1]["id"]).get_indexer(edges.iloc[:, 0]) + sum(map(len, kinds[:-1]))
    ends = pd.Index(kinds[0]["id"]).get_indexer(edges.iloc[:, 1])
    nodes = pd.concat(kinds)
    graph = dgl.graph((torch.from_numpy(starts), torch.from_numpy(ends)), num_nodes=len(nodes))
    feat = np.stack(nodes["embedding"]) if "embedding" in nodes else nodes[FEATURES].to_numpy()
    graph.ndata["feat"] = torch.tensor(feat, dtype=torch.float32)
    graph.ndata["label"] = torch.tensor(pd.factorize(nodes["label"])[0])
    return graph


def period_rows(count: int = LOG_EDGES) -> Iterator[Row]:
    """A month and a quarter of a year's log. The period's own file has its times too."""
    random = np.random.default_rng(0)
    nodes = generate_accounts(count // 20, random)
    edges = generate_edges({"from": nodes, "to": nodes}, count, random)
    edges["amount"] = random.lognormal(4, 1, count).round(2)
    edges["time"] = np.datetime64("2026-01-01T00:00:00") + random.integers(0, 365 * 86_400, count)
    for order, log in (("shuffled", edges), ("in time order", edges.sort_values("time"))):
        with (
            tempfile.TemporaryDirectory() as log_directory,
            tempfile.TemporaryDirectory() as period_directory,
        ):
            write_table(log, Path(log_directory, "edges.parquet"))
            for directory in (log_directory, period_directory):
                write_table(nodes, Path(directory, "nodes.parquet"))
            for length, end in (("a month", "2026-08"), ("a quarter", "2026-10")):
                part = log[log["time"].between("2026-07", end, inclusive="left")]
                write_table(part, Path(period_directory, "edges.parquet"))
                jobs = {
                    "ours": partial(sp.load, f"{log_directory}@2026-07..{end}", time_column="time"),
                    "its own file": partial(sp.load, period_directory, time_column="time"),
                }
                if jobs["ours"]().graph.num_edges() != len(part):
                    raise SystemExit("the graphs differ")
                size = f"{length} of {count / 1e6:g} M edges, {order}"
                yield Row("`load` a period, parquet", size, race_jobs(jobs, 3), 0.67)


def rows() -> Iterator[Row]:
    yield from period_rows()
    for make, ending, size in (
        (one_kind, "csv", "1 M nodes, 10 M edges"),
        (one_kind, "parquet", "1 M nodes, 10 M edges"),
        (two_kinds, "csv", "1 M nodes of two kinds, 10 M edges"),
        (vectors, "parquet", "100,000 vectors of 768, 1 M edges"),
    ):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            for table, frame in make(np.random.default_rng(0)).items():
                write_table(frame, directory / f"{table}.{ending}")
            if not all(
                map(
                    torch.equal,
                    sp.load(directory).graph.edges(),
                    load_with_pandas(directory).edges(),
                )
            ):
                raise SystemExit("the graphs differ")
            seconds = race_jobs(
                {
                    "ours": partial(sp.load, directory),
                    "pandas": partial(load_with_pandas, directory),
                },
                1,
            )
        yield Row(f"`load`, {ending}", size, seconds, 2 if make is one_kind else None)
