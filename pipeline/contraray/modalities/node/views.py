"""Views of a step's nodes: the whole graph, a sample around them, or their propagated features.

What happens to an edge, a node or a feature depends on its number and the view's key alone. So
every rank sees the same view, and a node's sample doesn't depend on which nodes share its batch.

Besides its adjacency and features, a view has `nodes` (the step's own), `seeds` (their rows) and
`origin` (each row's node). A sample's rows are in order of distance; see `Network.forward`.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from contraray.batch import Inputs
from contraray.config.graph import NodeViews
from contraray.modalities.graph.adjacency import Edges, pairs_of
from contraray.modalities.node import importance
from contraray.modalities.node.graph import Graph, Indices
from contraray.ragged import spread
from contraray.randomness import Keys, derive, fractions, generator, uniform

_CHANCE_OF_ANOTHER_STEP = 0.7


def _draws(counters: Any, key: int, purpose: str) -> NDArray[np.float64]:
    return fractions(derive(counters, key, purpose))


def _tensors(**arrays: Any) -> Inputs:
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


class Views:
    def __init__(self, graph: Graph, settings: NodeViews) -> None:
        self.graph, self.store, self.settings = graph, graph.store, settings
        self.odds = self.clusters = None
        if settings.centrality != "none":
            self.odds = importance.Odds(graph, settings.centrality)
        if settings.clusters:
            self.clusters = importance.clusters(graph, settings.clusters)

    def walk(self, nodes: Indices, keys: Keys) -> Indices:
        """One step along a random edge, and perhaps more. An isolated node stays where it is."""
        store, steps = self.store, self.settings.walk or 0
        choices, stops = uniform(keys, "walk", steps), uniform(keys, "stop", steps)
        nodes = nodes.copy()
        for step in range(steps):
            going = (store.counts[nodes] > 0) & (
                (stops[step] < _CHANCE_OF_ANOTHER_STEP) | (not step)
            )
            places = (choices[step][going] * store.counts[nodes[going]]).astype(np.int64)
            nodes[going] = store.neighbours[store.offsets[nodes[going]] + places]
        return nodes

    def propagated(self, nodes: Indices, key: int) -> Inputs:
        rows = self.graph.smoothed[nodes]
        if self.settings.mask_columns:
            rows *= self._columns_shown(key, rows.shape[1])
        return _tensors(nodes=nodes, smoothed=rows)

    def whole(self, nodes: Indices, key: int, shuffled: bool = False) -> Inputs:
        everyone = np.arange(len(self.store))
        if self._changes_edges:
            edges, added = self._changed(self._pairs, key)
            edges = edges.plus(*added) if len(added[0]) else edges
            adjacency = edges.both_ways().compressed(len(everyone))
        else:
            adjacency = self._intact
        features = self._features(everyone, key, shuffled, is_everyone=True)
        return adjacency | features | _tensors(nodes=nodes, seeds=nodes, origin=everyone)

    def sampled(
        self, nodes: Indices, key: int, hops: int, fanout: int, shuffled: bool = False
    ) -> Inputs:
        row_of = np.full(len(self.store), -1)
        rings, found = [np.unique(nodes)], []
        row_of[rings[0]] = np.arange(count := len(rings[0]))
        for _ in range(hops):
            edges, added = self._changed(self.edges_into(rings[-1], key, fanout), key)
            found.append(edges.join(edges.plain(*added)))
            rings.append(np.unique(found[-1].second[row_of[found[-1].second] < 0]))
            row_of[rings[-1]] = np.arange(count, count := count + len(rings[-1]))
        origin, reach = np.concatenate(rings), np.cumsum([len(ring) for ring in rings])
        edges = Edges(*map(np.concatenate, zip(*found, strict=True)))
        edges = edges._replace(first=row_of[edges.first], second=row_of[edges.second])
        rates = self.settings
        kept = (1 - rates.drop_edges + rates.add_edges) * (1 - rates.drop_nodes)
        degrees = 1 + np.float32(kept) * self.graph.degrees[origin]
        adjacency = edges.compressed(int(reach[-2]))
        return (
            adjacency
            | self._features(origin, key, shuffled)
            | _tensors(nodes=nodes, seeds=row_of[nodes], origin=origin, degrees=degrees)
            | _tensors(host_reach=reach, host_ends=adjacency["offsets"].numpy()[reach[:-1]])
        )

    def edges_into(self, nodes: Indices, key: int = 0, fanout: int | None = None) -> Edges:
        """Up to `fanout` of each node's edges, evenly spaced from a random start, and weighted so
        that their sum is that of all of them on average."""
        counts = self.store.counts[nodes]
        taken = counts if fanout is None else np.minimum(counts, fanout)
        owners, places = spread(taken)
        stride = (counts / np.maximum(taken, 1))[owners]
        if fanout is not None:
            places = ((places + _draws(nodes, key, "sample")[owners]) * stride).astype(np.int64)
            places = np.minimum(places, counts[owners] - 1)
        edges = self.graph.edges(nodes[owners], self.store.offsets[nodes][owners] + places)
        return edges._replace(weights=edges.weights * stride.astype(np.float32))

    @cached_property
    def _pairs(self) -> Edges:
        edges = self.edges_into(np.arange(len(self.store)))
        return edges.take(edges.first < edges.second)

    @cached_property
    def _intact(self) -> Inputs:
        return self._pairs.both_ways().compressed(len(self.store))

    @property
    def _changes_edges(self) -> bool:
        rates = self.settings
        return bool(rates.drop_edges or rates.add_edges or rates.drop_nodes or rates.mask_edges)

    def _chance(self, rate: float, odds: Any) -> Any:
        return rate if odds is None else np.minimum(rate * odds, importance.MOST_DROPPED)

    def _is_dropped(self, nodes: Indices, key: int) -> NDArray[np.bool_]:
        chance = self._chance(self.settings.drop_nodes, self.odds and self.odds.nodes[nodes])
        return _draws(nodes, key, "drop nodes") < chance

    def _changed(self, edges: Edges, key: int) -> tuple[Edges, tuple[Indices, Indices]]:
        """The edges that stay, and the ends of new ones. A dropped node loses all its edges."""
        rates, (first, second) = self.settings, edges[:2]
        pairs = pairs_of(first, second)
        kept = np.ones(len(pairs), bool)
        if rates.drop_edges:
            chance = self._chance(rates.drop_edges, self.odds and self.odds.edges(first, second))
            kept = (_draws(pairs, key, "drop edges") >= chance) | self._together(first, second)
        added = first[:0], second[:0]
        if rates.add_edges:
            added = self._new_ends(edges.take(_draws(pairs, key, "add") < rates.add_edges), key)
        if rates.drop_nodes:
            kept &= ~(self._is_dropped(first, key) | self._is_dropped(second, key))
            stays = ~(self._is_dropped(added[0], key) | self._is_dropped(added[1], key))
            added = added[0][stays], added[1][stays]
        if rates.mask_edges:
            shown = _draws(pairs, key, "mask edges") >= rates.mask_edges
            edges = edges._replace(features=edges.features * shown[:, None])
        return edges.take(kept), added

    def _new_ends(self, models: Edges, key: int) -> tuple[Indices, Indices]:
        """For each of `models`, an edge from the same node to any on the same side as before."""
        users, to_user = self.store.users, models.second < self.store.users
        low, size = np.where(to_user, 0, users), np.where(to_user, users, len(self.store) - users)
        draws = _draws(models.first << 32 | models.second, key, "new end")
        first, second = models.first, low + (draws * size).astype(np.int64)
        allowed = (first != second) & ~self._together(first, second)
        return first[allowed], second[allowed]

    def _together(self, first: Indices, second: Indices) -> NDArray[np.bool_]:
        if self.clusters is None:
            return np.zeros(len(first), bool)
        return self.clusters[first] == self.clusters[second]

    def _columns_shown(self, key: int, width: int) -> NDArray[np.bool_]:
        has_odds = self.odds and width == len(self.odds.columns)
        odds = self.odds.columns if self.odds and has_odds else None
        return _draws(np.arange(width), key, "columns") >= self._chance(
            self.settings.mask_columns, odds
        )

    def _features(
        self, origin: Indices, key: int, shuffled: bool, is_everyone: bool = False
    ) -> Inputs:
        rates = self.settings
        if shuffled:
            found = self.graph.features(
                generator(key, "shuffle").permutation(len(self.store))[origin]
            )
        else:
            found = dict(self.graph.all_features) if is_everyone else self.graph.features(origin)
        is_dense = "features" in found
        name = "features" if is_dense else "feature_values"
        values = found[name].numpy()
        if rates.mask_columns:
            width = values.shape[1] if is_dense else int(found["feature_width"])
            shown = self._columns_shown(key, width).astype(np.float32)
            values = values * (shown if is_dense else shown.take(found["feature_columns"].numpy()))
        if rates.mask_nodes:
            rows = _draws(origin, key, "mask nodes") >= rates.mask_nodes
            counts = None if is_dense else np.diff(found["feature_offsets"].numpy())
            values = values * (rows[:, None] if counts is None else rows.repeat(counts))
        return found | {name: torch.from_numpy(values)}
