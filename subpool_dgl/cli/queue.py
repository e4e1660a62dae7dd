"""`subpool queue`"""

from pathlib import Path
from typing import Annotated, Any

from . import options
from .options import create_option
from .predict import add_reading_flags, open_model_and_graph
from .startup import load_libraries
lazy from ..data.io.tables.writing import write_table
lazy from ..review.queue import validate_queue_request

MAX_PRINTED_ROWS = 10


@add_reading_flags
def queue(
    model: options.ModelFile,
    graph: options.Graph,
    of_class: Annotated[
        str | None,
        create_option(
            "The class to look for. Default: the rare one of two.", "--class", metavar="CLASS"
        ),
    ] = None,
    top: Annotated[int | None, create_option("List this many nodes, at most.", metavar="N")] = None,
    precision: Annotated[
        float | None,
        create_option(
            "List as many as held-out labels show to be this precise, such as 0.9.", metavar="P"
        ),
    ] = None,
    audit: Annotated[
        int, create_option("Add this many drawn at random, for next month's score.", metavar="N")
    ] = 0,
    output: Annotated[
        Path | None,
        create_option("The table to write: CSV, or Parquet by its ending.", metavar="FILE"),
    ] = None,
    **flags: Any,
) -> None:
    """List the nodes that have no label yet, best first, with reasons."""
    load_libraries()
    validate_queue_request(top, precision, audit)
    loaded, data = open_model_and_graph(model, graph, output, flags)
    table = loaded.queue(data, of_class, top=top, precision=precision, audit=audit)
    audit_count = int(table["audit"].sum()) if audit else 0
    length, hits = len(table) - audit_count, table.attrs["expected_hits"]
    for row in table.head(MAX_PRINTED_ROWS if output else len(table)).itertuples():
        print(
            row.id,
            f"{row.probability:.3f}",
            "audit" if row.Index >= length else row.reasons,
            sep="  ",
        )
    print(
        f"Queued {length:,} of {table.attrs['unlabelled']:,} nodes without a label"
        + (f": expect {hits:,.1f} hits, a precision of {hits / length:.0%}." if length else ".")
        + f" {audit_count:,} more were drawn at random, to audit." * bool(audit_count)
    )
    if output:
        write_table(table, output)
        print(f"Wrote {len(table):,} rows to {output}")
