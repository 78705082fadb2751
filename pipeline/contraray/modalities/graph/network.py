"""The stack of message-passing layers that graph and node encoders share, and its options."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from contraray.batch import Inputs
from contraray.config.section import Section
from contraray.config.settings import Encoder
from contraray.errors import InputError
from contraray.modalities.graph.adjacency import Adjacency
from contraray.modalities.graph.projection import Projection
from contraray.networks.activations import Elu, Prelu
from contraray.networks.sparse import Sparse
from contraray.networks.user_class import check_encoder, import_class, tried_out, with_options

LAYERED = ("gin", "gcn", "sage", "gat", "lightgcn")
_ACTIVATIONS = {"relu": nn.ReLU, "prelu": Prelu, "elu": Elu}
_NORMS = {"none": nn.Identity, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}


class Options(Section):
    width: int = Field(default=256, ge=1, le=16_384)
    layers: int = Field(default=2, ge=1, le=64)
    activation: Literal["relu", "prelu", "elu"] = "relu"
    norm: Literal["none", "batch", "layer"] = "none"
    """`layer` normalises each node by itself, so it can't mix graphs."""
    join: bool = False
    """Set every layer's output side by side, instead of giving the last."""
    project: bool = False
    """Start with a linear map, BatchNorm and LeakyReLU."""
    heads: int = Field(default=4, ge=1)
    readout: Literal["sum", "mean", "root"] = "sum"
    popularity: float = Field(default=0, ge=0)
    """If set, a node's embedding has the length `(1 + degree)` to this power."""


def check(settings: Encoder, names: Sequence[str]) -> None:
    check_encoder(settings, dict.fromkeys(["auto", *names], Options))
    if (
        settings.name == "gat"
        and (own := Options.model_validate(settings.options)).width % own.heads
    ):
        raise InputError(f"{own.heads} heads can't share a width of {own.width}.")


class _Spreading(nn.Module):
    """A layer with no weights (LightGCN, He et al. 2020)."""

    def forward(self, rows: Tensor, adjacency: Adjacency) -> Tensor:
        return adjacency.normalised @ rows


class Network(nn.Module):
    """Its parts can be run one at a time, which is how a large graph is embedded."""

    def __init__(
        self, kind: str, options: Options, features: int, edge_features: int, lookup: bool = False
    ) -> None:
        """`lookup` says that the features are one-hot ids, which must be projected first."""
        super().__init__()
        self.kind, self.options, width = kind, options, options.width
        self.entry = nn.Sequential()
        if options.project or lookup or kind == "lightgcn":
            self.entry.append(Projection(features, width))
            features = width
        if options.project:
            self.entry.extend([nn.BatchNorm1d(width), nn.LeakyReLU()])
        self.layers, self.finishes = nn.ModuleList(), nn.ModuleList()
        for inner in [features] + [width] * (options.layers - 1):
            if kind == "lightgcn":
                self.layers.append(_Spreading())
                self.finishes.append(nn.Identity())
                continue
            from contraray.modalities.graph.layers import build_layer

            activation = _ACTIVATIONS[options.activation]
            self.layers.append(
                build_layer(kind, inner, width, edge_features, options.heads, activation())
            )
            self.finishes.append(nn.Sequential(_NORMS[options.norm](width), activation()))
        self.width = width * options.layers if options.join and kind != "lightgcn" else width

    @property
    def uses_every_layer(self) -> bool:
        return self.options.join or self.kind == "lightgcn"

    def enter(self, features: Tensor | Sparse) -> Tensor | Sparse:
        rows = self.entry(features)
        if isinstance(rows, Tensor) and torch.is_autocast_enabled(rows.device.type):
            rows = rows.to(torch.get_autocast_dtype(rows.device.type))
        return rows.dense() if isinstance(rows, Sparse) and self.kind != "gcn" else rows

    def layer(self, number: int, rows: Tensor | Sparse, adjacency: Adjacency) -> Tensor:
        return self.finishes[number](self.layers[number](rows, adjacency))

    def forward(self, features: Tensor | Sparse, view: Inputs) -> list[Tensor]:
        """The outputs that count. In a sample, `host_reach[k]` nodes are within `k` steps of a
        seed, and have `host_ends[k]` entries. A layer computes only those that the next reads."""
        adjacency, rows = Adjacency.of(view), self.enter(features)
        reach = view["host_reach"].tolist() if "host_reach" in view else None
        outputs = []
        for number in range(len(self.layers)):
            if reach:
                end = int(view["host_ends"][-number - 1])
                adjacency = adjacency.first(reach[-number - 2], end, reach[-number - 1])
            rows = self.layer(number, rows, adjacency)
            outputs.append(rows)
        return outputs if self.uses_every_layer else outputs[-1:]

    def combine(self, outputs: Sequence[Tensor]) -> Tensor:
        if self.kind == "lightgcn":
            return torch.stack(list(outputs)).mean(0)
        return torch.cat(list(outputs), dim=1)


class UsersNetwork(nn.Module):
    """Called as PyG models are, with `x` and `edge_index`, and for graphs also `batch`."""

    def __init__(self, settings: Encoder, features: int, whole_graphs: bool) -> None:
        super().__init__()
        self.whole_graphs = whole_graphs
        build = with_options(import_class(settings.name), settings)
        example = [torch.zeros(2, features), torch.tensor([[0, 1], [1, 0]])]
        self.network, self.width = tried_out(
            lambda: build(features=features, in_channels=features),
            example + [torch.zeros(2, dtype=torch.long)] * whole_graphs,
            settings.name,
            f"nodes of {features} feature(s)",
        )

    def forward(self, features: Tensor | Sparse, view: Inputs) -> Tensor:
        adjacency = Adjacency.of(view)
        inputs = [
            features.dense() if isinstance(features, Sparse) else features,
            adjacency.edge_index[:, adjacency.is_edge],
        ]
        if self.whole_graphs:
            return self.network(*inputs, torch.repeat_interleave(view["starts"].diff()))
        return self.network(*inputs).index_select(0, view["seeds"])
