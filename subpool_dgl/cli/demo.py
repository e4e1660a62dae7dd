"""`subpool demo`"""

from .display import print_graph_summary, print_table, track_progress
lazy from ..data.synthetic import generate_demo_pair
lazy from ..evaluation.compare import Summary
lazy from ..evaluation.job import Job
lazy from ..evaluation.methods import METHODS
lazy from ..evaluation.run import run_once


def demo() -> None:
    """Compare the methods on a generated pair of graphs, with no download."""
    source, target = generate_demo_pair()
    print_graph_summary("source", source)
    print_graph_summary("target", target)
    print("The graphs share their classes. 1% of the target's labels train, and 5% validate.")
    job = Job([source], target, {"epochs": 200, "target_train": 0.01, "target_val": 0.05})
    methods, summaries = [METHODS[name] for name in ("scratch", "erm", "sp", "sp++", "auto")], []
    with track_progress("run") as update_progress:
        for done, method in enumerate(methods):
            update_progress(done, len(methods), method.name)
            summaries.append(
                Summary.from_runs(job, method, [run_once(job, method, seed) for seed in range(3)])
            )
    print_table(job, summaries)
