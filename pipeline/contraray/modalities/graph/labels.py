"""Labels that are lists: a row of 0 and 1 that marks tags, the tags themselves, or quantities."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from contraray.reading.cells import as_text, is_list

_SAMPLED = 200


def are_marks(labels: Iterable[Any]) -> bool:
    """Whether a source's labels are multi-hot. `[0, 1]` may be two tags, so the others decide."""
    telling = itertools.dropwhile(lambda label: _flat(label) == [0, 1], labels)
    rows = [_flat(label) for label in itertools.islice(telling, _SAMPLED) if label is not None]
    return len({len(row) for row in rows}) == 1 and all(map(_could_mark, rows))


def label_of(label: Any, is_marked: bool) -> Any:
    """Marks become their places. Several quantities are no label, since no probe scores them."""
    row = _flat(label)
    if is_marked and _could_mark(row):
        return [place for place, mark in enumerate(row) if mark == 1]
    are_quantities = len(row) > 1 and any(isinstance(x, float) and x % 1 > 0 for x in row)
    return None if are_quantities else label


def with_labels(table: pa.Table, name: str | None, is_marked: bool) -> pa.Table:
    """`label_of` for a column."""
    if not name or not is_list(table[name]):
        return table
    labels = [as_text(label_of(label, is_marked)) for label in table[name].to_pylist()]
    return table.set_column(table.schema.names.index(name), name, pa.array(labels, pa.string()))


def marks_in(head: pa.Table, name: str | None, read: Callable[[], Iterable[pa.Table]]) -> bool:
    """`are_marks` for a column."""
    tables = read() if name and is_list(head[name]) else ()
    return are_marks(cell.as_py() for table in tables for cell in table[name])


def _flat(label: Any) -> list[Any]:
    """PyG holds a graph's row as `[[...]]`."""
    while isinstance(label, list) and len(label) == 1:
        label = label[0]
    return label if isinstance(label, list) else [label]


def _could_mark(row: list[Any]) -> bool:
    """Sets write an absent or unknown tag as -1 or NaN too."""
    return len(row) > 1 and all(mark in (1, 0, -1, None) or mark != mark for mark in row)
