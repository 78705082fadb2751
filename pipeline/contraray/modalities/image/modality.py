"""The image `Modality`. A view is `{"pixels": [B, C, S, S]}`, with values from 0 to 255."""

import base64
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from contraray.batch import Inputs, upload
from contraray.config.loading import fill_unset, override
from contraray.config.settings import Config, Encoder
from contraray.errors import InputError
from contraray.modalities.image import records, views
from contraray.modalities.image.ahead import packed_ahead
from contraray.modalities.image.encoders import build_encoder, find_backbone
from contraray.modalities.image.from_arrays import image_rows
from contraray.modalities.image.operations import LUMA
from contraray.modalities.image.reader import SMALLEST_SIZE
from contraray.modalities.protocols import Modality, Preprocessing, chunk_edges, packed_tables
from contraray.modalities.requests import request_items
from contraray.randomness import Draw
from contraray.reading.tables import is_table
from contraray.storage import Location

_BASELINE_SIZE = 32
_LONGEST_ASPECT = 8
"""A matrix that is more oblong, and could be flat rows of images, is not taken for one image."""


@dataclass
class ImageModality(Modality):
    size: int
    stored_side: int
    channels: int
    mean: list[float]
    deviation: list[float]

    baseline_name = "raw pixels"
    has_static_shapes = True
    requirements = ("pillow", "torchvision")

    def __post_init__(self) -> None:
        self.preprocessing = asdict(self)
        self.records_at_once = min(1024, max(16, (1 << 19) // self.size**2))

    def settle(self, config: Config, records: int) -> Config:
        config = _named(config)
        is_grey, is_small_cnn = self.channels == 1, config.encoder.name == "small-cnn"
        defaults = {
            "objective.temperature": 0.2 if is_grey else 0.1,
            "image.views.rotation": 10 if is_grey else 0,
            # The grey small CNN ends in a dense layer of its own.
            "encoder.head": [128] if is_grey and is_small_cnn else [256, 128],
        }
        if is_small_cnn and config.train.optimizer == "adamw":
            defaults |= {"train.lr": 0.006, "train.weight_decay": 0.5}
        return fill_unset(config, defaults)

    def pack(self, items: Any, folder: Location) -> Iterator[pa.Table]:
        items = self._images_in(items)
        if isinstance(items, np.ndarray) and records.are_stored_as_given(items, self.stored_side):
            size = self.records_at_once
            return (records.table_from(items[n : n + size]) for n in range(0, len(items), size))
        if _are_pixels(items):
            items = image_rows(items)(items)
        pack = partial(records.pack, short_side=self.stored_side)
        images = packed_ahead(items, self.stored_side)
        return packed_tables(images, pack, records.SCHEMA, self.records_at_once, _name_of)

    def from_query(self, query: str) -> Any:
        return Path(query) if os.path.isfile(query) else None  # noqa: PTH113

    @property
    def input_format(self) -> str:
        seen = f"{self.size} px {'grey' if self.channels == 1 else 'RGB'}"
        return f"images of any size, seen as {seen}: files, bytes or arrays; base64 when served"

    def from_request(self, request: Any) -> Any:
        """A string is a file's bytes in base64, as JSON carries them."""
        items = request_items(request, "image")
        if isinstance(items, list):
            return [_from_base64(item) if isinstance(item, str) else item for item in items]
        return items

    def _images_in(self, items: Any) -> Any:
        if isinstance(items, str | bytes | os.PathLike | Image.Image):
            return [items]
        if is_table(items):
            return request_items(items, "image")
        if isinstance(items, Tensor):
            items = items.numpy(force=True)
        return [items] if _are_pixels(items) and self._is_one_image(items.shape) else items

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        if len(shape) != 2:
            return len(shape) == 3 and (shape[2] <= 4 or shape[0] == self.channels == 3)
        rows, side = shape[0], math.isqrt(width := shape[1])
        if width != side**2 or side < SMALLEST_SIZE:
            return True
        if side == self.size or max(shape) > _LONGEST_ASPECT * min(shape):
            return False
        if rows != width:
            raise InputError(
                f"An array of shape {shape} may be one grey image, or {rows:,} flat ones. "
                f"Pass [array] for one, or array.reshape(-1, {side}, {side})."
            )
        return True

    def collate(self, table: pa.Table) -> Inputs:
        """Images at the top left of a shared canvas, with their own heights and widths."""
        shapes = np.stack([table[name].to_numpy() for name in ("height", "width")], axis=1)
        canvas = (len(table), *shapes.max(0), self.channels)
        is_raw = not table["jpeg"].to_numpy().any()
        if (
            is_raw
            and (shapes == shapes[0]).all()
            and (table["channels"].to_numpy() == self.channels).all()
        ):
            content = bytearray().join(table["pixels"].to_pylist())
            pixels = np.frombuffer(content, np.uint8).reshape(canvas)
        else:
            pixels = np.zeros(canvas, np.uint8)
            for target, row in zip(pixels, records.rows_of(table), strict=True):
                image = records.unpack(*row)
                if image.shape[2] > self.channels:
                    image = np.rint(image @ LUMA[:, None])
                target[: image.shape[0], : image.shape[1]] = image
        return {"pixels": torch.from_numpy(pixels), "shapes": torch.from_numpy(shapes)}

    def collated_bytes(self, records: pa.Table) -> int:
        height, width = (int(records[name].to_numpy().max()) for name in ("height", "width"))
        return len(records) * height * width * self.channels

    def to_device(self, collated: Inputs, device: torch.device) -> Inputs:
        """The shapes stay, since the crops are drawn on the host."""
        return collated | {"pixels": upload(collated["pixels"], device)}

    def plain(self, collated: Inputs) -> Inputs:
        return {"pixels": views.plain_view(collated["pixels"], collated["shapes"], self.size)}

    def augment(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Inputs]:
        drawn = views.random_views(
            collated["pixels"], collated["shapes"], draw.keys, self.size, count, config.image.views
        )
        return [{"pixels": pixels} for pixels in drawn]

    def chunks(self, view: Inputs, size: int) -> list[Inputs]:
        return [{"pixels": view["pixels"][a:b]} for a, b in chunk_edges(len(view["pixels"]), size)]

    def encoder(self, settings: Encoder) -> tuple[nn.Module, int]:
        return build_encoder(settings, self.size, self.mean, self.deviation)

    def baseline(self, view: Inputs) -> Tensor:
        pixels = view["pixels"].float()
        if self.size > _BASELINE_SIZE:
            pixels = F.adaptive_avg_pool2d(pixels, _BASELINE_SIZE)
        return pixels.flatten(1) / 255

    def draw(self, views: Sequence[Inputs], table: pa.Table) -> NDArray[np.uint8]:
        pixels = torch.stack([view["pixels"].float() for view in views], dim=1).round().byte()
        return pixels.expand(-1, -1, 3, -1, -1).movedim(2, -1).numpy(force=True)


def _are_pixels(items: Any) -> bool:
    return isinstance(items, np.ndarray) and items.dtype.kind not in "OSU" and items.size > 0


def _name_of(image: Any) -> str | None:
    return str(image) if isinstance(image, str | os.PathLike) else None


def _from_base64(item: str) -> bytes:
    try:
        return base64.b64decode("".join(item.split()), validate=True)
    except ValueError:
        raise ValueError(
            f"{item[:60]!r} is not base64. Pass a file as its bytes or as a pathlib.Path."
        ) from None


def _named(config: Config) -> Config:
    is_auto = config.encoder.name == "auto"
    return override(config, {"encoder.name": "small-cnn"}) if is_auto else config


def check(config: Config) -> None:
    find_backbone(_named(config).encoder)


def create(preprocessing: Preprocessing) -> Modality:
    return ImageModality(**preprocessing)
