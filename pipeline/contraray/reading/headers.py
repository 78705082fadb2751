"""Which of a table's first rows is its header, where DuckDB can't tell."""

import itertools
import re
from collections.abc import Sequence

from contraray.config.settings import Data
from contraray.reading.columns import is_known_name

_LIKE_A_NAME = re.compile(r"(?![-+\d.,]+$)[^.!?。，！？\s]*( [^.!?\s]+){0,3}")


def header_row(rows: Sequence[list[str]], sniffed: bool, settings: Data) -> int | None:
    """DuckDB decides, except where it has no evidence: it takes a title that a spreadsheet padded
    to the table's width for the header, and also the first row of any table that is all text."""
    if settings.header is False or not rows:
        return None
    for number, row in enumerate(rows):
        if any(is_known_name(cell, settings) for cell in row):
            return number
        if sum(map(bool, row)) > (len(row) > 1):
            break
    if _is_counting(rows):
        return 0
    below = rows[number + 1] if rows[number + 1 :] else []
    if not all(row) and sum(is_known_name(cell, settings) for cell in below) > 1:
        return number + 1  # That row only groups the columns.
    is_below_titles = 0 < number < len(rows) - 1 and all(rows[number][1:])
    is_data = any(
        len(cell.encode()) > 30 or not _LIKE_A_NAME.fullmatch(cell) or cell in rest
        for cell, *rest in zip(*rows[number * is_below_titles :], strict=True)
        if cell
    )
    return number * is_below_titles if settings.header or (sniffed and not is_data) else None


def _is_counting(rows: Sequence[list[str]]) -> bool:
    """pandas heads an array's columns 0, 1, 2. A few whole numbers may be a record."""
    numbers = list(itertools.takewhile(str.isdecimal, rows[0][not rows[0][0] :]))
    are_whole = all(
        cell.lstrip("-").isdecimal() for row in rows[1:] for cell in row[: len(numbers)]
    )
    fewest = 8 if are_whole and rows[0][0] else 3
    return len(numbers) >= fewest and numbers == list(map(str, range(len(numbers))))
