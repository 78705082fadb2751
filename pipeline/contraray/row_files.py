"""Writing rows in the format that a file's name asks for."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from contraray.errors import InputError
from contraray.storage import Location

AS_TEXT = (".csv", ".jsonl")
_FORMULA = re.compile(r"(?![-+][\d.]+\Z)[-=+@\t\r]")
Rows = Iterable[Mapping[str, Any]]


def write_rows(place: str | os.PathLike[str], rows: Rows) -> None:
    file = Location.of(place)
    if not (name := file.name.lower()).endswith((*AS_TEXT, ".parquet")):
        raise InputError(f"{file} should end in .csv, .jsonl or .parquet.")
    with file.writing() as stream:
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(list(rows)), stream)
        elif name.endswith(".jsonl"):
            stream.writelines((json.dumps(row, ensure_ascii=False) + "\n").encode() for row in rows)
        else:
            stream.write(as_csv(rows).encode())


def as_csv(rows: Rows) -> str:
    writer = csv.writer(text := io.StringIO())
    for number, row in enumerate(rows):
        lines: list[Iterable[Any]] = [row.values()] if number else [row.keys(), row.values()]
        writer.writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet must not take a user's text for a formula."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
