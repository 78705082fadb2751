"""The pair `Reader`. A record has each side's own columns, under that side's name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from contraray.config.settings import Config, Data
from contraray.errors import BadRecord, InputError
from contraray.modalities import reader_for
from contraray.modalities.detection import Glimpse
from contraray.modalities.image.from_tables import holds_paths, image_in, named_by_path
from contraray.modalities.pair.columns import kind_of_column, named_pair, pair_columns
from contraray.modalities.pair.sides import LEFT, NEGATIVE, RIGHT, is_shared, side_config, side_of
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.randomness import digest
from contraray.reading import tables
from contraray.reading.cells import as_text
from contraray.reading.columns import SCORE_NAMES, Columns, only_label, plain, usual_column
from contraray.reading.files import stamp
from contraray.reading.sources import Item, Part, Source
from contraray.reading.table_sources import open_tables
from contraray.storage import Location

_NAMES = "scratch/sides.json"
"""How the parts tell `fit` what the sides' columns are called."""


@dataclass
class PairReader(Reader):
    data: Data
    kinds: dict[str, str]
    readers: dict[str, Reader]
    shared: bool

    def __post_init__(self) -> None:
        self._first: dict[str, str] = {}
        """Each side's column in the first table that has a header."""
        own = {
            side: reader.schema.append(pa.field("content", pa.int64()))
            for side, reader in self.readers.items()
        }
        self.schema = pa.schema(
            [f.with_name(f"{side}.{f.name}") for side in own for f in own[side]]
        )

    @property
    def settings(self) -> Mapping[str, Any]:
        sides = {side: [self.kinds[side], reader.settings] for side, reader in self.readers.items()}
        return sides | {"shared": self.shared}

    def open(self, places: Sequence[str]) -> list[Source]:
        found = open_tables(places, "pairs", self._parts, (".txt",), tables.NOT_DATA)
        return [replace(s, stamps=[*s.stamps, *map(stamp, self._images(s))]) for s in found]

    def _images(self, source: Source) -> Iterator[fs.FileInfo]:
        """The files that its tables name, since the cache must notice when one changes."""
        for file in source.files if "image" in self.kinds.values() else ():
            head = tables.head(file, self.data)
            for side, name in zip(self.kinds, self._columns(file, head), strict=False):
                if self.kinds[side] == "image" and any(_files_named(file, head[name])):
                    for table in tables.rows_and_bad_ones(file, self.data, []):
                        yield from (each.info() for each in _files_named(file, table[name]))

    def _columns(self, file: Location, head: pa.Table) -> list[str]:
        """Unless the user named them, they follow the sides' kinds and the first table's names."""
        left, right, *negative = pair_columns(file, head, self.data)
        turned = {LEFT: right, RIGHT: left}
        if self.kinds[LEFT] != self.kinds[RIGHT]:
            is_turned = all(kind_of_column(head, n) == self.kinds[s] for s, n in turned.items())
        else:
            is_turned = any(plain(turned[s]) == plain(n) for s, n in self._first.items())
        if is_turned and not (self.data.left_column or self.data.right_column):
            left, right = right, left
        if not self._first and not (left.isdecimal() and right.isdecimal()):
            self._first = {LEFT: left, RIGHT: right}
        return [left, right, *negative]

    def _parts(self, file: Location, folder: Location) -> list[Part]:
        head = tables.head(file, self.data)
        names = self._columns(file, head)[: len(self.readers)]
        (folder / _NAMES).write_json(self._first)
        columns = Columns.of(file, head.schema, self.data, names)
        label = (
            columns.label or usual_column(head.schema.names, SCORE_NAMES) or only_label(head, names)
        )
        read = partial(
            _items,
            file,
            dict(zip(names, self.kinds.values(), strict=False)),
            replace(columns, label=label),
            self.kinds[LEFT] == "image" and holds_paths(head[names[0]]),
        )
        return tables.table_parts(file, self.data, folder, read)

    def save(self, objects: Any, folder: Path) -> None:
        tables.save_table(objects, folder)

    def pack(self, value: Sequence[Any]) -> tuple[tuple[Any, ...], bytes]:
        """A pair with no hard negative has its own right side there, which never counts as one."""
        record: list[Any] = []
        contents = []
        for number, (side, reader) in enumerate(self.readers.items()):
            is_missing = side == NEGATIVE and (number >= len(value) or value[number] is None)
            try:
                own, content = reader.pack(value[1 if is_missing else number])
            except BadRecord as error:
                raise BadRecord(f"on its {side} side, {error}") from error
            record += [*own, digest(content)]
            contents.append(content)
        return tuple(record), b"\0".join(contents[:2])

    def summarise(self, table: pa.Table) -> dict[str, Any]:
        return {
            side: reader.summarise(side_of(table, side)) for side, reader in self.readers.items()
        }

    def fit(self, summaries: Sequence[dict[str, Any]], folder: Location) -> Preprocessing:
        def fitted(side: str, among: Sequence[str]) -> Preprocessing:
            own = [each[name] for each in summaries for name in among if name in each]
            return self.readers[side].fit(own, folder)

        towers = {LEFT: fitted(LEFT, list(self.readers) if self.shared else [LEFT])}
        towers |= {} if self.shared else {RIGHT: fitted(RIGHT, [RIGHT, NEGATIVE])}
        return {"kinds": self.kinds, "towers": towers, "columns": (folder / _NAMES).read_json()}


