"""Embedding one part of the data, in this process or in a task on another machine."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from contraray.data.embeddings import Origin, embedding_table, part_file, schema_for, write_tables
from contraray.data.packing import Skipped, pack_part
from contraray.modalities.protocols import Reader
from contraray.model import Embedder, Model
from contraray.reading.sources import Part
from contraray.storage import Location


@dataclass(frozen=True)
class PartEmbedder:
    reader: Reader
    origin: Origin
    shared: Location
    """Where the sources wrote what their records share, and where tasks find the encoder."""

    def tables(
        self, embedder: Embedder, number: int, part: Part, skipped: Skipped
    ) -> Iterator[pa.Table]:
        for records in pack_part(self.reader, part, number, skipped):
            yield embedding_table(records, embedder(records), self.origin)

    def write_on_worker(self, directory: Location, index: int, part: Part, device: str) -> None:
        """Call `write` with the encoder that `share` stored, loaded onto `device`."""
        self.write(directory, index, part, _embedder_in(self.shared, device))

    def write(self, folder: Location, number: int, part: Part, embedder: Embedder) -> None:
        """The part's record comes last, so that a part with one is whole."""
        skipped: Skipped = []
        rows = write_tables(
            part_file(folder, number),
            schema_for(embedder.tower.width, self.origin),
            self.tables(embedder, number, part, skipped),
        )
        record_file(folder, number).write_json({"rows": rows, "skipped": skipped})

    def share(self, model: Model) -> None:
        model.save(self.shared / "encoder")


def record_file(folder: Location, number: int) -> Location:
    return folder / f"_part-{number:06}.json"


@functools.lru_cache(maxsize=1)
def _embedder_in(shared: Location, device: str) -> Embedder:
    """A worker's process outlives its task, so it loads the encoder once."""
    return Model.download(shared / "encoder", device).embedder(shared)
