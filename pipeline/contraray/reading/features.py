"""A table's columns of features, as rows of numbers.

A feature is named for its column or, if it marks one category of a column, `column=category`. So a
model's list of names is all that it needs to read another table.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.reading import cells
from contraray.reading.columns import find_column, is_named_as_ids, plain, usual_column

MOST_CATEGORIES = 256
THE_USUAL = "..."
"""In `data.feature_columns`, the columns that would be read anyway."""
COLUMNS = "columns.json"
"""Where a source leaves the `names` of its features and its `unread` columns, for `Reader.fit`."""
_TRUTHS = ("false", "true")
_INDEX_NAMES = ("index", "Unnamed: 0", "__index_level_0__")


@dataclass(frozen=True)
class Features:
    sources: list[tuple[str, str | None]]
    """Each feature's column, and its category if it marks one."""
    marks: dict[str, str]
    """The decimal mark of each column of strings, where the first rows show it."""
    unread: list[str] = field(default_factory=list)
    """The columns that have no job, and are not read."""

    @staticmethod
    def named(file: object, head: pa.Table, names: Sequence[str]) -> "Features":
        return Features._of(file, head, [(name, None) for name in names])

    @staticmethod
    def chosen(
        file: object,
        head: pa.Table,
        settings: Data,
        taken: Sequence[str],
        every_row: Callable[[], Iterable[pa.Table]],
    ) -> "Features":
        """Categories are read only where the user names them: any of them may be a label."""
        names, usual = head.schema.names, numeric_columns(head, taken)
        columns: list[str] = []
        for name in [THE_USUAL] if settings.feature_columns is None else settings.feature_columns:
            is_usual = name == THE_USUAL
            found = "" if is_usual else find_column(file, names, "data.feature_columns", name, ())
            columns += [found] if found else usual
        counts = {name: Counter[str]() for name in columns if _holds_categories(head[name])}
        for table in every_row() if counts else ():
            for name, count in counts.items():
                found_there = usual_column(table.schema.names, [name])
                count.update(cells.as_texts(table[found_there]).to_pylist() if found_there else ())
        sources = [
            (name, category)
            for name in dict.fromkeys(columns)
            for category in (_commonest(counts[name]) if name in counts else [None])
        ]
        is_listed = THE_USUAL not in (settings.feature_columns or [THE_USUAL])
        unread = [] if is_listed else _without_a_job(head, [*taken, *columns])
        return Features._of(file, head, sources, unread)

    @staticmethod
    def trained(
        file: object, head: pa.Table, trained: Sequence[str], by_a_model: bool = True
    ) -> "Features | None":
        """A model's, or another table's, in their order. None if this one has other names."""
        names = head.schema.names
        known = {plain(name): name for name in names} | dict(zip(names, names, strict=True))
        sources: list[tuple[str, str | None]] = []
        missing = []
        for name in trained:
            column, _, category = name.partition("=")
            if whole := known.get(name) or known.get(plain(name)):
                sources.append((whole, None))
            elif category and plain(column) in known:
                sources.append((known[plain(column)], category))
            else:
                missing.append(column)
        if sources and missing:
            whose = "the encoder was trained on" if by_a_model else "another table has"
            raise InputError(f'{file} has no column "{missing[0]}", which {whose}.')
        return Features._of(file, head, sources) if sources else None

    @staticmethod
    def for_model(
        file: object, head: pa.Table, settings: Data, trained: Sequence[str]
    ) -> "Features | None":
        """`trained`, unless `data.feature_columns` puts other columns in their place."""
        own = {plain(part) for name in trained for part in (name, name.partition("=")[0])}
        named = set(map(plain, settings.feature_columns or ())) - {THE_USUAL}
        return Features.trained(file, head, trained) if named <= own else None

    def check_stand_in(self, file: object, trained: Sequence[str]) -> None:
        """Columns may stand in for a model's by their order, unless both have real names."""
        if all(len(n) > 1 and not all(map(str.isdecimal, n)) for n in (self.names, trained)):
            raise InputError(
                f"{file} has the columns {_some(self.names)}, and the encoder was trained on "
                f"{_some(trained)}. If they are the same things, rename them."
            )

    @staticmethod
    def _of(
        file: object,
        head: pa.Table,
        sources: list[tuple[str, str | None]],
        unread: Sequence[str] = (),
    ) -> "Features":
        texts = {n: head[n] for n, category in sources if not category and cells.is_text(head[n])}
        chunks = [chunk for column in texts.values() for chunk in column.cast(pa.string()).chunks]
        together = pa.chunked_array(chunks, pa.string())
        shared = cells.decimal_mark(together)
        marks = dict.fromkeys(texts, shared)
        for name, column in texts.items() if cells.unclear_number(together) else ():
            marks[name] = cells.decimal_mark(column) or shared
            if not marks[name] and (cell := cells.unclear_number(column)):
                raise InputError(
                    f'{file} has "{cell}" in "{name}", where the comma may mark decimals or '
                    "thousands. Save it with decimal points, and no marks of thousands."
                )
        return Features(sources, marks, list(unread))

    @property
    def names(self) -> list[str]:
        return [f"{name}={category}" if category else name for name, category in self.sources]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.sources))

    def matrix(self, table: pa.Table, file: object = None) -> NDArray[np.float32]:
        """A cell that is no number is NaN or, given the table's `file`, an error."""
        blocks = [np.empty((len(table), 0), np.float32)]
        texts = {name: cells.as_texts(table[name]) for name in {n for n, c in self.sources if c}}
        for name, category in self.sources:
            column, mark = table[name], self.marks.get(name, "")
            if category:
                numbers = pc.equal(texts[name], category).fill_null(False).to_numpy()[:, None]
            elif cells.is_text(column):
                numbers, is_other = cells.parsed_numbers(column, mark)
                if is_other.any():
                    words = pc.utf8_lower(cells.as_texts(column))
                    truth = pc.index_in(words, pa.array(_TRUTHS)).to_numpy()
                    numbers = np.where(is_other, truth, numbers)
                    is_other = is_other & np.isnan(numbers)
                numbers = None if file and is_other.any() else numbers[:, None]
            else:
                numbers = cells.as_numbers(column)
            if numbers is None and file:
                raise InputError(
                    f'{file}: not every cell of "{name}" is a number, or a list of as many as the '
                    "rest."
                )
            blocks.append(np.full((len(table), 1), np.nan) if numbers is None else numbers)
        return np.hstack(blocks, dtype=np.float32)


