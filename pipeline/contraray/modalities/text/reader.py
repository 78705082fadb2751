"""The text `Reader`: files to tokens, and the vocabulary."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from contraray.config.settings import Config, Data, is_class_name
from contraray.config.text import Text
from contraray.errors import InputError
from contraray.modalities.detection import Glimpse
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.modalities.text import records, sources
from contraray.modalities.text.tokenisers import describe_pretrained, tokeniser_for
from contraray.randomness import digest
from contraray.reading import tables, text_tables
from contraray.reading.cells import as_text
from contraray.reading.columns import TEXT_NAMES, text_columns, usual_column
from contraray.reading.sources import Source
from contraray.storage import Location


def is_pretrained(name: str) -> bool:
    return name not in ("auto", "bag", "gru") and not is_class_name(name)


@dataclass
class TextReader(Reader):
    data: Data
    text: Text
    tokeniser: dict[str, Any]
    parent: str | None
    """The encoder's `start_hash`."""
    learned_unit: str | None = None

    schema = records.SCHEMA

    @property
    def settings(self) -> Mapping[str, Any]:
        own = self.text.model_dump(include={"unit", "vocabulary"})
        own |= {"learned unit": self.learned_unit} if self.learned_unit else {}
        return own | {"tokeniser": digest(json.dumps(self.tokeniser, sort_keys=True).encode())}

    def open(self, places: Sequence[str]) -> list[Source]:
        return sources.open_sources(places, self.data, self.text.unit, self.learned_unit)

    def save(self, objects: Any, folder: Path) -> None:
        if _are_strings(objects):
            objects = {"text": (texts := list(objects))}
            if not all(map(as_text, texts)):  # An empty row would not be listed as skipped.
                objects["id"] = range(len(texts))
        tables.save_table(objects, folder)

    def pack(self, value: Any) -> tuple[tuple[Any, ...], bytes]:
        record = records.pack(value, self._tokenise)
        return record, record[1]

    @cached_property
    def _tokenise(self) -> Any:
        return tokeniser_for(self.tokeniser)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tokenise"}

    def summarise(self, table: pa.Table) -> dict[str, Any]:
        return records.summarise(table, self.text.vocabulary)

    def fit(self, summaries: Sequence[dict[str, Any]], folder: Location) -> Preprocessing:
        vocabulary = records.fit_vocabulary(summaries, self.text.vocabulary)
        reading = {"unit": sources.unit_found(folder), "parent": self.parent}
        return {"tokeniser": self.tokeniser, "vocabulary": vocabulary, "reading": reading}


def _are_strings(objects: Any) -> bool:
    return (
        isinstance(objects, Collection)
        and not tables.is_table(objects)
        and isinstance(next(iter(objects), 0), str)
    )


def _lines(place: str | None, setting: str, encoding: str) -> list[str]:
    if place is None:
        return []
    if not (file := Location.of(place)).info().is_file:
        raise InputError(f"{setting} is {file}, which is not a file.")
    return [
        line.strip()
        for chunk in text_tables.lines(file, encoding)
        for line in chunk
        if line.strip()
    ]


def recognises(data: Glimpse) -> bool:
    if data.objects is not None and not data.heads:
        return _are_strings(data.objects)
    return bool(data.ending(".txt") and not data.ending(*tables.TABLES)) or any(
        usual_column(head.schema.names, TEXT_NAMES) or text_columns(head, data.settings)
        for _, head in data.heads
    )


def create(config: Config, preprocessing: Preprocessing | None) -> Reader:
    text, encoding, parent = config.text, config.data.encoding, config.encoder.start_hash
    if preprocessing:
        reading = preprocessing.get("reading", {})
        # A run that starts from this model has another parent, and judges its files afresh.
        unit = reading.get("unit") if parent in (None, reading.get("parent")) else None
        return TextReader(config.data, text, preprocessing["tokeniser"], parent, unit)
    groups = [
        re.split(r"\s*[,，\t]\s*" if re.search("[,，\t]", line) else r"\s+", line)
        for line in _lines(text.synonyms, "text.synonyms", encoding)
    ]
    tokeniser: dict[str, Any] = {"dictionary": _lines(text.dictionary, "text.dictionary", encoding)}
    if is_pretrained(config.encoder.name):
        tokeniser = describe_pretrained(config.encoder.name)
    return TextReader(config.data, text, tokeniser | {"synonyms": groups}, parent)
