"""A grid's results as one PNG, with a chart for each panel that asks for a plot."""

import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ..diagnostics.charts import COLORS, STYLE
from ..files import atomic_write
from .config import Grid, Panel
from .tables import Results, compute_mean_and_std, format_row_name

MAX_TICKS = 16
MARKERS = "osD^v"


@matplotlib.rc_context(STYLE)
def write_figure(grid: Grid, results: Results, path: Path) -> None:
    charts: list[tuple[str, Any, Any]] = []
    # A name keeps its colour from chart to chart.
    series = list(
        dict.fromkeys(format_row_name(row) for panel in grid.panels for row in panel.rows)
    )
    for panel in grid.panels:
        if panel.plot == "points":
            for row in panel.rows:
                for column, cell in zip(panel.columns, row.cells, strict=True):
                    charts.append(
                        (
                            f"{format_row_name(row)}, {column}",
                            _draw_points,
                            results[id(cell)].values,
                        )
                    )
        elif panel.plot:
            charts.append((panel.title, _draw_series, (panel, results, series)))
    column_count = len(charts) if len(charts) <= 3 else 2
    row_count = math.ceil(len(charts) / column_count)
    figure = Figure(
        figsize=(max(6, 4.6 * column_count), 3.3 * row_count + 0.3), layout="constrained"
    )
    figure.suptitle(grid.title)
    for index, (title, draw, content) in enumerate(charts, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set_title(title)
        if not draw(axes, content):
            axes.set_axis_off()
            axes.text(0.5, 0.5, "not run", ha="center", transform=axes.transAxes)
    with atomic_write(path) as temporary_path, warnings.catch_warnings():
        # The tables show in full any name that the font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(temporary_path, format="png", dpi=110, metadata={"Software": None})


def _draw_points(axes: Any, seeds: list[dict[str, list]]) -> bool:
    for by_class in seeds:
        artists = [
            axes.scatter(*np.array(p).T, s=5, alpha=0.6, linewidths=0) for p in by_class.values()
        ]
        axes.legend(artists[:12], list(by_class)[:12], markerscale=2.5, fontsize=7)
    axes.set(xticks=[], yticks=[])
    return bool(seeds)


def _draw_series(axes: Any, content: tuple[Panel, Results, list[str]]) -> bool:
    """The columns run along the x axis, and each row is a series. Whiskers are one deviation."""
    panel, results, series = content
    statistics = np.array(
        [[compute_mean_and_std(results[id(c)].values) for c in row.cells] for row in panel.rows]
    )
    if np.isnan(statistics).all():
        return False
    x, width, artists = np.arange(len(panel.columns)), 0.8 / len(panel.rows), []
    for index, (means, stds) in enumerate(statistics.transpose(0, 2, 1)):
        stds, series_index = np.nan_to_num(stds), series.index(format_row_name(panel.rows[index]))
        style = {"color": COLORS[series_index % len(COLORS)]}
        if panel.plot == "bars":
            left = x + (index + 0.5) * width - 0.4
            artists.append(
                axes.bar(left, means, width, yerr=stds, error_kw={"linewidth": 0.8}, **style)
            )
        else:
            style["marker"] = MARKERS[series_index % len(MARKERS)]
            artists.append(axes.errorbar(x, means, stds, markersize=3, elinewidth=0.6, **style))
    step = math.ceil(len(x) / MAX_TICKS)
    is_overlapping = sum(map(len, panel.columns[::step])) > 48
    label_style = {"rotation": 45, "ha": "right"} if is_overlapping else {}
    axes.set_xticks(x[::step], panel.columns[::step], **label_style)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if len(panel.rows) > 1:
        names = list(map(format_row_name, panel.rows))
        axes.legend(artists, names, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    return True
