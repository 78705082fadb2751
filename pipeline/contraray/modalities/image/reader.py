"""The image `Reader`: files to records, and the statistics that an encoder is built on."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from contraray.config.settings import Config, Data
from contraray.modalities.detection import Glimpse
from contraray.modalities.image import records
from contraray.modalities.image.ahead import packed_ahead
from contraray.modalities.image.downloads import NAMED_SETS
from contraray.modalities.image.from_archives import ARCHIVES
from contraray.modalities.image.from_tables import holds_images, image_column
from contraray.modalities.image.sources import open_source
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.reading.arrays import is_array_file
from contraray.reading.sources import Item, Source
from contraray.reading.tables import TABLES
from contraray.storage import Location

LARGEST_DEFAULT_SIZE = 64
SMALLEST_SIZE = 4
HEADROOM = 4 / 3
"""How much larger than the training size images are stored, so that crops stay sharp."""
_STATISTICS_SAMPLE = 512


@dataclass
class ImageReader(Reader):
    data: Data
    size: int | None

    schema = records.SCHEMA

    @property
    def stored_side(self) -> int:
        return math.ceil(HEADROOM * (self.size or LARGEST_DEFAULT_SIZE))

    @property
    def settings(self) -> Mapping[str, Any]:
        # Stored fingerprints hash this key. It is constant, so that runs outlive a Pillow upgrade.
        return {"size": self.size, "pillow": "13.0.0"}

    def open(self, places: Sequence[str]) -> list[Source]:
        return [open_source(place, self.data) for place in places]

    def ahead(self, items: Iterable[Item]) -> Iterable[Item]:
        items, copies = itertools.tee(items)
        values = packed_ahead((item.value for item in copies), self.stored_side)
        return (Item(item.id, value, *item[2:]) for value, item in zip(values, items, strict=True))

    def pack(self, value: Any) -> tuple[records.Record, bytes]:
        record = records.pack(value, self.stored_side)
        return record, record[0] + b"%d" % record[1]

    def summarise(self, table: pa.Table) -> dict[str, Any]:
        """Shards are shuffled, so their first rows are a fair sample of pixel values."""
        sample = [records.unpack(*row) for row in records.rows_of(table[:_STATISTICS_SAMPLE])]
        moments = np.zeros((2, 3))
        for image in sample:
            channels = image.reshape(-1, image.shape[2]).T.astype(np.float64, order="C")
            moments += [channels.mean(1), np.square(channels).mean(1)]
        sides = np.minimum(table["height"].to_numpy(), table["width"].to_numpy())
        return {
            "sides": list(Counter(sides.tolist()).items()),
            "channels": int(table["channels"].to_numpy().max()),
            "sampled": len(sample),
            "moments": moments.tolist(),
        }

    def fit(self, summaries: Sequence[dict[str, Any]], folder: Location) -> Preprocessing:
        sides, counts = np.array([pair for each in summaries for pair in each["sides"]]).T
        usual = int(np.quantile(sides, 0.5, weights=counts, method="inverted_cdf"))
        channels = max(each["channels"] for each in summaries)
        moments = np.sum([each["moments"] for each in summaries], axis=0)[:, :channels]
        mean, square = moments / sum(each["sampled"] for each in summaries)
        return {
            "size": self.size or max(SMALLEST_SIZE, min(usual, LARGEST_DEFAULT_SIZE)),
            "stored_side": self.stored_side,
            "channels": channels,
            "mean": mean.round(3).tolist(),
            "deviation": np.sqrt(np.maximum(square - mean**2, 1)).round(3).tolist(),
        }


def recognises(data: Glimpse) -> bool:
    """Not by a stray picture among tables, nor by a column that is only called `url` or `path`."""
    pictures = len(data.ending(*records.SUFFIXES))
    return bool(
        NAMED_SETS.keys() & data.names
        or (pictures and pictures >= len(data.ending(*TABLES, ".txt")))
        or data.ending(*ARCHIVES)
        or any(is_array_file(file.name) for file in data.files)
        or any(holds_images(head) for _, head in data.heads)
    )


def might_be(data: Glimpse) -> bool:
    return bool(data.ending(*records.SUFFIXES)) or any(image_column(*each) for each in data.heads)


def create(config: Config, preprocessing: Preprocessing | None) -> Reader:
    return ImageReader(config.data, config.image.size)
