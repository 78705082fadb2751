"""Small pictures of a graph and its views, with each node in one place throughout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_NODES_DRAWN = 120
_SIDE, _SUPERSAMPLING, _MARGIN = 96, 3, 0.08
_COLOURS = ("#2f6fde", "#e8833a", "#2e9e6b", "#8a63d2", "#8c6239", "#e377c2", "#21b5c9")
_MASKED, _EDGE, _MARK = "#c3c9d1", "#7d8794", "#d6455d"


class Sketch(NamedTuple):
    """One view, in the numbering of the plain one."""

    nodes: NDArray[np.int64]
    colours: NDArray[np.int64]
    """A number for each node, or -1 where its features are masked."""
    edges: NDArray[np.int64]
    """`[edges, 2]`."""
    marked: int | None = None


def colours_of(features: NDArray[Any]) -> NDArray[np.int64]:
    return np.where(features.any(1), (features == 1).argmax(1), -1)


def draw(sketches: Sequence[Sketch]) -> NDArray[np.uint8]:
    """`[views, height, width, 3]`. Only what lies among the first sketch's nodes is drawn."""
    from PIL import Image, ImageDraw

    shown = sketches[0].nodes[:MOST_NODES_DRAWN]
    side = _SIDE * _SUPERSAMPLING
    points = side * (_MARGIN + (1 - 2 * _MARGIN) * _layout(shown, sketches[0].edges))
    place = dict(zip(shown.tolist(), map(tuple, points), strict=True))
    radius = side * min(0.035, 0.16 / np.sqrt(len(shown)))
    pictures = []
    for nodes, colours, edges, marked in sketches:
        pen = ImageDraw.Draw(picture := Image.new("RGB", (side, side), "#f6f8fb"))
        for first, second in edges[np.isin(edges, shown).all(1)].tolist():
            pen.line([place[first], place[second]], _EDGE, 2)
        for node, colour in zip(nodes.tolist(), colours.tolist(), strict=True):
            if node in place:
                fill = _MASKED if colour < 0 else _COLOURS[colour % len(_COLOURS)]
                is_marked = node == marked
                pen.circle(place[node], radius * (1 + is_marked / 2), _MARK if is_marked else fill)
        pictures.append(np.asarray(picture.reduce(_SUPERSAMPLING)))
    return np.stack(pictures)


def _layout(nodes: NDArray[np.int64], edges: NDArray[np.int64]) -> NDArray[np.float64]:
    """Points in the unit square whose distances follow the graph's, by stress majorisation."""
    from scipy.sparse import csgraph

    count, order = len(nodes), nodes.argsort()
    first, second = order[nodes[order].searchsorted(edges[np.isin(edges, nodes).all(1)])].T
    links = np.zeros((count, count))
    links[first, second] = 1
    wanted = csgraph.shortest_path(links, directed=False, unweighted=True)
    wanted[np.isinf(wanted)] = 1 + wanted[np.isfinite(wanted)].max()
    centring = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-centring @ wanted**2 @ centring / 2)
    points = np.random.default_rng(0).normal(0, 0.1, (count, 2))
    points[:, : min(2, count)] += (vectors * np.sqrt(abs(values)))[:, ::-1][:, :2]
    weights = (1 - np.eye(count)) / np.maximum(wanted, 1) ** 2
    for _ in range(60 if count > 1 else 0):
        apart = points[:, None] - points
        pull = wanted / np.maximum(np.linalg.norm(apart, axis=2), 1e-9)
        targets = points + pull[..., None] * apart
        points = (points + (weights[..., None] * targets).sum(1) / weights.sum(1)[:, None]) / 2
    points -= (points.max(0) + points.min(0)) / 2
    return 0.5 + points / max(2 * abs(points).max(), 1e-9)
