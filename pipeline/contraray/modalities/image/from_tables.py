"""Images in tables: Parquet with their bytes, or any table of their paths or URIs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.image.records import SUFFIXES
from contraray.modalities.image.references import is_web
from contraray.reading import tables
from contraray.reading.cells import as_text
from contraray.reading.columns import IMAGE_NAMES, Columns, find_column, only_label, usual_column
from contraray.reading.files import stamp
from contraray.reading.sources import Item, Source, parts_of
from contraray.storage import Location


def open_table(file: Location, settings: Data, images_per_part: int) -> Source:
    head = tables.head(file, settings)
    if (column := image_column(file, head, settings.image_column)) is None:
        raise InputError(
            f"{file} has no obvious column of images. It has: {', '.join(head.schema.names)}.\n"
            "Pass --set data.image_column=NAME"
        )
    columns = Columns.of(file, head.schema, settings, [column])
    columns = replace(columns, label=columns.label or only_label(head, [column]))
    if holds_paths(head[column]):
        bad: list[Item] = []
        table = pa.concat_tables(tables.rows_and_bad_ones(file, settings, bad))
        items = _references(file, table, column, columns) + bad
        files = [file, *(item.value for item in items if isinstance(item.value, Location))]
        stamps = [stamp(each.info()) for each in files]
        return Source(file.name, stamps, lambda _: parts_of(items, images_per_part))
    read = partial(_embedded, file, column, columns)
    parts = partial(tables.table_parts, file, settings, items=read)
    return Source(file.name, [stamp(file.info())], parts)


def _likely_columns(table: pa.Table) -> list[str]:
    names, rows = table.schema.names, table.slice(0, 8).to_pylist()
    embedded = [name for name in names if any(_content(row[name]) for row in rows)]
    return embedded or [
        name
        for name in names
        if any((_path(row[name]) or "").lower().endswith(SUFFIXES) for row in rows)
    ]


def holds_images(table: pa.Table) -> bool:
    named = [name for name in IMAGE_NAMES if name.startswith(("image", "img"))]
    return bool(_likely_columns(table) or usual_column(table.schema.names, named))


def holds_paths(cells: pa.ChunkedArray) -> bool:
    return not any(map(_content, cells.to_pylist()))


def image_column(file: Location, table: pa.Table, chosen: str | None = None) -> str | None:
    names, likely = table.schema.names, _likely_columns(table)
    among = names if chosen or not likely else likely
    column = find_column(file, among, "data.image_column", chosen, IMAGE_NAMES)
    return column or (likely[0] if len(likely) == 1 else None)


def image_in(table: Location, cell: object) -> bytes | Location | str | None:
    """A cell's bytes, or the place that it names. Relative paths start at the table's folder."""
    if (content := _content(cell)) is not None:
        return content
    reference = _path(cell)
    if reference is None or is_web(reference):
        return reference
    if "://" in reference or reference.startswith(("/", "~")):
        return Location.of(reference)
    return table.parent / reference.replace("\\", "/")


def _content(cell: object) -> bytes | None:
    """Hugging Face stores an image as `{bytes, path}`, with either part missing."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def _path(cell: object) -> str | None:
    return as_text(cell.get("path") if isinstance(cell, dict) else cell)


def named_by_path(item: Item, cell: object) -> Item:
    """A row with no id of its own is named by its image's path."""
    return item if item.id_is_given else item._replace(id=_path(cell) or f"row {int(item.id) + 1}")


def _references(file: Location, table: pa.Table, column: str, columns: Columns) -> list[Item]:
    return [
        named_by_path(item, item.value)._replace(value=image_in(file, item.value))
        for item in columns.items(table, map(_path, table[column].to_pylist()), 0)
    ]


def _embedded(
    file: Location, column: str, columns: Columns, table: pa.Table, first: int
) -> Iterator[Item]:
    return columns.items(table, [image_in(file, cell) for cell in table[column].to_pylist()], first)
