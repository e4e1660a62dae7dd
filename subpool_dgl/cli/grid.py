"""`subpool grid`"""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from .display import track_progress
from .options import OptionalStrings, create_option, parse_assignments
lazy from ..grid.config import read_grid
lazy from ..grid.figures import write_figure
lazy from ..grid.runner import Runner
lazy from ..grid.tables import Tables


def grid(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Grids, as TOML.")],
    output: Annotated[
        Path,
        create_option(
            "Takes the tables, figures and finished runs. Default: results.", metavar="DIR"
        ),
    ] = Path("results"),
    overrides: Annotated[
        OptionalStrings,
        create_option(
            "A setting for every cell, as seeds=3. Repeatable.", "--set", metavar="NAME=VALUE"
        ),
    ] = None,
    jobs: Annotated[int, create_option("Local processes, which share the cores. Default: 1.")] = 1,
    scheduler: Annotated[
        str | None, create_option("Run on this Dask scheduler's workers.", metavar="ADDRESS")
    ] = None,
    offline: Annotated[bool, create_option("Download no dataset.", "--offline")] = False,
) -> None:
    """Run grids of experiments, and write their tables and figures. A second call resumes."""
    runner = Runner(output / "runs", jobs, scheduler, offline)
    grids = [read_grid(file, parse_assignments("--set", overrides)) for file in files]
    if len({grid.name for grid in grids}) < len(grids):
        raise InputError(
            "two grids have the same file name, so one's tables would replace the other's"
        )
    cells = [cell for grid in grids for cell in grid.cells]
    with track_progress("run") as update_progress:
        results = dict(zip(map(id, cells), runner.run(cells, update_progress), strict=True))
    for grid in grids:
        tables = Tables(grid, results)
        tables.write(output)
        if any(panel.plot for panel in grid.panels):
            write_figure(grid, results, output / f"{grid.name}.png")
        print(tables.format_markdown())
    print(f"Wrote the results to {output}")
    if failed := sum(bool(result.error) for result in results.values()):
        raise InputError(f"{failed} of {len(cells)} cells are incomplete: see the notes above")
