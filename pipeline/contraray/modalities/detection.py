"""Which kind of data the user brought. Each reader's `recognises` looks at a `Glimpse` of it."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import pyarrow as pa

from contraray.config.loading import override
from contraray.config.settings import Config, Data
from contraray.errors import InputError
from contraray.reading import tables
from contraray.reading.files import files_in
from contraray.storage import Location

_MOST_SPECIFIC_FIRST = ("image", "graph", "node", "pair", "text", "vector")
_KIND_OF_SETTING = {
    **dict.fromkeys(["left_column", "right_column", "negative_column"], "pair"),
    **dict.fromkeys(["source_column", "target_column"], "node"),
    **{"image_column": "image", "text_column": "text"},
}
_FEWEST_TEXTS = 9
_TABLES_OPENED = 4


def places_in(data: Any) -> list[str] | None:
    """The paths, URIs and names in `data`; None if it is Python objects."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if isinstance(data, list | tuple) and all(isinstance(x, str | os.PathLike) for x in data):
        places = [os.fspath(place) for place in data]
        are_texts = len(places) >= _FEWEST_TEXTS and all(isinstance(x, str) for x in data)
        if not (are_texts and not any(map(_is_a_place, places[:_FEWEST_TEXTS]))):
            return places
    return None


def _is_a_place(text: str) -> bool:
    return os.path.exists(text) or bool(re.fullmatch(r"\w+://\S+|[!-~]+\.[A-Za-z]{3,7}", text))  # noqa: PTH110


@dataclass(frozen=True)
class Glimpse:
    places: Sequence[str]
    objects: Any
    settings: Data

    @staticmethod
    def of(data: Any, settings: Data) -> "Glimpse":
        places = places_in(data)
        return Glimpse(places or [], data if places is None else None, settings)

    @cached_property
    def names(self) -> list[str]:
        """The places that are no file or folder: they may name data sets."""
        return [place for place in self.places if not Location.of(place).exists()]

    @cached_property
    def files(self) -> list[Location]:
        found = (files_in(Location.of(p)) for p in self.places if p not in self.names)
        return [base / name for base, files in found for name in files]

    def ending(self, *suffixes: str) -> list[Location]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    @cached_property
    def heads(self) -> list[tuple[Location, pa.Table]]:
        """The first rows of a few tables, unless the tables only lie beside other data."""
        if self.objects is not None:
            first = self.objects[0] if isinstance(self.objects, list) and self.objects else None
            with contextlib.suppress(InputError):
                if tables.is_table(self.objects) or isinstance(first, Mapping | tuple):
                    return [(Location.of("the table"), tables.as_table(self.objects)[:200])]
            return []
        found = self.ending(*tables.TABLES)
        if len(self.ending(*tables.TABLES, ".txt", ".md")) * 2 < len(self.files):
            return []
        return [(file, tables.head(file, self.settings)) for file in found[:_TABLES_OPENED]]


def kind_of(data: Any, settings: Data) -> str:
    glimpse = Glimpse.of(data, settings)
    for setting, kind in _KIND_OF_SETTING.items():
        if getattr(settings, setting):
            return "graph" if kind == "node" and _reader("graph").recognises(glimpse) else kind
    if _reader("vector").recognises_arrays(glimpse):  # The image reader takes any array.
        return "vector"
    unreadable = None
    for kind in _MOST_SPECIFIC_FIRST:
        try:
            if kind == "vector" and _reader("image").might_be(glimpse):
                return "image"
            if _reader(kind).recognises(glimpse):
                return kind
        except InputError as error:  # Another kind may not need it to be a whole table.
            unreadable = unreadable or error
    if unreadable:
        raise unreadable
    if glimpse.names:
        raise InputError(f"{Location.of(glimpse.names[0])} does not exist.")
    if glimpse.heads and not any(len(head) for _, head in glimpse.heads):
        raise InputError(f"{glimpse.heads[0][0]} holds no records.")
    what = ", ".join(glimpse.places) or f"A {type(data).__name__}"
    columns = "".join(f"\n{f.name} has: {', '.join(t.schema.names)}." for f, t in glimpse.heads)
    raise InputError(
        f"{what} holds no data of a kind that is obvious.{columns}\n"
        f"Pass --set modality=NAME, one of: {', '.join(_MOST_SPECIFIC_FIRST)}."
    )


def completed(config: Config, data: Any) -> Config:
    """With any settings that its reader must find in the data before it can read it."""
    if complete := getattr(_reader(config.modality), "complete", None):
        return override(config, complete(config, Glimpse.of(data, config.data)))
    return config


def _reader(kind: str) -> Any:
    return import_module(f"{__package__}.{kind}.reader")
