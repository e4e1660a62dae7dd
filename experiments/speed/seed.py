"""One whole seed of ACM to DBLP with SP++ and last-layer fine-tuning."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

import subpool_dgl as sp

from . import graphs
from .epochs import classifier
from .expert import ExpertModel, ExpertProblem, create_product, fused_adamw
from .measure import Row, race_jobs, require_close
from .plain_dgl import run_step
from .walks import sample_with_dgl


def finetune(head: nn.Linear, problem: ExpertProblem, embeddings: Tensor) -> float:
    """The test accuracy of the best epoch."""
    parts = problem.train, problem.val, problem.test
    train, val, test = ((embeddings[nodes], problem.labels[nodes]) for nodes in parts)
    optimizer, best, best_epoch, best_weights = (
        fused_adamw(head, 1e-5),
        0.0,
        0,
        (head.weight, head.bias),
    )

    def accuracy(x: Tensor, labels: Tensor, *weights: Tensor) -> float:
        return (nn.functional.linear(x, *weights).argmax(1) == labels).float().mean().item()

    for epoch in range(1, 3001):
        run_step(optimizer, nn.functional.cross_entropy(head(train[0]), train[1]))
        weights: Any = head.weight.detach().clone(), head.bias.detach().clone()
        if (score := accuracy(*val, *weights)) >= best:
            best, best_epoch, best_weights = score, epoch, weights
        elif epoch - best_epoch >= 200:
            break
    return accuracy(*test, *best_weights)


def rows() -> Iterator[Row]:
    source = sp.split(graphs.load("acm"), 0.6, 0.2, round_down=True)
    target = sp.split(graphs.load("dblp"), 0.1, 0.1, round_down=True)
    start, scores = classifier("acm").fit(source, epochs=0), {}

    def run_library() -> None:
        scores["ours"] = classifier("acm").fit(source, epochs=500).finetune(target).score(target)

    def run_expert() -> None:
        # It pays for its own walks, but trains on our matrices so that the results can agree.
        for data in (source, target):
            sample_with_dgl(graphs.prepare_graph(data.name), graphs.walk_sampler("acm"))
        model, problems = ExpertModel(start), [ExpertProblem(g, "gcn") for g in (source, target)]
        optimizer = fused_adamw(model)
        for _ in range(500):
            run_step(optimizer, model.loss(problems[0]))
        with torch.no_grad():
            embeddings = create_product(problems[1].members)(model.encode_nodes(problems[1]))
        scores["expert"] = finetune(model.head, problems[1], embeddings)

    seconds = race_jobs({"ours": run_library, "expert's script": run_expert}, rounds=3)
    require_close([scores["ours"]], [scores["expert"]], 0.005)
    note = f"accuracy {100 * scores['ours']:.2f} and {100 * scores['expert']:.2f}"
    yield Row("whole seed", "acm to dblp", seconds, 4, note)
