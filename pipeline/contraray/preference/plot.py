"""An experiment's curves, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curves = Sequence[Mapping[str, Any]]

_LINES = {
    "confidence": ("confidence alone", "#8b939e", ":"),
    "baseline": ("baseline", "#e8833a", "-"),
    "weighted": ("weighted", "#2e9e6b", "--"),
    "contrastive": ("contrastive", "#2f6fde", "-"),
    "shared": ("contrastive, from other users", "#8a63d2", "-"),
}
_AMONG = {"rated": "held-out ratings", "all": "all candidates"}
_METRICS = {"precision": "precision", "ndcg": "NDCG"}


def plot(experiments: Mapping[str, Curves], k: int) -> bytes:
    """A row of panels for each experiment, under its title. A band is one standard error."""
    figure = Figure(figsize=(11, 0.5 + 2.7 * len(experiments)), layout="constrained")
    grid = figure.subplots(len(experiments), 4, squeeze=False)
    for panels, (title, curves) in zip(grid, experiments.items(), strict=True):
        panels[0].set_ylabel(title, fontsize=10)
        shown = [(among, metric) for among in _AMONG for metric in _METRICS]
        for axes, (among, metric) in zip(panels, shown, strict=True):
            axes.set_title(f"{_METRICS[metric]}@{k}, {_AMONG[among]}", loc="left", fontsize=10)
            _draw(axes, [row for row in curves if row["among"] == among], metric)
    lines, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=len(lines), frameon=False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=100, metadata={"Software": None})
    return file.getvalue()


def _draw(axes: Axes, curves: Curves, metric: str) -> None:
    for name in dict.fromkeys(row["scorer"] for row in curves):
        label, colour, style = _LINES[name]
        own = [(r["round"], r[metric], r[f"{metric}_error"]) for r in curves if r["scorer"] == name]
        rounds, means, errors = np.array(own).T
        axes.plot(rounds, means, style, color=colour, label=label)
        axes.fill_between(rounds, means - errors, means + errors, color=colour, alpha=0.08, lw=0)
    axes.set_xlabel("rounds of feedback", fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