def numeric_columns(head: pa.Table, taken: Sequence[str]) -> list[str]:
    """Those that hold numbers and have no other job."""
    free = [name for name in _without_a_job(head, taken) if not _holds_ids(head, name)]
    return [n for n in free if head[n].null_count < len(head) and _mostly_numbers(head[n])]


def features_note(names: Sequence[str], unread: Sequence[str] = ()) -> tuple[str, ...]:
    """A label under an unusual name would pass for a feature, so users are told which they are."""
    notes = [f"Its features are the columns {_some(names)}."] * (len(names) > 1)
    if unread:
        notes.append(
            f"It does not read {_some(unread)}. Name labels with data.label_column, ids with "
            f"data.id_column, and further features with data.feature_columns=[{THE_USUAL},NAME]."
        )
    return tuple(notes)


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:8], "…", *names[-4:]] if len(names) > 13 else names)


def _without_a_job(head: pa.Table, taken: Sequence[str]) -> list[str]:
    busy = {*taken, *(name for name in head.schema.names if name in _INDEX_NAMES)}
    indexes = (head.schema.pandas_metadata or {}).get("index_columns", ())
    busy |= {each["name"] if isinstance(each, dict) else each for each in indexes}
    busy.add(usual_column(head.schema.names, _INDEX_NAMES) or "")
    return [name for name in head.schema.names if name not in busy]


def _holds_ids(head: pa.Table, name: str) -> bool:
    """By its name, if its cells are distinct whole numbers."""
    if not (is_named_as_ids(name) or re.search(r"(?i)[\s_-]n[or]\.?$", name)):
        return False
    texts = cells.as_texts(head[name]).drop_null().to_pylist()
    return len(set(texts)) == len(texts) > 2 and all(map(str.isdecimal, texts))


def _mostly_numbers(column: pa.ChunkedArray) -> bool:
    """One bad cell must be reported, and must not turn a feature into a column of text."""
    if cells.is_list(column):
        return _mostly_numbers(pc.list_flatten(column))
    if not cells.is_text(column):
        return not pa.types.is_nested(column.type) and cells.as_numbers(column) is not None
    readings = (cells.parsed_numbers(column, mark) for mark in ".,")
    return any(
        np.isfinite(numbers).sum() >= max(1, int(others.sum())) for numbers, others in readings
    )


def _holds_categories(column: pa.ChunkedArray) -> bool:
    is_filled = column.null_count < len(column)
    return is_filled and not pa.types.is_nested(column.type) and not _mostly_numbers(column)


def _commonest(counts: Counter[str]) -> Sequence[str | None]:
    ranked = sorted(filter(None, counts), key=lambda category: (-counts[category], category))
    return sorted(ranked[:MOST_CATEGORIES])
