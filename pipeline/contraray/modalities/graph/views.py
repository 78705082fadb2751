"""GraphCL's views (You et al. 2020), for a packed batch with no loop over its graphs.

Besides its adjacency, a view has `features`, `starts` (where each graph's nodes begin) and
`origin` (each node's place before any were dropped).
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from contraray.batch import Inputs
from contraray.config.graph import GraphViews, Perturbations
from contraray.modalities.graph.adjacency import Edges
from contraray.ragged import draws_for, offsets_of, ranks_within
from contraray.randomness import Keys, derive, uniform

_CHANGES = ("subgraph", *Perturbations.model_fields)
Rates = NDArray[np.float64]


class Packed(NamedTuple):
    """Graphs end to end, with each undirected edge once."""

    sizes: NDArray[np.int64]
    features: NDArray[np.float32]
    edges: Edges
    origin: NDArray[np.int64]

    @staticmethod
    def of(collated: Inputs) -> "Packed":
        arrays = {name: tensor.numpy(force=True) for name, tensor in collated.items()}
        edges = Edges(*(arrays[f"edge_{name}"] for name in Edges._fields))
        return Packed(arrays["sizes"], arrays["features"], edges, np.arange(arrays["sizes"].sum()))

    @property
    def owners(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def edge_counts(self) -> NDArray[np.int64]:
        return np.bincount(self.owners[self.edges.first], minlength=len(self.sizes))

    def twice(self) -> "Packed":
        return self._and_a_copy(self.sizes)

    def _and_a_copy(self, sizes: NDArray[np.int64]) -> "Packed":
        """Followed by its first nodes again, as graphs of these sizes."""
        copied = sizes.sum()
        edges = self.edges.take(self.edges.second < copied)
        first, second = (end + len(self.origin) for end in edges[:2])
        return Packed(
            np.concatenate([self.sizes, sizes]),
            np.concatenate([self.features, self.features[:copied]]),
            self.edges.join(edges._replace(first=first, second=second)),
            np.concatenate([self.origin, self.origin[:copied]]),
        )

    def only(self, kept: NDArray[np.bool_]) -> "Packed":
        edges = self.edges.take(kept[self.edges.first] & kept[self.edges.second])
        places, nodes = kept.cumsum() - 1, np.flatnonzero(kept)
        return Packed(
            np.bincount(self.owners[nodes], minlength=len(self.sizes)),
            self.features.take(nodes, axis=0),
            edges._replace(first=places[edges.first], second=places[edges.second]),
            self.origin[nodes],
        )

    def view(self) -> Inputs:
        own = {"features": self.features, "starts": offsets_of(self.sizes), "origin": self.origin}
        adjacency = self.edges.both_ways().compressed(len(self.origin))
        return adjacency | {name: torch.from_numpy(array) for name, array in own.items()}

    def padded_view(self) -> Inputs:
        """With one more graph, which is no record's, to round the number of nodes up.

        A bf16 product is three times as fast as a float32 one, but is compiled for each new shape.
        The extra graph is a copy of the first nodes, so that BatchNorm meets nothing unusual.
        """
        count = len(self.origin)
        grain = 1 << max(0, count.bit_length() - 6)
        return self._and_a_copy(np.array([grain - count % grain])).view() | {
            "padded": torch.tensor(True)
        }


def perturbed(graphs: Packed, keys: Keys, settings: GraphViews) -> Packed:
    rates = _rates(keys, settings)
    floor = np.ceil(settings.keep * graphs.sizes)
    for name, score in (("subgraph", _lateness), ("drop_nodes", _any_node)):
        if name in rates:
            dropped = np.minimum(
                share_of(graphs.sizes, rates[name], keys, f"{name} count"), graphs.sizes - floor
            )
            ranks = ranks_within(graphs.owners, score(graphs, keys))
            graphs = graphs.only(ranks < (graphs.sizes - dropped)[graphs.owners])
    owners, edges, features = graphs.owners, graphs.edges, graphs.features
    edge_counts = graphs.edge_counts
    if "drop_edges" in rates:
        kept = edge_counts - share_of(edge_counts, rates["drop_edges"], keys, "drop_edges count")
        kept = np.maximum(kept, np.ceil(settings.keep * edge_counts))
        ranks = ranks_within(owners[edges.first], draws_for(edge_counts, keys, "edges"))
        edges = edges.take(ranks < kept[owners[edges.first]])
    if "add_edges" in rates:
        added = share_of(edge_counts, rates["add_edges"], keys, "add_edges count")
        starts, sizes = (np.repeat(x, added) for x in (offsets_of(graphs.sizes)[:-1], graphs.sizes))
        ends = (starts + (draws_for(added, keys, end) * sizes).astype(np.int64) for end in "uv")
        edges = edges.plus(*ends)
    if "mask_edges" in rates:
        counts = np.bincount(owners[edges.first], minlength=len(keys))
        shown = draws_for(counts, keys, "mask_edges") >= np.repeat(rates["mask_edges"], counts)
        edges = edges._replace(features=edges.features * shown[:, None])
    if "mask_nodes" in rates:
        shown = draws_for(graphs.sizes, keys, "mask_nodes") >= rates["mask_nodes"][owners]
        features = features * shown[:, None]
    if "mask_columns" in rates:
        shown = uniform(keys, "mask_columns", features.shape[1]) >= rates["mask_columns"]
        features = features * shown.T[owners]
    return graphs._replace(features=features, edges=edges)


def _rates(keys: Keys, settings: GraphViews) -> dict[str, Rates]:
    """Each graph's rate of each change that is set. Dropping and adding edges are one choice."""
    names = [name for name in _CHANGES if getattr(settings, name)]
    rates = {name: np.full(len(keys), getattr(settings, name)) for name in names}
    if settings.combine == "all":
        return rates
    choice_of = {name: "drop_edges" if name == "add_edges" else name for name in names}
    choices = list(dict.fromkeys(choice_of.values()))
    chosen = (uniform(keys, "choice")[0] * len(choices)).astype(np.int64)
    return {name: rates[name] * (chosen == choices.index(choice_of[name])) for name in names}


def share_of(
    sizes: NDArray[Any], rates: Rates | float, keys: Keys, purpose: str
) -> NDArray[np.int64]:
    """Rounded at random, so that a small graph changes by the right share on average."""
    return (sizes * rates + uniform(keys, purpose)[0]).astype(np.int64)


def _any_node(graphs: Packed, keys: Keys) -> NDArray[np.float64]:
    return draws_for(graphs.sizes, keys, "nodes")


def _lateness(graphs: Packed, keys: Keys) -> NDArray[np.float64]:
    """The order in which a subgraph takes in nodes, as it grows by one random neighbour at a time.

    That is the order of shortest paths when entering a node takes an exponential time, so one
    call of Dijkstra's algorithm grows them all. Nodes that it can't reach come last.
    """
    from scipy.sparse import csgraph, csr_array

    count, edges = len(graphs.origin), graphs.edges.both_ways()
    draws = draws_for(graphs.sizes, keys, "growth")
    times = 1e-12 - np.log1p(-draws)
    starts = offsets_of(graphs.sizes)[:-1] + derive(keys, "start") % graphs.sizes.astype(np.uint64)
    ends = edges.first.astype(np.int32), edges.second.astype(np.int32)
    paths = csr_array((times[edges.second], ends), shape=(count, count))
    reached = csgraph.dijkstra(paths, indices=starts.astype(np.int32), min_only=True)
    return np.where(np.isfinite(reached), 0.5 - 0.5 / (1 + reached), 0.5 + draws / 2)
