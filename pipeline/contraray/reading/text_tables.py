"""Text files, CSV, JSON and spreadsheets as tables. DuckDB reads a copy that is in UTF-8."""

import contextlib
import csv
import io
import itertools
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.reading import limits
from contraray.reading.cells import as_text
from contraray.reading.database import connect_duckdb
from contraray.reading.files import opened
from contraray.storage import Location

if TYPE_CHECKING:
    from contraray.reading.delimited import OnBadRow

JSON = (".jsonl", ".ndjson", ".json")
SHEETS = (".xlsx", ".xls", ".ods")
_CHARACTERS_AT_ONCE = 1 << 21
_SAMPLE_LINES, _FEWEST_SAMPLE_LINES, _MOST_SAMPLE_LINES = 2000, 220, 20_000
_CHARACTERS_PER_BATCH = 32 << 20
_LONGEST_SEPARATOR = 4
"""In bytes, that DuckDB takes."""
_REWRITTEN = re.compile(r"^(JSON|UUID|DATE|TIME[A-Z_ ]*)")
"""The types into which DuckDB would turn strings of JSON, changing how they are spelt."""


@contextlib.contextmanager
def _decoded(file: Location, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        with opened(file) as binary, io.TextIOWrapper(binary, encoding) as stream:
            yield stream
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{file} can't be read as {encoding}: {error}.\n"
            "Pass --set data.encoding=NAME, such as gbk, utf-16 or cp1252."
        ) from error


def chunks(file: Location, encoding: str) -> Iterator[str]:
    """A text file in runs of whole lines. Only CR and LF end one, and either is given as LF."""
    with _decoded(file, encoding) as stream:
        while start := stream.read(_CHARACTERS_AT_ONCE):
            room = limits.LONGEST_TEXT - (len(start) - 1 - start.rfind("\n"))
            rest = stream.readline(room + 1)
            if len(rest) - rest.endswith("\n") > room:
                raise InputError(f"{file} has a line of over {limits.LONGEST_TEXT:,} characters.")
            yield (start + rest).removeprefix("\ufeff")


def lines(file: Location, encoding: str) -> Iterator[list[str]]:
    """A text file's lines, many at a time, without their ends."""
    return (chunk.removesuffix("\n").split("\n") for chunk in chunks(file, encoding))


