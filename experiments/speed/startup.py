"""What the package adds to the start of a program."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import subpool_dgl

from .measure import Row, race_jobs

EXAMPLES = Path(__file__).parents[2] / "examples"
MAX_ADDED_SECONDS = 0.5
BARE = '`python -c "import torch, dgl"`'


def python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


subpool = partial(python, "-m", "subpool_dgl")


def rows() -> Iterator[Row]:
    compileall.compile_dir(Path(subpool_dgl.__file__).parent, quiet=1)  # as pip does on installing
    yield Row("`subpool --help`", "", race_jobs({"ours": partial(subpool, "--help")}))
    with tempfile.TemporaryDirectory() as directory:
        model, graph = Path(directory, "model.safetensors"), EXAMPLES / "february"
        subpool("transfer", "--source", EXAMPLES / "january", "--target", graph, "--save", model)
        predict = partial(subpool, "predict", model, graph, "--output", Path(directory, "out.csv"))
        seconds = race_jobs({"ours": predict, BARE: partial(python, "-c", "import torch, dgl")})
    added = seconds["ours"] - seconds[BARE]
    notes = f"adds {added:.2f} s; the target is {MAX_ADDED_SECONDS} s" + ", missed" * (
        added > MAX_ADDED_SECONDS
    )
    yield Row("`subpool predict`, default model", "examples/february", seconds, notes=notes)
