"""The Parquet form of embeddings: one file, or a folder of parts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from contraray.errors import InputError
from contraray.storage import Location, check_format

FORMAT = 1
PLAN = "_plan.json"
"""In a folder of parts: what they are made from, and how many there will be."""

RECORDS_PER_ROW_GROUP = 8192


class Origin(NamedTuple):
    """What made some embeddings. All but `model` may be unknown, and so empty."""

    model: str
    weights: str = ""
    tower: str = ""


def schema_for(width: int, origin: Origin) -> pa.Schema:
    """`label` is null where it isn't known."""
    columns = {"id": pa.string(), "embedding": pa.list_(pa.float32(), width), "label": pa.string()}
    facts = {"format": str(FORMAT), **origin._asdict()}
    return pa.schema(columns, {f"contraray.{name}": value for name, value in facts.items()})


def embedding_table(records: pa.Table, vectors: NDArray[np.float32], origin: Origin) -> pa.Table:
    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    schema = schema_for(vectors.shape[1], origin)
    return pa.table([records["id"], embedding, records["label"]], schema=schema)


def vectors_of(table: pa.Table) -> NDArray[np.float32]:
    column = table["embedding"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(table), column.type.list_size)


def write_tables(file: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows. Floats don't compress, so no time is spent on trying."""
    rows = 0
    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
    with file.drafting() as draft, pq.ParquetWriter(draft, schema, **plain) as writer:
        for table in tables:
            writer.write_table(table, RECORDS_PER_ROW_GROUP)
            rows += len(table)
    return rows


def part_file(folder: Location, number: int) -> Location:
    return folder / f"part-{number:06}.parquet"


@dataclass(frozen=True)
class Stored:
    files: list[Location]
    origin: Origin

    @staticmethod
    def at(place: Location) -> "Stored | None":
        """None if it is anything but contraray's embeddings."""
        files = [place]
        if not place.info().is_file:
            if not (place / PLAN).exists():
                return None
            files = [part_file(place, n) for n in range((place / PLAN).read_json()["parts"])]
            if not {file.name for file in files} <= {info.base_name for info in place.entries()}:
                raise InputError(f"{place} is unfinished. Run its contraray embed again.")
        try:
            with files[0].open() as file:
                facts = pq.read_schema(file).metadata or {}
        except pa.ArrowInvalid:
            return None
        if b"contraray.format" not in facts:
            return None
        check_format(int(facts[b"contraray.format"]), FORMAT, place)
        values = (facts.get(f"contraray.{name}".encode(), b"").decode() for name in Origin._fields)
        return Stored(files, Origin(*values))

    def tables(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """In order, a row group at a time."""
        for place in self.files:
            with place.open() as file:
                reader = pq.ParquetFile(file)
                yield from (reader.read_row_group(n, columns) for n in range(reader.num_row_groups))

    def row_of(self, record: str) -> pa.Table | None:
        """The first with this id. Only its row group's vectors are read."""
        for place in self.files:
            with place.open() as file:
                reader = pq.ParquetFile(file)
                for group in range(reader.num_row_groups):
                    if (
                        row := reader.read_row_group(group, ["id"])["id"].index(record).as_py()
                    ) >= 0:
                        return reader.read_row_group(group).slice(row, 1)
        return None
