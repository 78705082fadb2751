"""A stored graph as one model sees it: its nodes' features, and those features propagated."""

import base64
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from contraray.batch import Inputs
from contraray.errors import InputError
from contraray.modalities.graph.adjacency import Edges
from contraray.modalities.graph.encoding import DEGREE_WIDTH, degree_features
from contraray.modalities.node.store import Store
from contraray.modalities.protocols import Preprocessing
from contraray.modalities.scaling import scaled
from contraray.networks.sparse import Sparse
from contraray.ragged import offsets_of, spread
from contraray.randomness import derive, seed_for

_SIGNS = 128
STRUCTURE_WIDTH = _SIGNS + DEGREE_WIDTH
_NUMBERS_IN_MEMORY = 1 << 24

Indices = NDArray[np.int64]


def known_ids(preprocessing: Preprocessing) -> NDArray[np.int64]:
    return np.frombuffer(base64.b64decode(preprocessing.get("ids", "")), "<i8")


def features_in(view: Inputs) -> torch.Tensor | Sparse:
    if "features" in view:
        return view["features"]
    offsets, columns, values = (
        view[f"feature_{name}"] for name in ("offsets", "columns", "values")
    )
    return Sparse(offsets, columns, values, int(view["feature_width"]))


class Graph:
    def __init__(self, store: Store, preprocessing: Preprocessing) -> None:
        self.store, self.preprocessing = store, preprocessing
        self.kind: str = preprocessing["features"]
        self.width: int = preprocessing.get("width", STRUCTURE_WIDTH)
        """Of `values`. With learned ids, those serve only the baseline."""
        self.is_sparse = self.kind == "given" and preprocessing["scaling"] is None
        self._name = f"{seed_for(json.dumps(preprocessing, sort_keys=True)):x}"
        self._check()

    def _check(self) -> None:
        facts, fitted = self.store.facts, self.preprocessing
        if self.kind == "given" and facts["width"] != self.width:
            raise InputError(
                f"The nodes of {facts['name']} have {facts['width']} feature(s), "
                f"and the encoder takes {self.width}."
            )
        found, wanted = self.store.edge_values.shape[1], len(fitted["edge_scaling"]["mean"])
        if found != wanted and len(self.store.neighbours):
            raise InputError(
                f"The edges of {facts['name']} have {found} feature(s), "
                f"and the encoder takes {wanted}."
            )

    def derived(self, name: str, shape: tuple[int, ...], dtype: Any, fill: Any) -> NDArray[Any]:
        return self.store.derived(f"{name}-{self._name}", shape, dtype, fill)

    def values(self, nodes: Indices | slice) -> NDArray[np.float32]:
        """Counts get a length of 1, and other given features are standardised. Without any, a node
        has its degree and signs hashed from its id, which tell neighbourhoods apart once spread."""
        if self.kind != "given":
            keys = self.store.keys[nodes].view(np.uint64)[:, None]
            bits = derive(keys + np.arange(_SIGNS // 64, dtype=np.uint64), "signs").astype("<u8")
            signs = np.unpackbits(bits.view(np.uint8), axis=1) * np.float32(2) - 1
            return np.hstack([signs, degree_features(self.store.counts[nodes])]) / np.float32(8)
        values = self.store.values[nodes]
        if self.is_sparse:
            return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12)
        return scaled(values, **self.preprocessing["scaling"])

    def features(self, nodes: Indices) -> Inputs:
        """What a message-passing encoder reads; see `features_in`."""
        if self.kind == "ids":
            ones = np.ones(len(nodes), np.float32)
            arrays = np.arange(len(nodes) + 1), self._id_rows[nodes], ones, len(self._known)
        elif self.is_sparse:
            offsets, columns, values = self._compressed
            counts = offsets[nodes + 1] - offsets[nodes]
            owners, places = spread(counts)
            entries = offsets[nodes][owners] + places
            arrays = offsets_of(counts), columns[entries], values[entries], self.width
        else:
            return {"features": torch.from_numpy(self.values(nodes))}
        names = ("feature_offsets", "feature_columns", "feature_values", "feature_width")
        return {name: torch.as_tensor(array) for name, array in zip(names, arrays, strict=True)}

    @cached_property
    def all_features(self) -> Inputs:
        return self.features(np.arange(len(self.store)))

    @cached_property
    def _known(self) -> NDArray[np.int64]:
        return known_ids(self.preprocessing)

    @cached_property
    def _id_rows(self) -> Indices:
        rows = self._known[:-1].searchsorted(self.store.keys)
        if len(unseen := np.flatnonzero(self._known[rows] != self.store.keys)):
            raise InputError(
                f"This encoder learned a vector for each id, so it can't embed unseen nodes. "
                f'There are {len(unseen):,} here, such as "{self.store.id_of(int(unseen[0]))}".\n'
                "Train again on this graph, or with --set node.features=structure."
            )
        return rows

    @cached_property
    def _compressed(self) -> tuple[NDArray[Any], ...]:
        def pieces(take: Callable[[NDArray[np.float32]], NDArray[Any]]) -> NDArray[Any]:
            return np.concatenate([take(self.values(run)) for run in self.store.runs(self.width)])

        def stored(name: str, size: int, dtype: Any, make: Callable[[], Any]) -> NDArray[Any]:
            return self.derived(name, (size,), dtype, lambda array: np.copyto(array, make()))

        count = len(self.store) + 1
        offsets = stored(
            "offsets", count, int, lambda: offsets_of(pieces(lambda v: (v != 0).sum(1)))
        )
        size = int(offsets[-1])
        columns = stored("columns", size, int, lambda: pieces(lambda v: v.nonzero()[1]))
        return offsets, columns, stored("values", size, "f4", lambda: pieces(lambda v: v[v != 0]))

    def edges(self, nodes: Indices, entries: Indices) -> Edges:
        """Those entries of the store's rows, which belong to those nodes."""
        store, scaling = self.store, self.preprocessing["edge_scaling"]
        features = np.empty((len(entries), len(scaling["mean"])), np.float32)
        if features.size:
            features = scaled(store.edge_values[store.edge_rows[entries]], **scaling)
        return Edges(nodes, store.neighbours[entries].astype(int), store.weights[entries], features)

    def times(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """`A @ rows`, a run of `A` at a time."""
        store, dense = self.store, torch.from_numpy(rows)
        product = np.empty_like(rows)
        for run in store.runs(rows.shape[1]):
            offsets = store.offsets[run.start : run.stop + 1]
            entries = slice(offsets[0], offsets[-1])
            arrays = (offsets - offsets[0]).astype(np.int32), store.neighbours[entries]
            starts, columns = map(torch.from_numpy, arrays)
            matrix = Sparse(starts, columns, torch.from_numpy(store.weights[entries]), len(store))
            product[run] = (matrix @ dense).numpy()
        return product

    @cached_property
    def degrees(self) -> NDArray[np.float32]:
        """The sum of each node's edges' weights."""
        return self.times(np.ones((len(self.store), 1), np.float32))[:, 0]

    @cached_property
    def smoothed(self) -> NDArray[np.float32]:
        """The mean of `Pᵏ·X` for `k` from 1 to `hops`, with GCN's `P` (Zhu and Koniusz 2021)."""
        return self.derived("smoothed", (len(self.store), self.width), "f4", self._smooth)

    def _smooth(self, smoothed: NDArray[np.float32]) -> None:
        for run in self.store.runs(self.width):
            smoothed[run] = self.values(run)
        hops, scale = self.preprocessing["hops"], (1 + self.degrees[:, None]) ** -0.5
        step = max(1, _NUMBERS_IN_MEMORY // len(self.store))
        for first in range(0, self.width if hops else 0, step):
            rows = smoothed[:, first : first + step].copy()
            total = np.zeros_like(rows)
            for _ in range(hops):
                rows *= scale
                rows += self.times(rows)
                rows *= scale
                total += rows
            smoothed[:, first : first + step] = total / hops