def text_batches(
    file: Location,
    settings: Data,
    rows: int,
    on_bad: "OnBadRow",
    only_start: bool = False,
    as_words: bool = False,
) -> Iterator[pa.Table]:
    """`as_words` is for lists whose cells lie between any spaces or commas, among comments."""
    from contraray.reading import delimited

    with _database(file) as (database, copy):
        if file.name.lower().endswith(JSON):
            yield from _objects(database, file, settings.encoding, copy, rows)
            return
        text, chosen = _text_of(file, settings, as_words)
        sample, rest = _sampled(text)
        _write(copy, [sample])
        is_prose = file.name.lower().endswith(".txt") and not chosen
        layout = delimited.find_layout(database, copy, chosen, is_prose, settings)
        if is_prose and layout is None:
            for texts in itertools.chain(lines(file, settings.encoding), [[]]):
                yield pa.table([texts], schema=pa.schema({"text": pa.large_string()}))
            return
        if not sample.strip():
            raise InputError(f"{file} is empty.")
        layout = layout or delimited.one_column(database, copy, settings)
        if not only_start:
            _write(copy, itertools.chain([sample], rest))
            rows = min(rows, 1 + _CHARACTERS_PER_BATCH * (1 + sample.count("\n")) // len(sample))
        yield from delimited.read(database, copy, layout, settings, rows, on_bad)


@contextlib.contextmanager
def _database(file: Location) -> Iterator[tuple[Any, Path]]:
    """And a place for the file's copy."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table")
        try:
            with connect_duckdb(temp_directory=folder, threads=1) as database:
                yield database, copy
        except (duckdb.Error, pa.ArrowException) as error:
            cause = str(error).replace(str(copy), str(file)).partition("\n\n")[0][:500]
            cause = cause.removeprefix("Invalid Input Error: ")
            raise InputError(f"{file} can't be read as a table: {cause}") from error


def _text_of(file: Location, settings: Data, as_words: bool) -> tuple[Iterator[str], str | None]:
    """And its separator, if that is known."""
    if file.name.lower().endswith(SHEETS):
        return _sheet_as_csv(file), ","
    if as_words:
        return ("".join(map(_tabbed, each)) for each in lines(file, settings.encoding)), "\t"
    # DuckDB passes over empty lines, and not over those of spaces.
    text = (
        re.sub(r"(?m)^ +$", "", each) if " \n" in each or each.endswith(" ") else each
        for each in chunks(file, settings.encoding)
    )
    separator = (settings.separator or "").replace("\\t", "\t")
    if len(separator.encode()) > _LONGEST_SEPARATOR:
        return (each.replace(separator, "\x1d") for each in text), "\x1d"
    return text, separator or None


def _tabbed(line: str) -> str:
    return "\n" if line.startswith(("#", "%")) else "\t".join(line.replace(",", " ").split()) + "\n"


def _sampled(text: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first lines, up to one that ends outside quotes if there is one; and the rest."""
    taken, size, quotes, filled = [], 0, 0, 0
    for chunk in text:
        for line in (stream := io.StringIO(chunk)):
            taken.append(line)
            size, quotes, filled = (
                size + len(line),
                quotes + line.count('"'),
                filled + (line > "\n"),
            )
            is_enough = filled >= (
                _SAMPLE_LINES if size < _CHARACTERS_AT_ONCE else _FEWEST_SAMPLE_LINES
            )
            is_too_much = filled >= _MOST_SAMPLE_LINES or size > limits.LONGEST_TEXT
            if (is_enough and not quotes % 2) or is_too_much:
                return "".join(taken), itertools.chain([stream.read()], text)
    return "".join(taken), iter(())


def _write(copy: Path, text: Iterable[str]) -> None:
    with copy.open("w", encoding="utf-8", newline="") as target:
        last = ""
        for last in filter(None, text):
            target.write(last)
        target.write("" if last.endswith("\n") else "\n")


def _objects(
    database: Any, file: Location, encoding: str, copy: Path, rows: int
) -> Iterator[pa.Table]:
    with _decoded(file, encoding) as stream:  # A whole array may stand on one line.
        _write(copy, iter(lambda: stream.read(_CHARACTERS_AT_ONCE).removeprefix("\ufeff"), ""))
    read = partial(database.read_json, str(copy), maximum_object_size=4 * limits.LONGEST_TEXT)
    objects = read(sample_size=-1)
    if objects.columns == ["json"] and not objects.limit(1).fetchall():
        raise InputError(f"{file} holds no records.")
    types = {name: str(kind) for name, kind in zip(objects.columns, objects.types, strict=True)}
    as_typed = {name: _REWRITTEN.sub("VARCHAR", kind) for name, kind in types.items()}
    if as_typed != types and objects.columns != ["json"]:
        objects = read(columns=as_typed)
    reader = objects.to_arrow_reader(rows)
    yield pa.table(next(reader, reader.schema.empty_table()))
    yield from map(pa.table, reader)


def _sheet_as_csv(file: Location) -> Iterator[str]:
    from python_calamine import CalamineError, CalamineWorkbook

    with opened(file) as stream:
        content = io.BytesIO(stream.read())
    try:
        if zipfile.is_zipfile(content):
            limits.check_zip(file, archive := zipfile.ZipFile(content))
            limits.check_sheet(file, archive)
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        sheet = workbook.get_sheet_by_index(0, load_merged_cells=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(  # An ODS file that is past calamine's own limit gets no better cause.
            f"{file} can't be read as a spreadsheet: {error}.\n"
            f"It is damaged, or a stray cell makes it span over {limits.MOST_CELLS:,} cells."
        ) from error
    for row in sheet.to_python():
        csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(as_text, row))
        yield line.getvalue()
