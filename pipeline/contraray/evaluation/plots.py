"""The report's pictures, as PNG bytes. Users' text goes in the page around them, never in them."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

COLOURS = [
    *("#2f6fde", "#e8833a", "#2e9e6b", "#d6455d", "#8a63d2"),
    *("#8c6239", "#e377c2", "#45505c", "#b5b021", "#21b5c9"),
]
RAMP = ["#440154", "#3b528b", "#21918c", "#5ec962", "#d8c70a"]
GREY = "#c3c9d1"
History = Sequence[Mapping[str, float]]

_CURVES = {
    "loss": {"loss": "trained on", "unweighted_loss": "all negatives", "chance_loss": "chance"},
    "cosine similarity": {
        "positive_similarity": "positives",
        "negative_similarity": "negatives",
        "hardness": "negatives in use",
    },
    "effective rank of the projections": {"effective_rank": ""},
    "learning rate": {"lr": ""},
    "samples a second": {"samples_per_second": ""},
    "share of time waiting for data": {"data_wait_share": ""},
    "selection": {
        "pacing": "pacing",
        "weighted_share": "negatives dropped or weighted",
        "cluster_confidence": "cluster confidence",
    },
    "temperature": {"temperature": ""},
}
_BEFORE_AFTER = {"untrained": "before training", "trained": "after training"}
_GALLERY_CELL = 64
_INCHES_WIDE = 10


def curves(history: History, stopped_at: int | None) -> bytes:
    """Each metric faintly as logged, and boldly as a running mean."""
    logged = {name for row in history for name in row}
    if "weighted_share" not in logged:
        logged.discard("unweighted_loss")  # With no selection it is the loss itself.
    clusters = sorted(name for name in logged if name.startswith("cluster_share/"))
    charts = _CURVES | {"share of records in each cluster": dict.fromkeys(clusters, "")}
    charts = {title: lines for title, lines in charts.items() if logged & lines.keys()}
    figure, panels = _panels(list(charts), columns=3, height=2.5)
    for axes, lines in zip(panels, charts.values(), strict=True):
        for number, name in enumerate(name for name in lines if name in logged):
            steps, values = np.array([(row["step"], row[name]) for row in history if name in row]).T
            colour, marker = COLOURS[number % len(COLOURS)], "o" if len(steps) == 1 else ""
            axes.plot(steps, values, color=colour, alpha=0.25, linewidth=1)
            axes.plot(steps, smooth(values), color=colour, label=lines[name], marker=marker)
        if stopped_at is not None:
            axes.axvline(stopped_at, color=COLOURS[3], linestyle="--", label="early stop")
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, fontsize=8)
    return _png(figure)


def smooth(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """A centred mean over a twentieth of the run, narrowing at the ends so as not to bias them."""
    places = np.arange(len(values))
    reach = np.minimum(np.minimum(places, places[::-1]), len(values) // 40 + 1)
    sums = np.concatenate([[0], values.cumsum()])
    return (sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1)


def maps(vectors: Mapping[str, Tensor], colours: Sequence[str]) -> bytes:
    """The first two principal components of the unit embeddings."""
    figure, panels = _panels(list(_BEFORE_AFTER.values()), columns=2, height=4.2)
    for axes, kind in zip(panels, _BEFORE_AFTER, strict=True):
        unit = F.normalize(vectors[kind][: len(colours)])
        centred = unit - unit.mean(0)
        components = torch.linalg.eigh(centred @ centred.T)
        points = F.pad(components.eigenvectors * components.eigenvalues.abs().sqrt(), (1, 0))
        axes.scatter(points[:, -1], points[:, -2], c=colours, s=11, linewidths=0, alpha=0.85)
        axes.set(xticks=[], yticks=[])
    return _png(figure)


def joined_views(pairs: Mapping[str, Tensor], colours: Sequence[str]) -> bytes:
    """A t-SNE of two views of each record, with a line between them."""
    from sklearn.manifold import TSNE

    figure, panels = _panels(list(_BEFORE_AFTER.values()), columns=2, height=4.2)
    for axes, kind in zip(panels, _BEFORE_AFTER, strict=True):
        unit = F.normalize(pairs[kind].flatten(0, 1)).numpy()
        tsne = TSNE(perplexity=min(15, len(unit) / 3), init="random", max_iter=500, random_state=0)
        points = tsne.fit_transform(unit).reshape(2, -1, 2)
        axes.plot(points[..., 0], points[..., 1], color=GREY, linewidth=0.8, zorder=0)
        for side in points:
            axes.scatter(side[:, 0], side[:, 1], c=colours[: len(side)], s=14, linewidths=0)
        axes.set(xticks=[], yticks=[])
    return _png(figure)


def histograms(similarities: Mapping[str, tuple[Tensor, Tensor]]) -> bytes:
    figure, panels = _panels(list(_BEFORE_AFTER.values()), columns=2, height=2.6)
    for axes, kind in zip(panels, _BEFORE_AFTER, strict=True):
        names = "positives", "negatives"
        for cosines, name, colour in zip(similarities[kind], names, COLOURS, strict=False):
            density, edges = np.histogram(cosines.clamp(-1, 1), 60, (-1, 1), density=True)
            label = f"{name}, mean {cosines.mean():.2f}"
            axes.stairs(density, edges, fill=True, alpha=0.6, color=colour, label=label)
        axes.set(yticks=[])
        axes.legend(frameon=False, fontsize=8, loc="upper left")
    return _png(figure)


def search_progress(
    numbers: Sequence[int], curves: Sequence[Mapping[float, float]], importance: Mapping[str, float]
) -> bytes:
    """Each trial's curve has its score at each share of its steps."""
    titles = ["score by trial", "score by share of the steps", "importance"]
    figure, (by_trial, by_rung, bars) = _panels(titles, columns=3, height=3)
    lasts = np.array([max(curve.items()) for curve in curves])
    is_whole = lasts[:, 0] == 1
    by_trial.scatter(numbers, lasts[:, 1], s=14, c=[COLOURS[0] if w else GREY for w in is_whole])
    best = np.maximum.accumulate(lasts[is_whole, 1])
    by_trial.step(np.array(numbers)[is_whole], best, where="post", color=COLOURS[0])
    for curve, whole in zip(curves, is_whole, strict=True):
        by_rung.plot(list(curve), list(curve.values()), ".-", color=COLOURS[0] if whole else GREY)
    for place, (name, share) in enumerate(importance.items()):
        bars.barh(-place, share, color=GREY)
        bars.text(0.01, -place, name, va="center", fontsize=8, parse_math=False)
    bars.set(yticks=[])
    return _png(figure)


def gallery(pictures: NDArray[Any]) -> bytes:
    """`[rows, columns, height, width, 3]` as one sheet, with the first column set apart."""
    zoom = -(-_GALLERY_CELL // pictures.shape[2])
    cells = pictures.repeat(zoom, axis=2).repeat(zoom, axis=3)
    cells = np.pad(cells, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=255)
    rows, columns, height, width, _ = cells.shape
    sheet = cells.swapaxes(1, 2).reshape(rows * height, columns * width, 3)
    Image.fromarray(np.insert(sheet, [width] * 12, 255, axis=1)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _panels(titles: Sequence[str], columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(_INCHES_WIDE, rows * height))
    edge = 0.3 / (rows * height)
    figure.subplots_adjust(0.06, edge, 0.99, 1 - edge, wspace=0.22, hspace=0.35)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=10, y=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure, panels


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return file.getvalue()
