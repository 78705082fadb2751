"""Prepared records: Arrow files of small blocks, in a seeded shuffled order, and a manifest."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from contraray.modalities import feed_for
from contraray.modalities.protocols import Feed, Preprocessing
from contraray.randomness import digest
from contraray.storage import Location

FORMAT = 1
"""Part of the cache's key, so a new format makes new shards."""
READING = 3
"""Raise it when some file comes to yield other records. Shards are then made again under the key
that they had, by which stored runs know their data."""

Split = Literal["train", "validation", "test", "tuning"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test", "tuning")

_DIGESTED = 256
SCHEMA = pa.schema(
    {
        "order": pa.int64(),  # Sorting by this restores the input's order.
        "id": pa.string(),
        "label": pa.string(),
        "split": pa.string(),  # As the source names it, if it does.
        "content": pa.int64(),
        "group": pa.int64(),
    }
)
"""The columns that come before the modality's own."""


class Manifest(BaseModel):
    format: int = FORMAT
    reading: int = 1
    fingerprint: str
    modality: str
    preprocessing: Preprocessing
    block_rows: int
    rows: dict[Split, list[int]]
    """The number of records in each shard of each split."""
    scored_on: Split
    held_out: bool
    """Whether the scored records were taken from the training data."""
    bytes: int
    skipped: int


@dataclass(frozen=True)
class Shards:
    folder: Location
    manifest: Manifest

    @staticmethod
    def at(folder: Location) -> "Shards":
        return Shards(folder, Manifest(**(folder / "manifest.json").read_json()))

    def feed(self) -> Feed:
        return feed_for(self.manifest.modality, self.manifest.preprocessing).beside(self.folder)

    def count(self, split: Split) -> int:
        return sum(self.manifest.rows.get(split, ()))

    def head(self, split: Split, count: int) -> Iterable[pa.Table]:
        """A seeded sample of up to `count` records, a shard at a time."""
        start, stop = 0, min(count, self.count(split))
        for rows in self.manifest.rows.get(split, ()):
            if rows and start < stop:
                table, places = self.blocks_holding(
                    split, np.arange(start, min(start + rows, stop))
                )
                yield table[: len(places)]
            start += rows

    def blocks_holding(
        self, split: Split, positions: NDArray[np.int64]
    ) -> tuple[pa.Table, NDArray[np.int64]]:
        """Read just the blocks that hold `positions`; return them and each position's row."""
        size = self.manifest.block_rows
        ends = np.cumsum(self.manifest.rows[split])
        starts = ends - self.manifest.rows[split]
        shard_of = ends.searchsorted(positions, side="right")
        block_starts = positions - (positions - starts[shard_of]) % size
        wanted, block_of = np.unique(block_starts, return_inverse=True)
        owners = ends.searchsorted(wanted, side="right")
        blocks: list[pa.RecordBatch] = []
        for shard in np.unique(owners).tolist():
            with shard_file(self.folder, split, shard).open() as file:
                reader = pa.ipc.open_file(file)
                blocks += map(reader.get_batch, (wanted[owners == shard] - starts[shard]) // size)
        offsets = np.cumsum([0, *map(len, blocks)])
        rows = offsets[block_of].reshape(positions.shape) + positions - block_starts
        return pa.Table.from_batches(blocks).combine_chunks(), rows

    @property
    def scored_digest(self) -> str | None:
        """It tells the records that are kept apart for scoring from other such sets."""
        tables = self.head(self.manifest.scored_on, _DIGESTED)
        contents = b"".join(table["content"].to_numpy().tobytes() for table in tables)
        return f"{digest(contents):x}" if contents else None

    def skipped(self) -> list[dict[str, str]]:
        """The id of each record that could not be used, and the reason."""
        return (self.folder / "skipped.json").read_json()


def shard_file(folder: Location, split: Split, shard: int) -> Location:
    return folder / f"{split}-{shard:05}.arrow"


def write_blocks(file: Location, table: pa.Table, block_rows: int) -> None:
    with file.writing() as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks(), max_chunksize=block_rows)
