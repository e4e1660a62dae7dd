"""A grid's results as Markdown, LaTeX and CSV, with the paper's numbers beside ours."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.io.tables.writing import write_table
from ..files import atomic_write
from .config import Cell, Grid, Panel, Row
from .runner import Result

Results = Mapping[int, Result]  # under the id of each cell
CSV_COLUMNS = [
    *("panel", "group", "row", "column", "value"),
    *("mean", "std", "seeds", "paper", "rank", "error"),
]
LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"±": r"$\pm$", "†": r"$\dagger$", "→": r"$\to$", "*": "{*}"},
}


def compute_mean_and_std(values: Sequence[float | None]) -> tuple[float, float]:
    """The sample standard deviation, which one value has none of. NaN where there is no score."""
    numbers = np.array(values if values else [None], float)
    return numbers.mean(), numbers.std(ddof=1) if len(numbers) > 1 else math.nan


@dataclass(frozen=True)
class Tables:
    grid: Grid
    results: Results

    def write(self, directory: Path) -> None:
        for suffix, text in (("md", self.format_markdown()), ("tex", self.format_latex())):
            with atomic_write(directory / f"{self.grid.name}.{suffix}") as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        write_table(self.build_frame(), directory / f"{self.grid.name}.csv")

    def format_markdown(self) -> str:
        def escape_text(text: str) -> str:
            return re.sub(
                r"([\\`*_\[\]<>|&$~#!@]|:(?=//)|(?<=www)\.)", r"\\\1", _collapse_whitespace(text)
            )

        def format_table(lines: list[list[str]]) -> str:
            head, *body = (f"| {' | '.join(map(escape_text, line))} |" for line in lines)
            return "\n".join([head, "|---" * len(lines[0]) + "|", *body])

        return self._format_document(lambda title: f"**{title}**", format_table, escape_text)

    def format_latex(self) -> str:
        def escape_text(text: str) -> str:
            return _collapse_whitespace(text).translate(str.maketrans(LATEX_ESCAPES))

        def format_table(lines: list[list[str]]) -> str:
            head, *body = (" & ".join(map(escape_text, line)) + r" \\" for line in lines)
            begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
            return "\n".join(
                [begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
            )

        return self._format_document(
            lambda title: rf"\textbf{{{title}}}", format_table, escape_text
        )

    def build_frame(self) -> pd.DataFrame:
        """A line for each cell."""
        lines = []
        for panel in self._get_table_panels():
            for row, rank in zip(panel.rows, self.process_group(panel), strict=True):
                for index, (column, cell) in enumerate(zip(panel.columns, row.cells, strict=True)):
                    result = self.results[id(cell)]
                    names = panel.title, row.group, row.label, column, cell.value
                    paper = row.paper[index] if row.paper else ""
                    statistics = *compute_mean_and_std(result.values), len(result.values)
                    lines.append((*names, *statistics, paper, rank, result.error))
        return pd.DataFrame(lines, columns=CSV_COLUMNS)

    def process_group(self, panel: Panel) -> np.ndarray:
        """Each row's average place in its group, over the columns that all its ranked rows have."""
        means = pd.DataFrame(
            [compute_mean_and_std(self.results[id(cell)].values)[0] for cell in row.cells]
            for row in panel.rows
        )
        ranks = np.full(len(means), math.nan)
        ranked = means[[panel.rank and row.ranked for row in panel.rows]].dropna(how="all")
        for _, group in ranked.groupby(lambda index: panel.rows[index].group):
            # Rounding lets equal scores tie, whatever order they were summed in.
            ranks[group.index] = group.dropna(axis=1).round(9).rank(ascending=False).mean(axis=1)
        return ranks

    def _get_table_panels(self) -> list[Panel]:
        return [panel for panel in self.grid.panels if panel.plot != "points"]

    def _format_document(
        self,
        format_heading: Callable[[str], str],
        format_table: Callable[[list[list[str]]], str],
        escape_text: Callable[[str], str],
    ) -> str:
        parts = [format_heading(escape_text(self.grid.title))]
        for panel in self._get_table_panels():
            parts += [format_heading(escape_text(panel.title))] * bool(panel.title) + [
                format_table(self._build_lines(panel))
            ]
        return (
            "\n\n".join(filter(None, [*parts, escape_text(" ".join(self._iterate_notes()))])) + "\n"
        )

    def _build_lines(self, panel: Panel) -> list[list[str]]:
        lines = [["", *panel.columns, *["rank"] * panel.rank]]
        for row, rank in zip(panel.rows, self.process_group(panel), strict=True):
            measured = [self._format_cell(cell) for cell in row.cells]
            measured += ["" if math.isnan(rank) else f"{rank:.1f}"] * panel.rank
            published = [*row.paper, *[""] * len(measured)]
            texts = (
                f"{a} ({b})".strip() if b else a for a, b in zip(measured, published, strict=False)
            )
            lines.append([format_row_name(row), *texts])
        return lines

    def _format_cell(self, cell: Cell) -> str:
        values = self.results[id(cell)].values
        mean, std = compute_mean_and_std(values)
        if math.isnan(mean):
            return "no score" if values else "not run"
        if cell.measure == "statistics":
            return f"{values[0]:,}" if isinstance(values[0], int) else f"{mean:.4g}"
        digits = 2 if cell.measure == "scores" else 3
        std_text = "" if math.isnan(std) else f" ± {std:.{digits}f}"
        return f"{mean:.{digits}f}{std_text}" + "†" * (len(values) < self._get_max_seed_count())

    def _get_max_seed_count(self) -> int:
        return max(cell.seeds for cell in self.grid.cells)

    def _iterate_notes(self) -> Iterator[str]:
        results = [self.results[id(cell)] for cell in self.grid.cells]
        seeded = (c for c in self.grid.cells if c.measure in ("scores", "discrepancy"))
        counts = {len(self.results[id(cell)].values) for cell in seeded} - {0}
        smaller_counts = sorted(counts - {self._get_max_seed_count()})
        legend = [f"Seeds: {self._get_max_seed_count()}."] * bool(counts)
        legend += [f"† Seeds: {' or '.join(map(str, smaller_counts))}."] * bool(smaller_counts)
        if any(row.paper for panel in self.grid.panels for row in panel.rows):
            legend.append("The paper's figures are in parentheses.")
        if legend:
            yield " ".join(legend)
        for error in dict.fromkeys(result.error for result in results if result.error):
            yield f"Not run: {error}."


def format_row_name(row: Row) -> str:
    return ", ".join(filter(None, [row.group, row.label]))


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
