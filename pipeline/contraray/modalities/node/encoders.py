"""Node encoders, and how each embeds a whole graph without sampling."""

import tempfile
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from contraray.batch import Inputs, move
from contraray.config.graph import NodeViews
from contraray.modalities.graph.adjacency import Adjacency
from contraray.modalities.graph.network import Network, UsersNetwork
from contraray.modalities.graph.projection import Projection
from contraray.modalities.node.graph import Graph, Indices, features_in
from contraray.modalities.node.store import reserve
from contraray.modalities.node.views import Views

WHOLE_GRAPH_EDGES = 250_000
_NUMBERS_IN_A_BLOCK = 1 << 24


class LinearEncoder(Projection):
    """A linear map of features that were propagated once, before training."""

    def forward(self, view: Inputs) -> Tensor:  # type: ignore[override]
        return super().forward(view["smoothed"])


class NodeEncoder(nn.Module):
    def __init__(self, network: Network | UsersNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, view: Inputs) -> Tensor:
        outputs = self.network(features_in(view), view)
        if isinstance(self.network, UsersNetwork):
            return outputs
        degrees = view["degrees"] if "degrees" in view else Adjacency.of(view).row_sums
        own = [rows.index_select(0, view["seeds"]) for rows in outputs]
        return self.finish(own, degrees[view["seeds"]])

    def finish(self, outputs: list[Tensor], degrees: Tensor) -> Tensor:
        """Negatives from the batch teach how much likelier than chance a link is. To rank links
        by a dot product, an embedding's length must put that chance, its popularity, back."""
        assert isinstance(self.network, Network)
        rows, power = self.network.combine(outputs), self.network.options.popularity
        return F.normalize(rows.float()) * degrees[:, None] ** power if power else rows


class Embeddings:
    """From a plain view to its nodes' embeddings. What they share is computed at the first call.

    A small graph is encoded at once. A large one is encoded a layer at a time, into temporary
    files, and its last layer only for the nodes that are asked for.
    """

    def __init__(self, encoder: NodeEncoder, graph: Graph) -> None:
        self.encoder, self.graph, self.views = encoder, graph, Views(graph, NodeViews())

    def __call__(self, view: Inputs) -> Tensor:
        network, nodes, store = self.encoder.network, view["nodes"], self.graph.store
        self._device = nodes.device
        is_small = len(store) + len(store.neighbours) // 2 <= WHOLE_GRAPH_EDGES
        if is_small or isinstance(network, UsersNetwork):
            return self._all.index_select(0, nodes)
        rows = nodes.numpy(force=True)
        earlier = [self._on_device(table[rows]) for table in self._tables]
        blocks = np.flatnonzero(np.diff(store.counts[rows].cumsum() // self._entries_at_once)) + 1
        last = [self._layer(self._tables, each) for each in np.split(rows, blocks)]
        outputs = [*(earlier if network.uses_every_layer else []), torch.cat(last)]
        return self.encoder.finish(outputs, self._on_device(1 + self.graph.degrees[rows]))

    @cached_property
    def _all(self) -> Tensor:
        everyone = np.arange(len(self.graph.store))
        return self.encoder(move(self.views.whole(everyone, 0), self._device))

    @property
    def _network(self) -> Network:
        assert isinstance(self.encoder.network, Network)
        return self.encoder.network

    @property
    def _entries_at_once(self) -> int:
        return max(1, _NUMBERS_IN_A_BLOCK // max(self.graph.width, self._network.options.width))

    @cached_property
    def _tables(self) -> list[NDArray[np.float32]]:
        """The output of each layer but the last. Those that nothing will read are emptied."""
        store, width = self.graph.store, self._network.options.width
        tables: list[NDArray[np.float32]] = []
        for _ in self._network.layers[:-1]:
            with tempfile.TemporaryFile(dir=store.folder) as file:
                table = np.memmap(file, np.float32, "w+", shape=(len(store), width))
                reserve(file)
            for run in store.runs(width, self._entries_at_once):
                table[run] = self._layer(tables, np.arange(run.start, run.stop)).numpy(force=True)
            if tables and not self._network.uses_every_layer:
                tables[-1] = np.empty((len(store), 0), np.float32)
            tables.append(table)
        return tables

    def _layer(self, earlier: list[NDArray[np.float32]], nodes: Indices) -> Tensor:
        """The next layer's output for these nodes, from all of their neighbours."""
        edges = self.views.edges_into(nodes)
        others, places = np.unique(edges.second, return_inverse=True)
        origin = np.concatenate([nodes, others])
        owners = np.repeat(np.arange(len(nodes)), self.graph.store.counts[nodes])
        block = edges._replace(first=owners, second=len(nodes) + places).compressed(len(nodes))
        block["degrees"] = torch.from_numpy(1 + self.graph.degrees[origin])
        rows = (
            self._on_device(earlier[-1][origin])
            if earlier
            else self._network.enter(features_in(move(self.graph.features(origin), self._device)))
        )
        return self._network.layer(len(earlier), rows, Adjacency.of(move(block, self._device)))

    def _on_device(self, rows: NDArray[np.float32]) -> Tensor:
        return torch.from_numpy(np.asarray(rows)).to(self._device)


def embedder(encoder: nn.Module, graph: Graph) -> Callable[[Inputs], Tensor]:
    if isinstance(encoder, NodeEncoder):
        return Embeddings(encoder, graph)

    def linear(view: Inputs) -> Tensor:
        rows = torch.from_numpy(graph.smoothed[view["nodes"].numpy(force=True)])
        return encoder({"smoothed": rows.to(view["nodes"].device)})

    return linear
