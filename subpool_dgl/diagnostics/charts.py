"""The report's charts, as PNG data URIs. No text in them is parsed as markup."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.rcsetup
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colors, which color-blind readers can tell apart.
COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,
    "text.usetex": False,
}


@matplotlib.rc_context(STYLE)
def plot_graph_statistics(
    degrees: Mapping[str, np.ndarray], class_priors: Mapping[str, Mapping[str, float]]
) -> str:
    """Return each graph's degree distribution, beside the priors of the most frequent classes."""
    figure, (left, right) = _create_panels()
    for role, values in degrees.items():
        distinct, counts = np.unique(values, return_counts=True)
        left.loglog(distinct + 1, counts[::-1].cumsum()[::-1] / len(values), ".-", label=role)
    for axis in (left.xaxis, left.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    left.set(title="Degree distribution", xlabel="degree + 1", ylabel="share of nodes at or above")
    left.legend()
    class_names = {name: None for prior in class_priors.values() for name in prior}
    max_priors = {name: max(p.get(name, 0) for p in class_priors.values()) for name in class_names}
    classes = sorted(class_names, key=lambda name: -max_priors[name])[:12]
    height = 0.8 / len(class_priors)
    for index, prior in enumerate(class_priors.values()):
        positions = np.arange(len(classes)) + (index + 0.5) * height - 0.4
        right.barh(positions, [100 * prior.get(name, 0) for name in classes], height)
    labels = [name if len(name) <= 20 else f"{name[:19]}…" for name in classes]
    right.set_yticks(range(len(classes)), labels)
    right.set(title="Class balance", xlabel="percent of labels")
    right.invert_yaxis()
    return _to_data_uri(figure)


@matplotlib.rc_context(STYLE)
def plot_embeddings(views: Mapping[str, Mapping[str, np.ndarray]]) -> str:
    """Return a scatter plot of each graph's 2D points for each of two views, at one scale."""
    figure, panels = _create_panels(sharex=True, sharey=True)
    for panel, (title, points) in zip(panels, views.items(), strict=True):
        for role, values in points.items():
            panel.scatter(*values.T, s=6, alpha=0.45, linewidths=0, label=role)
        panel.set(title=title, xticks=[], yticks=[])
    panels[0].legend(markerscale=2.5)
    return _to_data_uri(figure)


@matplotlib.rc_context(STYLE)
def plot_learning_curves(panels: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    figure, axes = _create_panels()
    for panel, (title, lines) in zip(axes, panels.items(), strict=True):
        for name, values in lines.items():
            panel.plot(values, label=name, linewidth=1.2)
        panel.set(title=title, xlabel="epoch")
        if lines:
            panel.legend(fontsize=7)
        else:
            panel.set_axis_off()
    return _to_data_uri(figure)


def _create_panels(**options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, 3), layout="constrained")
    return figure, figure.subplots(1, 2, **options)


def _to_data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
