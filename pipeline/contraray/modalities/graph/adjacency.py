"""The edges of a view, as the data side writes them and as a layer reads them.

A view of graphs or nodes has `offsets`, `neighbours` and `weights`: compressed rows that start
with each node's own loop, of weight 1. It may have `edge_features` for those entries. If it is a
sample of a graph, it is not symmetric, and `degrees` holds what its nodes' rows would sum to.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from contraray.batch import Inputs
from contraray.networks.sparse import Sparse, stable_order
from contraray.ragged import offsets_of

Pairs = NDArray[np.int64]
"""Undirected pairs of nodes, each as `low << 32 | high`."""


def pairs_of(first: NDArray[Any], second: NDArray[Any]) -> Pairs:
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)


class Edges(NamedTuple):
    first: NDArray[np.int64]
    second: NDArray[np.int64]
    weights: NDArray[np.float32]
    features: NDArray[np.float32]
    """`[edges, width]`, and the width may be 0."""

    def take(self, chosen: NDArray[Any]) -> "Edges":
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Edges._make(array.take(places, axis=0) for array in self)

    def join(self, other: "Edges") -> "Edges":
        return Edges._make(np.append(self[n], other[n], axis=0) for n in range(len(self)))

    def plain(self, first: NDArray[np.int64], second: NDArray[np.int64]) -> "Edges":
        """New edges of weight 1, with features of zero."""
        features = np.zeros((len(first), self.features.shape[1]), np.float32)
        return Edges(first, second, np.ones(len(first), np.float32), features)

    def plus(self, first: NDArray[np.int64], second: NDArray[np.int64]) -> "Edges":
        """With those of these undirected pairs that are not loops, and not here already."""
        low, high = np.minimum(first, second), np.maximum(first, second)
        joined = self.join(self.plain(low[low != high], high[low != high]))
        return joined.take(np.unique(joined.first << 32 | joined.second, return_index=True)[1])

    def both_ways(self) -> "Edges":
        return self.join(self._replace(first=self.second, second=self.first))

    def compressed(self, rows: int) -> Inputs:
        """`first` receives from `second`."""
        entries = self.plain(np.arange(rows), np.arange(rows)).join(self)
        order = stable_order(torch.from_numpy(entries.first)).numpy()
        arrays = {
            "offsets": offsets_of(np.bincount(entries.first, minlength=rows)),
            "neighbours": entries.second[order],
            "weights": entries.weights[order],
        }
        if self.features.shape[1]:
            arrays["edge_features"] = entries.features[order]
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


@dataclass(frozen=True, eq=False)
class Adjacency:
    """From the nodes that a layer reads to those that it writes, which are the first of them."""

    summed: Sparse
    degrees: Tensor | None
    edge_features: Tensor | None

    @staticmethod
    def of(view: Inputs) -> "Adjacency":
        offsets, degrees = view["offsets"], view.get("degrees")
        width = len(offsets) - 1 if degrees is None else len(degrees)
        summed = Sparse(offsets, view["neighbours"], view["weights"], width, degrees is None)
        return Adjacency(summed, degrees, view.get("edge_features"))

    def __len__(self) -> int:
        return len(self.summed)

    def first(self, rows: int, end: int, width: int) -> "Adjacency":
        if rows == len(self):
            return self
        features = None if self.edge_features is None else self.edge_features[:end]
        return Adjacency(self.summed.first(rows, end, width), self.degrees, features)

    @cached_property
    def row_sums(self) -> Tensor:
        return torch.segment_reduce(self.summed.values, "sum", offsets=self.summed.offsets)

    @cached_property
    def normalised(self) -> Sparse:
        """`D^-½ (A + I) D^-½`."""
        summed = self.summed
        scale = (self.row_sums if self.degrees is None else self.degrees).rsqrt()
        factors = scale.index_select(0, summed.rows) * scale.index_select(0, summed.columns)
        return summed.with_values(summed.values * factors, symmetric=True)

    @cached_property
    def without_loops(self) -> Sparse:
        values = self.summed.values.index_fill(0, self.summed.offsets[:-1], 0)
        return self.summed.with_values(values, symmetric=True)

    @property
    def edge_index(self) -> Tensor:
        """PyG's form, loops included: each entry's sender above its receiver."""
        return torch.stack([self.summed.columns, self.summed.rows])

    @property
    def is_edge(self) -> Tensor:
        return self.summed.columns != self.summed.rows
