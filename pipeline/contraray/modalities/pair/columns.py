"""Which two columns of a table are a pair, and the kind of each."""

from collections.abc import Sequence

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.graph.records import field_of
from contraray.modalities.image.from_tables import holds_images
from contraray.reading.columns import (
    PAIR_NAMES,
    Columns,
    find_column,
    text_columns,
    usual_column,
)
from contraray.storage import Location

_NEGATIVE_NAMES = ("negative", "hard_negative", "hard_neg", "neg")


def kind_of_column(head: pa.Table, name: str) -> str | None:
    column = head.select([name])
    cell = next(iter(column[0].drop_null()[:1].to_pylist()), None)
    if isinstance(cell, dict) and {"edges", "edge_index"} & set(map(field_of, cell)):
        return "graph"
    if isinstance(cell, list):
        return "text" if any(isinstance(each, str) for each in cell) else "vector"
    if holds_images(column):
        return "image"
    return "text" if isinstance(cell, str) else None


def named_pair(names: Sequence[str]) -> list[str] | None:
    for usual in PAIR_NAMES:
        left, right = (usual_column(names, [name]) for name in usual)
        if left and right:
            return [left, right]
    return None


def pair_columns(file: Location, head: pa.Table, settings: Data) -> list[str]:
    """The left, the right and, if there is one, the hard negative."""
    names = head.schema.names
    negative = find_column(
        file, names, "data.negative_column", settings.negative_column, _NEGATIVE_NAMES
    )
    found = [
        find_column(file, names, f"data.{side}_column", chosen, ())
        for side, chosen in (("left", settings.left_column), ("right", settings.right_column))
    ]
    taken = [
        *Columns.of(file, head.schema, settings, [n for n in found if n]).names,
        negative,
        *found,
    ]
    texts = text_columns(head, settings)
    likely = [
        name
        for name in names
        if name not in taken and (name in texts or kind_of_column(head, name) not in ("text", None))
    ]
    usual = None if any(found) and len(likely) == 1 else named_pair(names)
    if usual and all(name in (None, own) for name, own in zip(found, usual, strict=True)):
        likely = [name for name in usual if name not in found]
    if len(likely) != found.count(None) and None in found:
        raise InputError(
            f"{file} has no obvious pair of columns. It has: {', '.join(names)}.\n"
            "Pass --set data.left_column=NAME --set data.right_column=NAME"
        )
    return [name or likely.pop(0) for name in found] + ([negative] if negative else [])
