"""Runs the examples of the README and of the manual, as they are written."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from subpool_dgl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# Their examples name the user's own files, or download.
NOT_RUN = ("docs/your-files.md", "docs/datasets.md", "docs/install.md", "docs/reasons.md")


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in NOT_RUN and blocks(page, "python")]
)
def test_python_examples(page, request, capsys):
    names = {}
    for code in blocks(page, "python"):
        # This comes last on its page, so that all others run without the real data.
        if 'sp.load("acm")' in code:
            request.getfixturevalue("real_data")
        if "__main__" in code:  # its worker processes import it, so it must be a file
            Path("example.py").write_text(code)
            environment = {**os.environ, "PYTHONPATH": str(ROOT)}
            assert subprocess.check_output(
                [sys.executable, "example.py"], env=environment, timeout=240
            )
        else:
            exec(code, names)
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", ["README.md", "docs/monthly.md"])
def test_commands_on_the_examples(page, monkeypatch):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "cp":
            shutil.copytree(*arguments[1:])
        elif program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0])
        elif program == "subpool" and "bank" in line:
            with pytest.raises(SystemExit, match="0"):
                main(arguments)
    truth = pd.read_csv("examples/verdicts.csv").set_index("id")["label"]
    assert (truth[pd.read_csv("queue.csv")["id"]] == "fraud").mean() > 0.6
    assert "The top of the queue" in next(Path().glob("*.html")).read_text("utf-8")


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for name, part in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", (ROOT / page).read_text()):
        file = (ROOT / page).parent / name if name else ROOT / page
        assert file.exists(), name
        if part:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert part in {re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles}


def test_the_grid_example():
    Path("months.toml").write_text(*blocks("docs/grids.md", "toml"))
    with pytest.raises(SystemExit, match="0"):
        main(["grid", "months.toml", "--set", "epochs=5", "--set", "finetune_epochs=5"])
    assert Path("results/months.md").read_text("utf-8").count("±") == 6
