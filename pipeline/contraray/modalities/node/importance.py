"""Which edges, nodes and features a view should rather keep: centrality (GCA, Zhu et al. 2021)
and clusters (GDCL, Zhao et al. 2021). Each is worked out once for a graph."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from contraray.clustering import k_means
from contraray.modalities.node.graph import Graph, Indices
from contraray.randomness import generator

MOST_DROPPED = 0.7
_MOST_ROUNDS = 300
_DAMPING = 0.85
_SAMPLE = 1 << 20
_K_MEANS_SAMPLE = 4096

Floats = NDArray[np.float32]


def centrality(graph: Graph, kind: str) -> Floats:
    """With a mean of about 1. Its floor gives isolated nodes, and the components that an
    eigenvector misses, a finite logarithm."""

    def fill(found: Floats) -> None:
        degrees = graph.degrees[:, None]
        values = degrees if kind == "degree" else np.ones_like(degrees)
        for _ in range(0 if kind == "degree" else _MOST_ROUNDS):
            before = values
            if kind == "pagerank":
                values = 1 - _DAMPING + _DAMPING * graph.times(values / degrees.clip(min=1e-12))
            else:  # Adding the identity keeps a bipartite graph from oscillating.
                values = values + graph.times(values)
                values /= values.mean()
            if abs(values - before).mean() < 1e-5:
                break
        found[:] = (values[:, 0] / np.maximum(values.mean(), 1e-12)).clip(min=1e-3)

    return graph.derived(kind, (len(graph.store),), "f4", fill)


def odds(scores: Floats, among: Floats) -> Floats:
    """`(max s − s)/(max s − mean s)`, which is 1 on average; and 1 where all are the same."""
    spread = among.max() - among.mean(dtype=np.float64) if len(among) else 0
    return ((among.max() - scores) / spread).clip(min=0) if spread > 1e-5 else np.ones_like(scores)


class Odds:
    """How much likelier than the average each edge, node and feature is to be dropped."""

    def __init__(self, graph: Graph, kind: str) -> None:
        store, self._centrality = graph.store, centrality(graph, kind)
        self.nodes = odds(np.log(self._centrality), np.log(self._centrality))
        entries = np.arange(0, len(store.neighbours), 1 + len(store.neighbours) // _SAMPLE)
        owners = store.offsets.searchsorted(entries, side="right") - 1
        scores = self._edge_scores(owners, store.neighbours[entries])
        self._spread = np.array(
            [scores.max(), 2 * scores.mean() - scores.max()] if len(scores) else []
        )
        runs = store.runs(graph.width)
        weights = np.sum([self._centrality[run] @ abs(graph.values(run)) for run in runs], axis=0)
        scores = np.log(weights.clip(min=1e-30))
        self.columns = odds(scores, scores[weights > 0])

    def edges(self, first: Indices, second: Indices) -> Floats:
        return odds(self._edge_scores(first, second), self._spread)

    def _edge_scores(self, first: Indices, second: Indices) -> Floats:
        return np.log((self._centrality[first] + self._centrality[second]) / 2)


def clusters(graph: Graph, count: int) -> Indices:
    """By k-means on the propagated features. Users and items have `count` clusters each."""
    store = graph.store

    def unit(nodes: Indices) -> torch.Tensor:
        return F.normalize(torch.from_numpy(graph.smoothed[nodes]))

    def fill(found: Indices) -> None:
        random = generator("clusters")
        sides = np.split(np.arange(len(store)), [store.users] if store.users else [])
        for number, nodes in enumerate(sides):
            centres = k_means(unit(random.permutation(nodes)[:_K_MEANS_SAMPLE]), count, random)
            for run in np.array_split(nodes, 1 + len(nodes) // _K_MEANS_SAMPLE):
                found[run] = (unit(run) @ centres.T).argmax(1).numpy() + number * count

    return graph.derived(f"clusters-{count}", (len(store),), int, fill)
