"""A user's table, from a file or from Python, with errors that name its column and row."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.config.rerank import Tables
from contraray.errors import InputError
from contraray.preference.candidates import Vectors
from contraray.reading.cells import (
    as_numbers,
    as_text,
    decimal_mark,
    filled_rows,
    parsed_numbers,
    unclear_number,
)
from contraray.reading.columns import (
    TEXT_NAMES,
    USER_NAMES,
    find_column,
    is_named_as_ids,
    plain,
    usual_column,
)
from contraray.reading.tables import as_table, read_table
from contraray.storage import Location

USUAL_NAMES = {
    "id": ("id", "item_id"),
    "text": (*TEXT_NAMES, "description", "title", "name", "item"),
    "tags": ("pattern", "features", "tags", "categories", "genres", "items", "category"),
    "confidence": ("confidence", "participation_index", "pi", "score", "prevalence"),
    "vector": ("embedding", "vector"),
    "user": USER_NAMES,
    "item": ("item_id", "item", "id", "candidate", "pattern"),
    "rating": ("rating", "liked", "like", "feedback", "verdict", "stars", "label"),
    "category": ("category", "type", "poi_cat", "kind", "amenity", "class", "feature"),
    "latitude": ("latitude", "lat", "poi_lat"),
    "longitude": ("longitude", "lon", "lng", "long", "poi_lon"),
}


class Sheet:
    def __init__(self, source: Any, settings: Tables, jobs: Sequence[str]) -> None:
        """`jobs` are those of the columns it may have, whose names show where its header is."""
        self.settings = settings
        if isinstance(source, str | os.PathLike):
            if not (file := Location.of(source)).info().is_file:
                raise InputError(f"There is no file {file}.")
            hints = {f"usual_{name}_column": name for job in jobs for name in USUAL_NAMES[job]}
            self.name, table = str(file), read_table(file, settings.model_copy(update=hints))
        else:
            self.name, table = "The table", as_table(source)
        is_used = filled_rows(table)
        self.places = np.flatnonzero(is_used)
        """Of the rows that are not empty, from 0."""
        self.table = table if is_used.all() else table.take(self.places)
        if not len(self.table):
            raise InputError(f"{self.name} has no rows.")

    def column(self, job: str, taken: Sequence[str | None] = ()) -> str | None:
        names = [name for name in self.table.schema.names if name not in taken]
        chosen = getattr(self.settings, f"{job}_column")
        usual = USUAL_NAMES[job]
        if job == "item" and (own := self.settings.id_column) and plain(own) != "id":
            usual = (own, *usual)  # Beside the candidates' `movieId`, an `id` is the rating's own.
        found = find_column(self.name, names, f"data.{job}_column", chosen, usual)
        if found is None and job in ("id", "item"):
            ids = (n for n in names if is_named_as_ids(n) and not usual_column([n], USER_NAMES))
            return next(ids, None)
        return found

    def needed(self, job: str, taken: Sequence[str | None] = ()) -> str:
        if found := self.column(job, taken):
            return found
        raise InputError(
            f"{self.name} has no {job} column. It has: {', '.join(self.table.schema.names)}.\n"
            f"Pass --set data.{job}_column=NAME"
        )

    def error(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f'{self.name}, row {self.places[row] + 1}: "{column}" {problem}.')

    def texts(self, column: str) -> list[str | None]:
        return [as_text(cell) for cell in self.table[column].to_pylist()]

    def filled(self, column: str) -> list[str]:
        if None in (texts := self.texts(column)):
            raise self.error(texts.index(None), column, "is empty")
        return list(filter(None, texts))

    def numbers(self, column: str) -> NDArray[np.float64]:
        texts = self.filled(column)
        numbers = self.parsed(column, texts)
        for row in np.flatnonzero(~np.isfinite(numbers)).tolist():
            raise self.error(row, column, f'is "{texts[row][:40]}", which is not a plain number')
        return numbers

    def parsed(self, column: str, texts: Sequence[str]) -> NDArray[np.float64]:
        """Some of that column's cells, with NaN for those that are no numbers."""
        cells = pa.chunked_array([texts], pa.string())
        if not (mark := decimal_mark(cells)) and (cell := unclear_number(cells)):
            raise InputError(
                f'{self.name} has "{cell}" in "{column}", whose comma may mark decimals or '
                "thousands."
            )
        return parsed_numbers(cells, mark, pa.float64())[0]

    def lists(self, column: str) -> list[tuple[str, ...]]:
        """From lists, their JSON, or names between the first of `|`, `;` and `,` that is used."""
        cells = self.table[column].to_pylist()
        texts = "".join(cell for cell in cells if isinstance(cell, str))
        mark = next((mark for mark in "|;" if mark in texts), ",")
        return [tuple(dict.fromkeys(filter(None, map(as_text, _parts(c, mark))))) for c in cells]

    def vectors(self, column: str) -> Vectors:
        cells = self.table[column]
        if not pa.types.is_nested(cells.type):  # As JSON has them, or as NumPy prints them.
            split = [re.split(r"[\s,;|]+", text.strip("[]() ")) for text in self.filled(column)]
            cells = pa.chunked_array([split])
        if (vectors := as_numbers(cells)) is None:
            raise InputError(f'{self.name}: not every "{column}" is a list of as many numbers.')
        for row in np.flatnonzero(~np.isfinite(vectors).all(1)).tolist():
            raise self.error(row, column, "is empty, or holds a number that is not finite")
        return vectors


def _parts(cell: Any, mark: str) -> list[Any]:
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    if not (text := cell.strip()).startswith(("[", "{", "('", '("')):
        return text.split(mark)
    try:
        return list(json.loads(text))
    except ValueError:  # As Python prints a list, a set or a tuple.
        quoted = [single or double for single, double in re.findall("'([^']*)'|\"([^\"]*)\"", text)]
        return quoted or text[1:-1].split(mark)
