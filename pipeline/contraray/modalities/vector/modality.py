"""The vector `Modality`. A view is standardised `values`, a row for each step, and `starts`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from textwrap import shorten
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from contraray.batch import Inputs
from contraray.config.loading import fill_length
from contraray.config.section import Section
from contraray.config.settings import Config, Encoder
from contraray.errors import InputError
from contraray.modalities.protocols import Modality, Preprocessing, chunk_edges, packed_tables
from contraray.modalities.scaling import scaled
from contraray.modalities.vector import reader, records
from contraray.networks.sequences import LONGEST_IN_TRAINING, GruOptions, Recurrent, means
from contraray.networks.user_class import (
    check_encoder,
    import_class,
    tried_out,
    with_every_option,
    with_options,
)
from contraray.ragged import offsets_of, spread
from contraray.randomness import Draw, derive, uniform
from contraray.reading.cells import flat_lists
from contraray.reading.features import Features, features_note
from contraray.reading.tables import as_table, is_table
from contraray.storage import Location

_SIDE = 48
_SEQUENCE_SAMPLES = 50_000


class MlpOptions(Section):
    width: int = Field(default=512, ge=1, le=16_384)
    layers: int = Field(default=2, ge=1, le=64)


_OPTIONS: dict[str, type[Section]] = {"mlp": MlpOptions, "gru": GruOptions}


def _mlp(features: int, width: int, layers: int) -> nn.Sequential:
    blocks = [
        (nn.Linear(inner, width), nn.BatchNorm1d(width), nn.ReLU())
        for inner in [features] + [width] * (layers - 1)
    ]
    return nn.Sequential(*itertools.chain(*blocks))


class _Rows(nn.Module):
    """A network on each row. With `averaged`, a sequence's results are averaged."""

    def __init__(self, network: nn.Module, averaged: bool) -> None:
        super().__init__()
        self.network, self.averaged = network, averaged

    def forward(self, view: Inputs) -> Tensor:
        rows = self.network(view["values"])
        return means(rows, view) if self.averaged else rows


