"""The flags of `subpool transfer`."""

from pathlib import Path
from typing import Annotated, Any

from ..data.table_options import TableOptions
from ..errors import InputError, check_count
from ..settings import Settings
from . import options
from .options import OptionalStrings, create_option
from .startup import load_libraries
lazy from .transfer_job import run_transfer


@options.add_setting_flags(Settings)
@options.add_setting_flags(TableOptions)
def transfer(
    target: Annotated[
        str,
        create_option(
            "The graph to predict on: a folder of tables, a period of one as FOLDER@START..END, "
            "a graph's file or a dataset's name.",
            metavar="GRAPH",
        ),
    ],
    source: Annotated[
        OptionalStrings,
        create_option("A labelled graph to learn from. Repeatable.", metavar="GRAPH"),
    ] = None,
    from_model: Annotated[
        Path | None,
        create_option("Go on from a saved model, in place of --source.", metavar="FILE"),
    ] = None,
    json: Annotated[
        Path | None, create_option("Write the scores and the whole configuration.", metavar="FILE")
    ] = None,
    save: Annotated[Path | None, create_option("Write the model.", metavar="FILE")] = None,
    output: Annotated[
        Path | None,
        create_option(
            "Write the target's predictions: CSV, or Parquet by its ending.", metavar="FILE"
        ),
    ] = None,
    report: Annotated[
        Path | None,
        create_option("Write a page with the score, the queue and what changed.", metavar="FILE"),
    ] = None,
    rank_by: options.RankBy = None,
    method: Annotated[
        str | None,
        create_option(
            "auto (the default), sp++, sp, erm, scratch, xgbgraph, multitask, eerm, gtrans, dann, "
            "cdan, udagcn, mixup, egi, srgnn, grade, ssreg, strurw, a2gnn, or your own as "
            "FILE.py:NAME.",
            group="experiments",
        ),
    ] = None,
    seeds: Annotated[
        int, create_option("How many seeds to run. Default: 1.", group="experiments")
    ] = 1,
    seed: Annotated[int, create_option("The first seed. Default: 0.", group="experiments")] = 0,
    verdict: Annotated[
        bool,
        create_option("Compare with training from scratch. Default: yes.", group="experiments"),
    ] = True,
    **settings: Any,
) -> None:
    """Train on the sources, adapt to the target, and score on held-out labels.

    Named datasets take the paper's settings in place of the defaults below.
    """
    flags = {**locals(), **settings}
    flags["method_options"] = options.parse_assignments("--method-option", flags["method_options"])
    check_count("--seeds", seeds, 1, 100_000)
    check_count("--seed", seed, 0, 2**32)
    if (save or output) and seeds > 1:
        raise InputError("--save and --output take one seed: leave out --seeds")
    if bool(source) == bool(from_model):
        raise InputError("give either --source or --from-model")
    if rank_by is not None and not (output or report):
        raise InputError("--rank-by sorts the predictions, so it needs --output or --report")
    if not (flags["batch_size"] or from_model) and (flags["fanout"] or flags["max_pooled"]):
        raise InputError("--fanout and --max-pooled apply to batches, so they need --batch-size")
    load_libraries()
    run_transfer(flags)
