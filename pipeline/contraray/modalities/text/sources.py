"""From DATA arguments to the parts that hold their texts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import BadRecord, InputError
from contraray.reading import limits, tables, text_tables
from contraray.reading.cells import joined_texts
from contraray.reading.columns import (
    TEXT_NAMES,
    Columns,
    column_groups,
    find_column,
    only_label,
    text_columns,
    usual_column,
)
from contraray.reading.files import files_in, splits_and_classes, stamp
from contraray.reading.sources import Item, Part, Source, parts_of
from contraray.reading.table_sources import open_tables
from contraray.storage import Location

DOCUMENTS = (".txt", ".md")
_MOST_FILES_OF_LINES = 50
_DOCUMENTS_PER_PART = 1000


def open_sources(
    places: Sequence[str], settings: Data, unit: str | None, learned: str | None
) -> list[Source]:
    """`unit` is the user's, and `learned` is the one that a model's training found."""
    documents = {p: _documents(Location.of(p), settings, unit, learned) for p in places}
    rest = [place for place in places if not documents[place]]
    found = iter(open_tables(rest, "texts", partial(_parts, settings), (".txt",), tables.NOT_DATA))
    return [documents[place] or next(found) for place in places]


def unit_found(folder: Location) -> str | None:
    """What a text was in the .txt and .md files whose parts were given `folder`, if they agree."""
    found = [unit for unit in ("line", "file") if _mark(folder, unit).exists()]
    return found[0] if len(found) == 1 else None


def _mark(folder: Location, unit: str) -> Location:
    return folder / "scratch" / f"unit-{unit}"


def _documents(
    root: Location, settings: Data, unit: str | None, learned: str | None
) -> Source | None:
    base, files = files_in(root)
    names = [n for n in files if n.lower().endswith(DOCUMENTS) and not tables.NOT_DATA.fullmatch(n)]
    places = splits_and_classes(names)
    most = _MOST_FILES_OF_LINES
    if learned == "file":  # A stray note among tables is still no reason to leave those unread.
        most = min(most, sum(name.lower().endswith(tables.TABLES) for name in files))
    elif learned == "line":  # Only .txt files can be read by the line.
        most = max(most, sum(name.lower().endswith(".txt") for name in names))
    is_usual = len(names) > most or any(label for _, label in places)
    if not names or unit == "line" or not (unit or is_usual):
        return None
    items = [
        Item(n, base / n, label, split) for n, (split, label) in zip(names, places, strict=True)
    ]
    read = partial(_read_documents, settings.encoding)
    stamps = [stamp(files.pop(name)) for name in names]
    ignored = [str(base / name) for name in files]

    def parts(folder: Location) -> list[Part]:
        _mark(folder, "file").write(b"")
        return parts_of(items, _DOCUMENTS_PER_PART, read)

    return Source(root.name, stamps, parts, ignored)


def _read_documents(encoding: str, items: list[Item]) -> Iterator[Item]:
    """A file that can't be read is handed on as its error, to be listed."""
    for item in items:
        try:
            if not (info := item.value.info()).is_file:
                raise InputError("it is not a file, or a link to one")
            if info.size > limits.LONGEST_TEXT:
                raise InputError(f"it is over {limits.LONGEST_TEXT >> 20} MiB")
            yield item._replace(value="".join(text_tables.chunks(item.value, encoding)))
        except InputError as error:
            yield item._replace(value=BadRecord(str(error).replace("\n", " ")))


def _parts(settings: Data, file: Location, folder: Location) -> list[Part]:
    if file.name.lower().endswith(".txt"):
        _mark(folder, "line").write(b"")
    head = tables.head(file, settings)
    groups = chosen_columns(file, head, settings)
    taken = [name for group in groups for name in group]
    columns = Columns.of(file, head.schema, settings, taken)
    columns = replace(columns, label=columns.label or only_label(head, taken))
    parts = tables.table_parts(file, settings, folder, partial(_items, groups, columns))
    return [replace(part, size=part.size * len(groups)) for part in parts]


def chosen_columns(file: Location, head: pa.Table, settings: Data) -> list[list[str]]:
    names, chosen = head.schema.names, settings.text_column
    if chosen:
        groups = column_groups(chosen, names)
        return [
            [find_column(file, names, "data.text_column", n, ()) or n for n in g] for g in groups
        ]
    likely = names if len(names) == 1 else text_columns(head, settings)
    if found := usual_column(names, TEXT_NAMES) or (likely[0] if len(likely) == 1 else None):
        return [[found]]
    raise InputError(
        f"{file} has no obvious column of text. It has: {', '.join(names)}.\n"
        "Pass --set data.text_column=NAME. With A,B each gives a text, and A+B joins them."
    )


def _items(
    groups: list[list[str]], columns: Columns, table: pa.Table, first: int
) -> Iterator[Item]:
    for group in groups:
        texts = joined_texts([table[name].to_pylist() for name in group])
        for item in columns.items(table, texts, first):
            yield item._replace(id=f"{item.id}/{'+'.join(group)}") if groups[1:] else item
