"""The graph `Modality`, and its encoder: a network and a read-out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from contraray.batch import Inputs, move
from contraray.config.loading import fill_length, fill_unset
from contraray.config.settings import Config, Encoder
from contraray.modalities.graph import drawing, network, records
from contraray.modalities.graph.adjacency import Adjacency
from contraray.modalities.graph.edge_tables import edges_note
from contraray.modalities.graph.encoding import DEGREE_WIDTH, Encoding, degree_features
from contraray.modalities.graph.views import Packed, perturbed
from contraray.modalities.protocols import Modality, Preprocessing, chunk_edges, packed_tables
from contraray.networks.sparse import pooled
from contraray.networks.user_class import with_every_option
from contraray.ragged import offsets_of
from contraray.randomness import Draw, derive
from contraray.reading.cells import flat_lists
from contraray.reading.features import features_note
from contraray.storage import Location

_USUAL_OPTIONS = {"width": 256, "layers": 5, "norm": "batch", "join": True, "readout": "root"}
_FEWEST_STEPS = 100


class GraphEncoder(nn.Module):
    def __init__(self, layers: network.Network | network.UsersNetwork) -> None:
        super().__init__()
        self.network = layers

    def forward(self, view: Inputs) -> Tensor:
        rows = self._read_out(view)
        return rows[:-1] if "padded" in view else rows

    def _read_out(self, view: Inputs) -> Tensor:
        if isinstance(self.network, network.UsersNetwork):
            return self.network(view["features"], view)
        outputs = self.network(view["features"], view)
        sums = self.network.combine([pooled(nodes, view["starts"]) for nodes in outputs]).float()
        match self.network.options.readout:
            case "mean":
                return sums / view["starts"].diff()[:, None]
            case "root":  # Counts of substructures have heavy tails.
                return sums / (1 + (1 + sums.abs()).sqrt())
        return sums


class GraphModality(Modality):
    baseline_name = "pooled features"
    protocol = "folds"
    records_at_once = 256
    requirements = ("torch-geometric",)
    maps_views = True

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing, self.degrees = preprocessing, preprocessing["degrees"]
        self.nodes, self.edges = (Encoding(**preprocessing[what]) for what in ("nodes", "edges"))
        self.columns = preprocessing.get("names", ())
        self.caveats = features_note(self.columns, preprocessing.get("unread", ()))
        self.caveats += edges_note(preprocessing)

    def settle(self, config: Config, records: int) -> Config:
        name = "gin" if config.encoder.name == "auto" else config.encoder.name
        config = with_every_option(config, name, network.Options, _USUAL_OPTIONS)
        config = fill_length(config, max(_FEWEST_STEPS, records // config.train.batch_size))
        defaults = {"objective.temperature": 0.05, "encoder.head": [256, 128]}
        if config.train.optimizer == "adamw":
            defaults |= {"train.lr": 0.0001, "train.weight_decay": 0.0}
        return fill_unset(config, defaults)

    def pack(self, items: Any, folder: Location) -> Iterator[pa.Table]:
        graphs = records.graphs_in(items)
        return packed_tables(graphs, records.pack, records.SCHEMA, self.records_at_once)

    @property
    def input_format(self) -> str:
        given = {
            "node_labels": self.preprocessing["nodes"]["kinds"],
            "x": self.preprocessing["nodes"]["mean"],
            "edge_labels": self.preprocessing["edges"]["kinds"],
            "edge_attr": self.preprocessing["edges"]["mean"],
        }
        keys = ["num_nodes", "edges", *(name for name, known in given.items() if known)]
        return f"graphs, as PyG Data, or dicts or JSON with {', '.join(keys)}"

    def from_request(self, request: Any) -> Any:
        return list(records.graphs_in(request))

    def collate(self, table: pa.Table) -> Inputs:
        records.check_widths(table, self.preprocessing)
        sizes = table["nodes"].to_numpy().astype(np.int64)
        ends, lengths = flat_lists(table, "ends")
        first, second = (ends + np.repeat(offsets_of(sizes)[:-1], lengths)).reshape(-1, 2).T.copy()
        counts = lengths // 2
        given, weighted = flat_lists(table, "weights")
        weights = np.ones(len(first), np.float32)
        weights[np.repeat(weighted > 0, counts)] = given

        def encoded(encoding: Encoding, what: str, rows: NDArray[np.int64]) -> NDArray[np.float32]:
            columns = (flat_lists(table, f"{what}_{name}")[0] for name in ("kinds", "values"))
            return encoding(int(rows.sum()), *columns)

        features = encoded(self.nodes, "node", sizes)
        if self.degrees:
            degrees = np.bincount(np.concatenate([first, second]), minlength=len(features))
            features = np.hstack([features, degree_features(degrees)])
        arrays = {
            "sizes": sizes,
            "features": features,
            "edge_first": first,
            "edge_second": second,
            "edge_weights": weights,
            "edge_features": encoded(self.edges, "edge", counts),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def plain(self, collated: Inputs) -> Inputs:
        return move(Packed.of(collated).view(), collated["sizes"].device)

    def augment(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Inputs]:
        graphs, settings = Packed.of(collated), config.graph.views
        return [
            perturbed(graphs, derive(draw.keys, "view", n), settings).view() for n in range(count)
        ]

    def training_views(self, collated: Inputs, draw: Draw, config: Config) -> list[Inputs]:
        """Small graphs make small operations, so where both views go through the same weights,
        they are made and encoded as one batch."""
        graphs, count = Packed.of(collated), config.views_needed
        keys = [derive(draw.keys, "view", number) for number in range(count)]
        if config.encodes_views_together:
            graphs, keys = graphs.twice(), [np.concatenate(keys)]
        changed = [perturbed(graphs, each, config.graph.views) for each in keys]
        pad = config.train.precision == "bf16" and not config.train.micro_batch
        return [each.padded_view() if pad else each.view() for each in changed]

    def chunks(self, view: Inputs, size: int) -> list[Inputs]:
        return [_graphs_of(view, *each) for each in chunk_edges(len(view["starts"]) - 1, size)]

    def encoder(self, settings: Encoder) -> tuple[nn.Module, int]:
        features = self.nodes.width + DEGREE_WIDTH * self.degrees
        layers: network.Network | network.UsersNetwork
        if ":" in settings.name:
            layers = network.UsersNetwork(settings, features, whole_graphs=True)
        else:
            options = network.Options.model_validate(settings.options)
            layers = network.Network(settings.name, options, features, self.edges.width)
        return GraphEncoder(layers), layers.width

    def baseline(self, view: Inputs) -> Tensor:
        return pooled(view["features"], view["starts"])

    def draw(self, views: Sequence[Inputs], table: pa.Table) -> NDArray[np.uint8]:
        graphs = range(len(views[0]["starts"]) - 1)
        return np.stack(
            [drawing.draw([_sketch(_graphs_of(v, n, n + 1)) for v in views]) for n in graphs]
        )


def _graphs_of(view: Inputs, first: int, stop: int) -> Inputs:
    starts = view["starts"][first : stop + 1]
    nodes = slice(int(starts[0]), int(starts[-1]))
    offsets = view["offsets"][nodes.start : nodes.stop + 1]
    entries = slice(int(offsets[0]), int(offsets[-1]))
    return (
        {name: view[name][nodes] for name in ("features", "origin")}
        | {name: view[name][entries] for name in ("weights", "edge_features") if name in view}
        | {"starts": starts - nodes.start, "offsets": offsets - entries.start}
        | {"neighbours": view["neighbours"][entries] - nodes.start}
    )


def _sketch(view: Inputs) -> drawing.Sketch:
    origin, colours = view["origin"].numpy(), drawing.colours_of(view["features"].numpy())
    return drawing.Sketch(origin, colours, origin[Adjacency.of(view).edge_index.T.numpy()])


def check(config: Config) -> None:
    network.check(config.encoder, network.LAYERED)


def create(preprocessing: Preprocessing) -> Modality:
    return GraphModality(preprocessing)