def _files_named(table: Location, cells: pa.ChunkedArray) -> Iterator[Location]:
    images = (image_in(table, cell) for cell in cells.to_pylist())
    return (image for image in images if isinstance(image, Location))


def _items(
    file: Location,
    kinds: dict[str, str],
    columns: Columns,
    by_path: bool,
    table: pa.Table,
    first: int,
) -> Iterator[Item]:
    """A pair has the id that its left side has alone, since that side's embedding is published."""
    rows = zip(*(table[name].to_pylist() for name in kinds), strict=True)
    for item in columns.items(table, rows, first):
        values = tuple(map(partial(_value, file), kinds.values(), item.value))
        yield (named_by_path(item, item.value[0]) if by_path else item)._replace(value=values)


def _value(file: Location, kind: str, cell: Any) -> Any:
    if kind == "image":
        return image_in(file, cell)
    if kind == "text" and isinstance(cell, list):  # Of several captions, the first.
        cell = next(iter(cell), None)
    return as_text(cell) if kind == "text" else cell


def recognises(data: Glimpse) -> bool:
    for _, head in data.heads:
        # Pairs that have scores or labels are not all positives.
        is_judged = usual_column(head.schema.names, ("label", *SCORE_NAMES))
        if (names := named_pair(head.schema.names)) and not is_judged:
            return all(kind_of_column(head, name) for name in names)
    return False


def complete(config: Config, data: Glimpse) -> dict[str, Any]:
    """The settings that only the table's columns can give."""
    lines = [file for file in data.ending(".txt")[:1] if not data.heads]
    if not (heads := data.heads or [(file, tables.head(file, data.settings)) for file in lines]):
        where = f"{Location.of(data.names[0])} does not exist. " if data.names else ""
        raise InputError(f"{where}Pairs come in a table, with a column for each side.")
    file, head = heads[0]
    names = pair_columns(file, head, config.data)
    found: dict[str, Any] = {"data.negative_column": names[2] if names[2:] else None}
    for side, name in zip((LEFT, RIGHT), names, strict=False):
        found[f"pair.{side}"] = getattr(config.pair, side) or kind_of_column(head, name)
        if not found[f"pair.{side}"]:
            raise InputError(
                f'"{name}" in {file} holds no text, images, graphs or lists of numbers.'
            )
    return found


def create(config: Config, preprocessing: Preprocessing | None) -> Reader:
    sides = [LEFT, RIGHT, *[NEGATIVE] * bool(config.data.negative_column)]
    configs = {side: side_config(config, side) for side in sides}
    towers = (preprocessing or {}).get("towers", {})
    known = {side: towers.get(LEFT if side == LEFT else RIGHT, towers.get(LEFT)) for side in sides}
    return PairReader(
        config.data,
        {side: own.modality for side, own in configs.items()},
        {side: reader_for(own, known[side]) for side, own in configs.items()},
        is_shared(config),
    )