class VectorModality(Modality):
    baseline_name = "standardised features"

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing, self.width = preprocessing, len(preprocessing["mean"])
        self.has_steps: bool = preprocessing["sequences"]
        self.columns = preprocessing["names"]
        self.caveats = features_note(self.columns, preprocessing.get("unread", ()))
        self.records_at_once = 256 if self.has_steps else 4096
        self._quantiles = torch.from_numpy(
            self._scaled(np.array(preprocessing["quantiles"], "f4").T)
        )

    def _scaled(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        return scaled(rows, self.preprocessing["mean"], self.preprocessing["deviation"])

    def settle(self, config: Config, records: int) -> Config:
        name = config.encoder.name
        name = ("gru" if self.has_steps else "mlp") if name == "auto" else name
        if config.pairing.kind == "future" and (name != "gru" or not self.has_steps):
            raise InputError("pairing.kind=future needs sequences of rows, and encoder.name=gru.")
        config = with_every_option(config, name, _OPTIONS.get(name))
        if self.has_steps:
            samples = max(records, min(_SEQUENCE_SAMPLES, 50 * records))
            config = fill_length(config, -(-samples // config.train.batch_size))
        return config

    def pack(self, items: Any, folder: Location) -> Iterator[pa.Table]:
        items = items.numpy(force=True) if isinstance(items, Tensor) else items
        names = self.preprocessing["names"]
        if (rows := _named_rows(items, names)) or is_table(items):
            table, name = as_table(rows or items), "The table"
            if (features := Features.trained(name, table[:200], names)) is None:
                features = Features.named(name, table[:200], _own_columns(items, table))
                features.check_stand_in(name, names)
            items = records.rows_of(table, features)
        elif len(items) and _is_one_record(items, self.has_steps):
            items = [items]
        elif isinstance(items, np.ndarray) and records.are_whole(items):
            size = self.records_at_once
            return (records.table_from(items[n : n + size]) for n in range(0, len(items), size))
        return packed_tables(items, records.pack, records.SCHEMA, self.records_at_once)

    @property
    def input_format(self) -> str:
        rows = f"{'sequences of ' * self.has_steps}rows of {self.width} numbers"
        names = shorten(", ".join(self.preprocessing["names"]), 500, placeholder=" …")
        return f"{rows}, or a table with the columns {names}" if names else rows

    def collate(self, table: pa.Table) -> Inputs:
        records.check_widths(table, self.preprocessing)
        values, lengths = flat_lists(table, "values")
        rows, starts = (
            self._scaled(values.reshape(-1, self.width)),
            offsets_of(lengths // self.width),
        )
        return {"values": torch.from_numpy(rows), "host_starts": torch.from_numpy(starts)}

    def augment(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Inputs]:
        return [self._view(collated, derive(draw.keys, "view", n), config) for n in range(count)]

    def _view(self, collated: Inputs, keys: NDArray[np.uint64], config: Config) -> Inputs:
        rates, values = config.vector.views, collated["values"]
        starts = collated["host_starts"].numpy()
        lengths = np.minimum(np.diff(starts), LONGEST_IN_TRAINING)
        owners, places = spread(lengths)
        skipped = (uniform(keys, "window")[0] * (np.diff(starts) - lengths + 1)).astype(np.int64)
        values = values[torch.from_numpy((starts[:-1] + skipped)[owners] + places)]
        counters = derive(keys[owners] + places.astype(np.uint64), "step")[:, None]
        # One hash gives each number four draws, of 16 bits.
        bits = derive(counters + np.arange(self.width, dtype=np.uint64), "numbers").view(np.uint16)
        draws = (torch.from_numpy(bits.astype(np.float32)).to(values.device) + 0.5) / 65536
        replace, level, mask, noise = draws.view(len(values), self.width, 4).unbind(2)
        if rates.replace:
            others = self._quantiles.to(values.device).gather(0, (level * reader.QUANTILES).long())
            values = others.where(replace < rates.replace, values)
        if rates.noise:
            values = values + rates.noise * torch.special.ndtri(noise)
        if rates.mask:
            values = values * (mask >= rates.mask)
        return {"values": values, "host_starts": torch.from_numpy(offsets_of(lengths))}

    def chunks(self, view: Inputs, size: int) -> list[Inputs]:
        starts = view["host_starts"]
        runs = [starts[a : b + 1] for a, b in chunk_edges(len(starts) - 1, size)]
        return [{"values": view["values"][r[0] : r[-1]], "host_starts": r - r[0]} for r in runs]

    def encoder(self, settings: Encoder) -> tuple[nn.Module, int]:
        if settings.name == "gru":
            shape = GruOptions.model_validate(settings.options)
            latents = _mlp(self.width, shape.width, 1).append(nn.Linear(shape.width, shape.width))
            return (encoder := Recurrent(_Rows(latents, False), shape)), encoder.width
        if settings.name == "mlp":
            options = MlpOptions.model_validate(settings.options)
            return _Rows(
                _mlp(self.width, options.width, options.layers), self.has_steps
            ), options.width
        example, what = [torch.zeros(2, self.width)], f"{self.width} feature(s)"
        build = partial(with_options(import_class(settings.name), settings), features=self.width)
        network, width = tried_out(build, example, settings.name, what)
        return _Rows(network, self.has_steps), width

    def baseline(self, view: Inputs) -> Tensor:
        """For a sequence, each feature's mean and deviation over its steps."""
        values = view["values"]
        if not self.has_steps:
            return values
        mean, square = means(values, view), means(values**2, view)
        return torch.cat([mean, (square - mean**2).clamp(min=0).sqrt()], dim=1)

    def draw(self, views: Sequence[Inputs], table: pa.Table) -> NDArray[np.uint8]:
        """Heat maps, blue below a column's mean and red above. A sequence's steps run down."""
        pictures = np.empty((len(table), len(views), _SIDE, _SIDE, 3), np.uint8)
        for row, column in np.ndindex(pictures.shape[:2]):
            view = views[column]
            cells = view["values"][slice(*view["host_starts"][row : row + 2])].numpy(force=True)
            if not self.has_steps:
                side = int(np.ceil(np.sqrt(self.width)))
                cells = np.pad(cells[0], (0, side**2 - self.width)).reshape(side, side)
            down, across = (np.arange(_SIDE) * size // _SIDE for size in cells.shape)
            heat = np.tanh(cells[down][:, across] / 2)[..., None]
            pictures[row, column] = 245 - abs(heat) * np.where(
                heat > 0, [31, 176, 152], [198, 134, 23]
            )
        return pictures


def _named_rows(items: Any, names: Sequence[str]) -> list[dict[str, Any]]:
    """Dicts, and those rows of a data frame or named tuples that have some of these names."""

    def cells(row: Any) -> Mapping[Any, Any] | None:
        if isinstance(row, Mapping):
            return row
        found = row._asdict() if hasattr(row, "_asdict") else row if hasattr(row, "iloc") else {}
        return found if any(name in found for name in names if not name.isdecimal()) else None

    if is_table(items):
        return []
    is_many = isinstance(items, list | tuple) and items and cells(items[0]) is not None
    if not is_many and cells(items) is None:
        return []
    rows = map(cells, items if is_many else [items])
    return [{} if row is None else {str(k): value for k, value in row.items()} for row in rows]


def _own_columns(items: Any, table: pa.Table) -> list[str]:
    """Arrow puts a data frame's index after them."""
    return table.schema.names[: items.shape[1] if hasattr(items, "shape") else None]


def _is_one_record(items: Any, has_steps: bool) -> bool:
    first = next(iter(items))
    if has_steps and np.iterable(first):
        first = next(iter(first), ())
    return not np.iterable(first)


def check(config: Config) -> None:
    check_encoder(config.encoder, _OPTIONS)


def create(preprocessing: Preprocessing) -> Modality:
    return VectorModality(preprocessing)
