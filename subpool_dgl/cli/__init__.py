"""The `subpool` command. Commands import torch when they run, so that `--help` is instant."""

import io
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import cache

import typer

from ..errors import InputError, Note
from ..memory import translate_oom_errors
from .datasets import datasets
from .demo import demo
from .display import DeferredErrorStream
from .grid import grid
from .options import GroupedCommand
from .predict import embed, predict
from .queue import queue
from .transfer import transfer

app = typer.Typer(
    help="Transfer a graph neural network from one graph to another, with Subgraph Pooling.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, transfer, queue, predict, embed, grid, datasets):
    app.command(cls=GroupedCommand)(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not end a job before it has written its files.
        sys.stdout.reconfigure(errors="backslashreplace")
    out = DeferredErrorStream(sys.stdout)

    @cache  # each fold of a job would say it again
    def print_warning(text: str, category: type[Warning]) -> None:
        prefix, stream = ("note", sys.stdout) if category is Note else ("warning", sys.stderr)
        print(f"{prefix}: {text}", file=stream)

    with (
        warnings.catch_warnings(),
        redirect_stdout(out),
        redirect_stderr(DeferredErrorStream(sys.stderr)),
    ):
        warnings.showwarning = lambda message, category, *_: print_warning(str(message), category)
        warnings.simplefilter("always", Note)
        try:
            try:
                with translate_oom_errors():
                    app(arguments, prog_name="subpool")
            finally:
                out.raise_deferred_error()
        except (InputError, OSError, MemoryError) as error:
            print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
            sys.exit(1)
