"""Every command and public call, on a tiny and a large pair of tables that were not tuned to."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import subpool_dgl as sp
from subpool_dgl.data.synthetic import BlockModel

from .measure import Row, format_duration, time_job
from .startup import python

SIZES = (80, 50_000)
SHORT_RUN_FLAGS = "--epochs 50 --finetune-epochs 50 --target-train 0.1"
GRID = """
rows = ["erm", "sp++"]
columns = [{ target_train = 0.05 }, { target_train = 0.1 }]
settings = { source = "a", target = "b", seeds = 1, epochs = 50, finetune_epochs = 50 }
"""


def write_tables(directory: Path, nodes: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    shape = BlockModel(nodes, (0.6, 0.3, 0.1), degree=9, degree_skew=0.55, feature_count=13)
    graph, random = shape.generate_graph(seed).graph, np.random.default_rng(seed)
    ids = np.array([f"user {number:x}" for number in random.permutation(nodes)])
    table = pd.DataFrame(graph.ndata["feat"].numpy().round(3)).add_prefix("x")
    table.insert(0, "id", ids)
    table["town"] = [f"town {number}" for number in random.zipf(1.5, nodes) % min(300, nodes // 8)]
    table["label"] = np.array(["low", "middle", "high"])[graph.ndata["label"]]
    edges = pd.DataFrame({"from": ids[graph.edges()[0]], "to": ids[graph.edges()[1]]})
    directory.mkdir()
    table.to_csv(directory / "nodes.csv", index=False)
    edges.to_csv(directory / "edges.csv", index=False)
    return table, edges


def create_calls(directory: Path, nodes: int) -> dict[str, Callable[[], Any]]:
    frames, _ = (write_tables(directory / name, nodes, seed) for seed, name in enumerate("ab"))
    (directory / "grid.toml").write_text(GRID)
    source, target = (
        sp.split(sp.load(directory / "a")),
        sp.split(sp.load(directory / "b"), 0.1, 0.1),
    )
    model, file = sp.SubgraphClassifier().fit(source, epochs=1), directory / "model"
    matrix, x = sp.RandomWalk()(target.graph), model.embed(target)
    sampler, ids = sp.SubgraphSampler(target.graph, matrix), target.graph.nodes()[:1024]
    batched = sp.SubgraphClassifier(batch_size=1024)
    transfer = (
        f"transfer --source {directory}/a --target {directory}/b {SHORT_RUN_FLAGS} --method sp++"
    )

    def create_command(text: str) -> Callable[[], None]:
        return lambda: python("-m", "subpool_dgl", *text.split())

    return {
        "load": lambda: sp.load(directory / "a"),
        "from_tables": lambda: sp.from_tables(*frames),
        "split": lambda: sp.split(target),
        "RandomWalk": lambda: sp.RandomWalk()(target.graph),
        "KHop": lambda: sp.KHop()(target.graph),
        "SubgraphPool": lambda: sp.SubgraphPool()(matrix, x),
        "to_scipy": matrix.to_scipy,
        "to_dgl": matrix.to_dgl,
        "from_scipy": partial(sp.PoolingMatrix.from_scipy, matrix.to_scipy()),
        "SubgraphSampler.sample": lambda: sampler.sample(target.graph, ids),
        "fit, 50 epochs": lambda: model.fit(source, epochs=50),
        "fit, 1 epoch in batches": lambda: batched.fit(source, epochs=1),
        "finetune": lambda: model.finetune(target),
        "predict": lambda: model.predict(target),
        "predict in chunks": lambda: batched.predict(target),
        "score": lambda: model.score(target),
        "embed": lambda: model.embed(target),
        "save": lambda: model.save(file),
        "load_model": lambda: sp.load_model(file),
        "cmd": lambda: sp.diagnostics.cmd(x, x),
        "node_discrepancy": lambda: sp.diagnostics.node_discrepancy(x, x),
        "subgraph_discrepancy": lambda: sp.diagnostics.subgraph_discrepancy(matrix, x, matrix, x),
        "AutoTransfer.fit": lambda: sp.AutoTransfer().fit(source, target),
        "compare, 50 epochs": lambda: sp.compare(
            source, target, ["erm", "sp++"], seeds=1, epochs=50
        ),
        "subpool transfer": create_command(transfer),
        "subpool transfer --report": create_command(f"{transfer} --report {directory}/report.html"),
        "subpool predict": create_command(
            f"predict {file} {directory}/b --output {directory}/p.csv"
        ),
        "subpool embed": create_command(f"embed {file} {directory}/b --output {directory}/e.csv"),
        "subpool grid": create_command(f"grid {directory}/grid.toml --output {directory}/results"),
        "subpool grid, all done": create_command(
            f"grid {directory}/grid.toml --output {directory}/results"
        ),
    }


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        tiny, large = create_calls(Path(first), SIZES[0]), create_calls(Path(second), SIZES[1])
        for name in tiny:
            notes = f"{format_duration(time_job(tiny[name]))} on {SIZES[0]} nodes"
            yield Row(
                f"`{name}`", f"{SIZES[1]:,} nodes", {"ours": time_job(large[name])}, notes=notes
            )
