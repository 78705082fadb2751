"""From DATA arguments to the parts that hold their graphs."""

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import BadRecord, InputError
from contraray.modalities.graph import labels, records
from contraray.modalities.graph.edge_tables import GRAPH_NAMES, for_headers
from contraray.modalities.graph.from_lists import (
    TU_MARK,
    Known,
    linked_parts,
    tu_parts,
)
from contraray.reading import limits, tables, text_tables
from contraray.reading.columns import LABEL_NAMES, Columns, usual_column
from contraray.reading.downloads import downloaded, save_url
from contraray.reading.files import files_in, stamp
from contraray.reading.sources import Item, Part, Source
from contraray.reading.table_sources import open_tables
from contraray.storage import Location

TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
_TU_SETS = {
    name.lower(): name
    for name in (
        *("MUTAG", "PROTEINS", "NCI1", "NCI109", "DD", "ENZYMES", "PTC_MR", "COLLAB"),
        *("IMDB-BINARY", "IMDB-MULTI", "REDDIT-BINARY", "REDDIT-MULTI-5K"),
    )
}
_TU_FILES = (
    *("a", "graph_indicator", "graph_labels"),
    *("node_labels", "node_attributes", "edge_labels", "edge_attributes"),
)
_LINES = (".jsonl", ".ndjson")


def tu_name(place: str) -> str | None:
    """`MUTAG` and the other usual sets, in any letter case, or `tu:NAME` for any of them."""
    name = place.removeprefix("tu:")
    is_named = name != place and name.replace("-", "_").isidentifier()
    return _TU_SETS.get(name.lower(), name if is_named else None)


def has_edges(names: Sequence[str]) -> bool:
    """Whether a table with these columns has a graph in each row."""
    return any(records.field_of(name) in ("edge_index", "edges") for name in names)


def open_sources(places: Sequence[str], settings: Data, known: Known) -> list[Source]:
    roots = [_located(place) for place in places]
    are_tables = all(root.name.lower().endswith(tables.TABLES) for root in roots)
    if are_tables and _are_linked(roots, settings, known):
        stamps = [stamp(root.info()) for root in roots]
        return [Source(roots[0].parent.name, stamps, partial(linked_parts, roots, settings, known))]
    in_lists = [_open_lists(root, settings, known) for root in roots]
    in_rows = [str(root) for root, source in zip(roots, in_lists, strict=True) if not source]
    found = iter(open_tables(in_rows, "graphs", partial(_row_parts, settings)))
    return [source or next(found) for source in in_lists]


def _located(place: str) -> Location:
    root = Location.of(place)
    if root.exists() or not (name := tu_name(place)):
        return root
    return Location.of(downloaded(name, partial(_fetch, name)))


def _fetch(name: str, folder: Path) -> None:
    try:
        file = save_url(f"{TU_URL}/{name}.zip", folder.with_suffix(".zip"))
        with zipfile.ZipFile(file) as zipped:
            limits.check_zip(Location.of(file), zipped)
            zipped.extractall(folder)  # It makes no links, and drops the ".." and "/" of names.
    except zipfile.BadZipFile as error:
        raise OSError(error) from error


def _are_linked(files: Sequence[Location], settings: Data, known: Known) -> bool:
    if len(files) < 2 or files[0].name.lower().endswith(_LINES):
        return False
    head = tables.head(files[0], for_headers(settings, known.columns))
    return not has_edges(head.schema.names) and bool(usual_column(head.schema.names, GRAPH_NAMES))


def _open_lists(root: Location, settings: Data, known: Known) -> Source | None:
    base, files = files_in(root)
    sets = [name[: -len(TU_MARK)] for name in files if name.lower().endswith(TU_MARK)]
    if len(sets) > 1:
        raise InputError(f"{root} holds several sets. Name one of: {', '.join(sets)}.")
    if sets:
        wanted = {f"{sets[0]}_{kind}.txt".lower(): kind for kind in _TU_FILES}
        used = [name for name in files if name.lower() in wanted]
        read = partial(tu_parts, {wanted[name.lower()]: base / name for name in used}, settings)
    else:
        used = [name for name in files if name.lower().endswith(tables.TABLES)]
        if not _are_linked([base / name for name in used], settings, known):
            return None
        read = partial(linked_parts, [base / name for name in used], settings, known)
    ignored = [str(base / n) for n in files if n not in used and "readme" not in n.lower()]
    return Source(root.name, [stamp(files[n]) for n in used], read, ignored)


def _row_parts(settings: Data, file: Location, folder: Location) -> list[Part]:
    if file.name.lower().endswith(_LINES):  # Parsed in the tasks, so one bad line is one record.
        is_marked = labels.are_marks(_labels_in_lines(file, settings))
        chunks = text_tables.lines(file, settings.encoding)
        lines = (pa.table({"line": list(filter(str.strip, each))}) for each in chunks)
        items = partial(_from_lines, file, settings, is_marked)
        return tables.spilled_parts(lines, file, folder, items)
    if not has_edges((head := tables.head(file, settings)).schema.names):
        raise InputError(
            f"{file} has no edge_index or edges column. It has: {', '.join(head.schema.names)}."
        )
    label = Columns.of(file, head.schema, settings).label
    is_marked = labels.marks_in(
        head, label, partial(tables.batches, file, settings, len(head) or 1)
    )
    items = partial(_from_rows, file, settings, is_marked)
    return tables.table_parts(file, settings, folder, items)


def _labels_in_lines(file: Location, settings: Data) -> Iterator[Any]:
    names = [settings.label_column] if settings.label_column else LABEL_NAMES
    for chunk in text_tables.lines(file, settings.encoding):
        for line in chunk:
            with contextlib.suppress(BadRecord):
                row = records.as_mapping(line)
                yield row.get(usual_column(list(row), names) or "")


def _from_rows(
    file: Location, settings: Data, is_marked: bool, table: pa.Table, first: int
) -> Iterator[Item]:
    columns = Columns.of(file, table.schema, settings, usual_ids=("id", *GRAPH_NAMES))
    table = labels.with_labels(table, columns.label, is_marked)
    return columns.items(table, table.to_pylist(), first)


def _from_lines(
    file: Location, settings: Data, is_marked: bool, table: pa.Table, first: int
) -> Iterator[Item]:
    layouts: dict[tuple[str, ...], Columns] = {}
    for number, line in enumerate(table["line"].to_pylist(), first):
        item = Item(str(number), line)
        with contextlib.suppress(BadRecord):  # Packing the line will give the reason.
            row = records.as_mapping(line)
            if (names := tuple(row)) not in layouts:
                chosen = [settings.label_column, settings.id_column] if number else []
                schema = pa.schema(dict.fromkeys([*filter(None, chosen), *names], pa.null()))
                layouts[names] = Columns.of(file, schema, settings, (), ("id", *GRAPH_NAMES))
            if (label := layouts[names].label) and label in row:
                row = {**row, label: labels.label_of(row[label], is_marked)}
            item = layouts[names].item(row, row, number)
        yield item
