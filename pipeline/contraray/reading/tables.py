"""Users' tables, of any format, as streams of Arrow batches and as parts."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contraray.config.settings import Data
from contraray.errors import BadRecord, InputError
from contraray.randomness import seed_for
from contraray.reading import limits
from contraray.reading.files import stamp
from contraray.reading.sources import Item, Part, parts_of
from contraray.reading.text_tables import JSON, SHEETS, text_batches
from contraray.storage import Location

TEXT_TABLES = (".csv", ".tsv", *JSON)
TABLES = (".parquet", *TEXT_TABLES, *SHEETS)

Items = Callable[[pa.Table, int], Iterable[Item]]
"""From some rows, and the number of the first, to their items."""

NOT_DATA = re.compile(r"(readme|licen[cs]e|source|class(es)?|labels?)\.(txt|md)", re.IGNORECASE)
"""Files that lie beside data in its folder."""

_ROWS_AT_ONCE = 16_384
_HEAD_ROWS = 200
_PARQUET_BYTES_PER_PART = 32 << 20
_BYTES_AT_ONCE = 4 << 20


def batches(
    file: Location, settings: Data, rows: int = _ROWS_AT_ONCE, as_words: bool = False
) -> Iterator[pa.Table]:
    """At least one table. With no header, columns are named by their place, from 1. A row that
    can't be read is an error here; in `table_parts` it is a bad record."""

    def refuse(line: int, reason: str) -> None:
        raise InputError(f"{file}, line {line:,}: {reason}.")

    if _is_parquet(file):
        return _parquet_batches(file, rows)
    return text_batches(file, settings, rows, refuse, as_words=as_words)


def head(file: Location, settings: Data, as_words: bool = False) -> pa.Table:
    """The first rows. Several steps ask for them, and they are read once."""
    return _head(file, stamp(file.info()), settings, as_words)


@functools.lru_cache(maxsize=8)
def _head(file: Location, _: object, settings: Data, as_words: bool) -> pa.Table:
    tables: Any = (
        _parquet_batches(file, _HEAD_ROWS)
        if _is_parquet(file)
        else text_batches(file, settings, _HEAD_ROWS, lambda *_: None, True, as_words)
    )
    with contextlib.closing(tables):
        return next(tables)[:_HEAD_ROWS]


def read_table(file: Location, settings: Data) -> pa.Table:
    return pa.concat_tables(batches(file, settings))


def is_table(objects: Any) -> bool:
    """Whether it is a data frame, or a mapping of columns."""
    return isinstance(objects, Mapping) or hasattr(objects, "columns")


def as_table(objects: Any) -> pa.Table:
    """From anything that Arrow takes, or a list of rows: mappings, or tuples of a pair's sides."""
    try:
        if not isinstance(objects, list | tuple):
            return _with_index(pa.table(objects), 0)
        if objects and all(isinstance(row, Mapping) for row in objects):
            names = dict.fromkeys(name for row in objects for name in row)
            return pa.table({name: [row.get(name) for row in objects] for name in names})
        return pa.table(
            dict(zip(("left", "right", "negative"), zip(*objects, strict=True), strict=False))
        )
    except (pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise InputError(f"This {type(objects).__name__} is not a table: {error}") from error


def _with_index(table: pa.Table, first: int) -> pa.Table:
    """Of a data frame's index that counts evenly, such as ids 1 to 200, Arrow keeps only a note.
    `first` is the place of these rows in the frame."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] and index["name"] not in table.schema.names:
            values = index["start"] + index["step"] * np.arange(first, first + len(table))
            table = table.append_column(str(index["name"]), pa.array(values))
    return table


def save_table(objects: Any, folder: Path) -> None:
    pq.write_table(as_table(objects), folder / "rows.parquet", _ROWS_AT_ONCE)


def table_parts(file: Location, settings: Data, folder: Location, items: Items) -> list[Part]:
    if _is_parquet(file):
        return _parquet_parts(file, items)
    bad: list[Item] = []
    tables = rows_and_bad_ones(file, settings, bad)
    return spilled_parts(tables, file, folder, items) + parts_of(bad, _ROWS_AT_ONCE)


def rows_and_bad_ones(file: Location, settings: Data, bad: list[Item]) -> Iterator[pa.Table]:
    """`batches`, except that the rows which can't be read are in `bad` once it ends."""

    def set_aside(line: int, reason: str) -> None:
        bad.append(Item(f"line {line}", BadRecord(reason)))

    if _is_parquet(file):
        return _parquet_batches(file, _ROWS_AT_ONCE)
    return text_batches(file, settings, _ROWS_AT_ONCE, set_aside)


def spilled_parts(
    tables: Iterable[pa.Table], origin: Location, folder: Location, items: Items
) -> list[Part]:
    """Text can be parsed only from its start, so its pieces are set down where tasks can read."""
    parts, first = [], 0
    for table in filter(len, tables):
        piece = folder / "scratch" / f"rows-{seed_for(str(origin))}-{first}.parquet"
        with piece.writing() as file:
            pq.write_table(table, file)
        parts.append(Part(partial(_parquet_items, piece, items, None, first), len(table)))
        first += len(table)
    return parts


def _is_parquet(file: Location) -> bool:
    return file.name.lower().endswith(".parquet")


@contextlib.contextmanager
def _opened(file: Location) -> Iterator[tuple[pq.ParquetFile, list[int]]]:
    """And the uncompressed size of each group of rows."""
    try:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream)
            groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
            sizes = [group.total_byte_size for group in groups]
            limits.check_expansion(file, stream.size(), sum(sizes))
            yield parquet, sizes
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{file} can't be read as Parquet: {error}") from error


def _parquet_batches(
    file: Location, rows: int | None, groups: list[int] | None = None
) -> Iterator[pa.Table]:
    """With no `rows`, as many at a time as their size suggests."""
    with _opened(file) as (parquet, sizes):
        if not (count := parquet.metadata.num_rows):
            yield parquet.schema_arrow.empty_table()
        rows = rows or min(4096, max(64, _BYTES_AT_ONCE * count // max(1, sum(sizes))))
        first = sum(parquet.metadata.row_group(n).num_rows for n in range(min(groups or [0])))
        for batch in parquet.iter_batches(rows, groups):
            batch.validate(full=True)  # Its strings may not be UTF-8.
            table = pa.table(batch).replace_schema_metadata(parquet.schema_arrow.metadata)
            yield _with_index(table, first)
            first += len(table)


def _parquet_parts(file: Location, items: Items) -> list[Part]:
    with _opened(file) as (parquet, sizes):
        metadata = parquet.metadata
    parts: list[Part] = []
    groups: list[int] = []
    first_row = rows = size = 0
    for index in range(len(sizes)):
        groups.append(index)
        rows, size = rows + metadata.row_group(index).num_rows, size + sizes[index]
        if size >= _PARQUET_BYTES_PER_PART or index == len(sizes) - 1:
            read = partial(_parquet_items, file, items, groups, first_row)
            parts.append(Part(read, rows - first_row))
            groups, first_row, size = [], rows, 0
    return parts


def _parquet_items(
    file: Location, items: Items, groups: list[int] | None, row: int
) -> Iterator[Item]:
    for table in _parquet_batches(file, None, groups):
        yield from items(table, row)
        row += len(table)
