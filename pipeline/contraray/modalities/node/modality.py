"""The node `Modality`. A record, and a plain view, is only a node's number in the graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from contraray.batch import Inputs
from contraray.config.graph import NodeViews
from contraray.config.loading import fill_length, fill_unset
from contraray.config.settings import Config, Data, Encoder
from contraray.errors import InputError
from contraray.modalities.graph import drawing, network
from contraray.modalities.graph.adjacency import Adjacency
from contraray.modalities.graph.edge_tables import edges_note
from contraray.modalities.graph.records import is_pyg_data
from contraray.modalities.node import encoders
from contraray.modalities.node.building import SIDES, build
from contraray.modalities.node.graph import STRUCTURE_WIDTH, Graph, features_in, known_ids
from contraray.modalities.node.sources import list_object
from contraray.modalities.node.store import FOLDER, NODES, Store
from contraray.modalities.node.views import Views
from contraray.modalities.protocols import Modality, Preprocessing
from contraray.networks.sparse import Sparse
from contraray.networks.user_class import with_every_option
from contraray.randomness import Draw, derive, digest, seed_for
from contraray.reading.features import features_note
from contraray.storage import Location

_USUAL_FANOUT = 10
_NODES_DRAWN = 40


class NodeModality(Modality):
    baseline_name = "propagated features"
    protocol = "nodes"
    records_at_once = 4096
    requirements = ("duckdb", "filelock", "scipy", "torch-geometric")
    maps_views = True

    def __init__(self, preprocessing: Preprocessing, folder: Location | None = None) -> None:
        self.preprocessing, self.folder = preprocessing, folder
        self.learns_ids = preprocessing["features"] == "ids"
        self.populations = SIDES if preprocessing["sides"] == 2 else ()
        self._views: dict[NodeViews, Views] = {}
        names = [name for side in preprocessing["columns"] for name in side]
        are_read = preprocessing["features"] == "given"
        self.columns = names * are_read
        self.caveats = features_note(self.columns, preprocessing.get("unread", ()))
        self.caveats += edges_note(preprocessing)
        if self.learns_ids:
            self.caveats += ("It learned a vector for each id, so it can't embed unseen nodes.",)

    def beside(self, folder: Location) -> Self:
        return type(self)(self.preprocessing, folder)

    @cached_property
    def graph(self) -> Graph:
        assert self.folder is not None
        return Graph(Store(self.folder), self.preprocessing)

    @property
    def links(self) -> Store:
        return self.graph.store

    def settle(self, config: Config, records: int) -> Config:
        name = config.encoder.name
        if name == "auto":
            name = "lightgcn" if self.learns_ids else "gcn" if _needs_layers(config) else "linear"
        if name == "linear" and self.learns_ids:
            raise InputError("The linear encoder can't learn ids. Use encoder.name=lightgcn.")
        usual = {"width": 64 if self.learns_ids else 256}
        if name == "linear":  # It can't have more directions than there are features.
            features = self.preprocessing.get("width", STRUCTURE_WIDTH)
            usual = {"width": min(512, 1 << max(4, (features - 1).bit_length()))}
        popularity = {"popularity": 0.2} if self.populations else {}
        config = with_every_option(config, name, network.Options, usual | popularity)
        fewest, epochs = (60, 8) if name == "linear" else (200, 2)
        config = fill_length(config, max(fewest, epochs * records // config.train.batch_size))
        is_small = self.preprocessing["edges"] + records <= encoders.WHOLE_GRAPH_EDGES
        defaults: dict[str, Any] = {
            "node.fanout": 0 if is_small else _USUAL_FANOUT,
            "node.views.walk": 1 if self.populations else 3,
            "objective.temperature": 0.1 if self.learns_ids else 1.0,
            "encoder.head": [],
        }
        if config.train.optimizer == "adamw":
            defaults |= {"train.lr": 0.01 if self.learns_ids else 0.003, "train.weight_decay": 0}
        if name != "linear":  # Its views are far larger than their records: too dear to send.
            defaults["cluster.views_in"] = "worker"
        return fill_unset(config, defaults)

    def pack(self, items: Any, folder: Location) -> Iterator[pa.Table]:
        """`items` is one graph."""
        build(list_object(items, self.preprocessing), folder, Data(holdout=0))
        ids = pq.read_table((folder / FOLDER / NODES).path, columns=["id"])
        return iter([ids.append_column("node", pa.array(np.arange(len(ids))))])

    @property
    def input_format(self) -> str:
        graph = 'one graph, as {"nodes": table, "edges": table}, a PyG Data or a path'
        if self.preprocessing["features"] == "given":
            return f"{graph}, with the node features of its training data"
        return f"{graph}, over the ids of its training data" if self.learns_ids else graph

    def from_request(self, request: Any) -> Any:
        """A table is the edges, unless its one row holds the whole graph."""
        if hasattr(request, "columns") and {"edges", "edge_index"} & set(request.columns):
            request = request.iloc[0].to_dict()
        if isinstance(request, Mapping):  # MLflow makes an array of anything.
            return {
                key: value.tolist() if getattr(value, "dtype", None) is np.dtype(object) else value
                for key, value in request.items()
            }
        items = request if isinstance(request, list | tuple) else [request]
        if any(isinstance(item, str) for item in items):
            raise ValueError("Pass a graph as its tables, as a PyG Data or as a pathlib.Path.")
        is_graph = len(items) == 1 and isinstance(items[0], Mapping) and not is_pyg_data(items[0])
        return items[0] if is_graph and {"edges", "edge_index"} & set(items[0]) else request

    def collate(self, records: pa.Table) -> Inputs:
        return {"nodes": torch.tensor(records["node"].to_numpy())}

    def augment(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Inputs]:
        nodes, views = collated["nodes"].numpy(force=True), self._views_with(config.node.views)
        found = []
        for number in range(count):
            own = views.walk(nodes, draw.keys + np.uint64(number << 32)) if number else nodes
            found.append(self._view(views, own, seed_for(draw.shared, "view", number), config))
            if self.populations:  # A walk may end on the other side.
                sides = np.array([digest(side.encode()) for side in SIDES])
                found[-1]["groups"] = torch.from_numpy(sides[(own >= self.links.users).astype(int)])
        return found

    def training_views(self, collated: Inputs, draw: Draw, config: Config) -> list[Inputs]:
        if self.populations and config.node.views.walk:
            # Items far outnumber users, and it is each user's taste that has to be learned.
            users = derive(draw.keys, "user") % np.uint64(self.links.users)
            collated = {"nodes": torch.from_numpy(users.astype(np.int64))}
        if config.objective.kind != "local-global":
            return super().training_views(collated, draw, config)
        nodes, intact = collated["nodes"].numpy(force=True), self._views_with(NodeViews())
        clean, shuffled = (self._view(intact, nodes, draw.shared, config, s) for s in (False, True))
        summarised = 2 if config.node.views.changes_the_graph else 0
        return [clean, shuffled, *self.augment(collated, draw, summarised, config)]

    def _views_with(self, settings: NodeViews) -> Views:
        if settings not in self._views:
            self._views[settings] = Views(self.graph, settings)
        return self._views[settings]

    def _view(
        self, views: Views, nodes: NDArray[Any], key: int, config: Config, shuffled: bool = False
    ) -> Inputs:
        if config.encoder.name == "linear":
            return views.propagated(nodes, key)
        if not config.node.fanout:
            return views.whole(nodes, key, shuffled)
        hops = config.encoder.options.get("layers", config.encoder.options.get("num_layers", 2))
        assert isinstance(hops, int)
        return views.sampled(nodes, key, hops, config.node.fanout, shuffled)

    def encoder(self, settings: Encoder) -> tuple[nn.Module, int]:
        features = self.preprocessing.get("width", STRUCTURE_WIDTH)
        features = len(known_ids(self.preprocessing)) if self.learns_ids else features
        layers: network.Network | network.UsersNetwork
        if ":" in settings.name:
            layers = network.UsersNetwork(settings, features, whole_graphs=False)
            return encoders.NodeEncoder(layers), layers.width
        options = network.Options.model_validate(settings.options)
        if settings.name == "linear":
            return encoders.LinearEncoder(features, options.width), options.width
        edge_features = len(self.preprocessing["edge_scaling"]["mean"])
        layers = network.Network(settings.name, options, features, edge_features, self.learns_ids)
        return encoders.NodeEncoder(layers), layers.width

    def embedder(self, encoder: nn.Module) -> Callable[[Inputs], Tensor]:
        return encoders.embedder(encoder, self.graph)

    def baseline(self, view: Inputs) -> Tensor:
        """In a random view, the features are propagated one step over that view's edges."""
        if "smoothed" in view:
            return view["smoothed"]
        if "offsets" not in view:
            return torch.from_numpy(self.graph.smoothed[view["nodes"].numpy(force=True)])
        features = features_in(view)
        if self.learns_ids:
            features = torch.from_numpy(self.graph.values(view["origin"].numpy()))
        rows = features.dense() if isinstance(features, Sparse) else features
        return (Adjacency.of(view).normalised @ rows)[view["seeds"]]

    def draw(self, views: Sequence[Inputs], table: pa.Table) -> NDArray[np.uint8]:
        """A node's surroundings, with the node that each view is of marked."""
        intact = self._views_with(NodeViews())
        pictures = []
        for row in range(len(views[0]["nodes"])):
            marked = [int(view["nodes"][row]) for view in views]
            near = intact.sampled(np.array(marked), 0, 2, _USUAL_FANOUT)["origin"].numpy()
            near = near[:_NODES_DRAWN]
            own = np.column_stack(intact.edges_into(near)[:2])
            colours = (near < self.links.users).astype(np.int64)
            edges = [_edges_in(view) if "offsets" in view else own for view in views]
            sketches = zip(edges, marked, strict=True)
            pictures.append(drawing.draw([drawing.Sketch(near, colours, *s) for s in sketches]))
        return np.stack(pictures)


def _edges_in(view: Inputs) -> NDArray[np.int64]:
    return view["origin"][Adjacency.of(view).edge_index.T].numpy()


def _needs_layers(config: Config) -> bool:
    views = config.node.views.model_copy(update={"mask_columns": 0})
    return views.changes_the_graph or config.objective.kind == "local-global"


def check(config: Config) -> None:
    network.check(config.encoder, (*network.LAYERED, "linear"))
    if config.encoder.name == "linear" and _needs_layers(config):
        raise InputError(
            "The linear encoder reads features that were propagated before training, so its views "
            "can only walk and mask columns, and it can't use local-global. Try encoder.name=gcn."
        )
    if config.train.micro_batch:
        raise InputError("Nodes share their graph, so train.micro_batch can't divide them.")
    if config.data.group_column and config.node.sides == 2:
        raise InputError("Users and items are groups already, so data.group_column can't be set.")


def create(preprocessing: Preprocessing) -> Modality:
    return NodeModality(preprocessing)
