"""What a reader finds in a DATA argument: sources, cut into parts, which yield items."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from contraray.errors import InputError, without_credentials
from contraray.storage import Location

Stamp = tuple[str, int | None, int | None]


class Item(NamedTuple):
    """A record as its source holds it."""

    id: str
    value: Any
    """For `Reader.pack`, or a `BadRecord` if its source could not read it."""
    label: str | None = None
    split: str | None = None
    group: str | None = None
    id_is_given: bool = False
    """Whether the id is the user's own, and so is kept as typed."""


@dataclass(frozen=True)
class Part:
    """One task's worth of a source. It can be pickled."""

    read: Callable[[], Iterable[Item]]
    size: int
    prefix: str = ""
    """What the files and folders around it add to its ids."""
    split: str | None = None
    """The split of items that name none."""
    overrules: bool = False
    """Whether that split also replaces the items' own."""
    source: str = ""

    def within(self, prefix: str = "", split: str | None = None) -> Part:
        return replace(self, prefix=prefix + self.prefix, split=self.split or split)

    def __iter__(self) -> Iterator[Item]:
        for name, value, label, split, group, is_given in self.read():
            split = self.split if self.overrules or split is None else split
            name = name if is_given else self.prefix + without_credentials(name)  # It may be a URL.
            yield Item(name, value, label, split, group)


def parts_of(
    items: list[Item], size: int, read: Callable[..., Iterable[Item]] = list
) -> list[Part]:
    """Cut a listing into parts. `read` turns a run of it into the items themselves."""
    runs = (items[start : start + size] for start in range(0, len(items), size))
    return [Part(partial(read, run), len(run)) for run in runs]


@dataclass(frozen=True)
class Source:
    """One DATA argument, found but not yet read."""

    name: str
    stamps: list[Stamp]
    """Path, size and modification time of every file that the records depend on."""
    parts: Callable[[Location], list[Part]]
    """It is slow, so it is called only when the cache misses. It may write in the folder that it
    is given: under `scratch` what its parts will read, and elsewhere what its records share."""
    ignored: list[str] = field(default_factory=list)
    """Files that were found and are not read."""
    files: list[Location] = field(default_factory=list)
    """Its tables, if it is made of them."""
    root: Location | None = None
    """The place that the user named, which other machines must be able to reach."""

    @cached_property
    def identity(self) -> str:
        """Its share of the cache's key, worked out once: it may list millions of files."""
        return json.dumps([self.name, self.stamps])


def names_of(sources: Sequence[Source]) -> str:
    return ", ".join(source.name for source in sources)


def refuse_to_overwrite(output: Location, inputs: Iterable[Stamp]) -> None:
    """A link, or another letter case, can give one file two paths."""
    size = output.info().size if output.is_local else None
    for path, own, _ in inputs:
        is_same = size and own == size and Path(path).exists() and Path(path).samefile(output.path)
        if is_same or f"{path}/".startswith(f"{output.path}/"):
            raise InputError(
                f"{output} is one of the inputs, or holds one. Choose another --output."
            )


def table_of(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)
