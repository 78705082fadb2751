"""A table's cells as labels, ids and numbers."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

LABEL_SEPARATOR = "|"
_MISSING = ("NA", "N/A", "#N/A", "n/a", "null", "NULL", "None", "?", "-")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_FLOAT = pa.float32()
_MARKS = {".": ",", ",": "."}
"""Each decimal mark, and the mark of thousands that goes with it."""


def as_text(cell: Any) -> str | None:
    """A cell as a label or id. `3.0` is `3`, since one missing value makes a column float."""
    if cell is None or cell != cell:
        return None
    if isinstance(cell, list):
        return LABEL_SEPARATOR.join(filter(None, map(as_text, cell))) or None
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip() or None


def as_label(cell: Any) -> str | None:
    """A file holds `3.0` for the same reason, where another holds the same class as `3`."""
    text = as_text(cell)
    is_whole = text and text.endswith(".0") and text[:-2].removeprefix("-").isdecimal()
    return text[:-2] if text and is_whole else text


def as_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """`as_text` for a whole column of ids."""
    if not (is_text(column) or pa.types.is_integer(column.type)):
        return pa.chunked_array([list(map(as_text, column.to_pylist()))], pa.string())
    texts = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(texts, ""), None, texts)


def joined_texts(columns: Sequence[Sequence[Any]]) -> list[str]:
    """Each row's cells as one text."""

    def text(cell: Any) -> str | None:
        return " ".join(map(str, cell)) if isinstance(cell, list) else as_text(cell)

    return [" ".join(filter(None, map(text, row))) for row in zip(*columns, strict=True)]


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: pa.ChunkedArray) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_numbers(column: pa.ChunkedArray, mark: str = "") -> NDArray[np.float32] | None:
    """`[rows, width]` for numbers or equally long lists of them, with NaN for an empty cell.
    None for any other column. `mark` is the decimal mark, if it is known."""
    if is_list(column):
        widths = pc.list_value_length(column).drop_null().unique().to_pylist()
        flat = as_numbers(pc.list_flatten(column), mark)
        if flat is None or len(widths) != 1:
            return None
        numbers = np.full((len(column), widths[0] * flat.shape[1]), np.nan, np.float32)
        numbers[column.is_valid().to_numpy()] = flat.reshape(len(column) - column.null_count, -1)
        return numbers
    if is_text(column):
        parsed, is_other = parsed_numbers(column, mark or decimal_mark(column))
        return None if is_other.any() else parsed[:, None]
    try:
        return column.cast(pa.float32(), safe=False).to_numpy()[:, None]
    except pa.ArrowException:
        return None


def parsed_numbers(
    column: pa.ChunkedArray, mark: str, kind: pa.DataType = _FLOAT
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Strings as numbers or NaN, and which of them are neither numbers nor missing. With no
    `mark`, `1,200` is one of those."""
    if mark != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(kind).to_numpy(), np.zeros(len(column), bool)
    texts = _bare(column)
    is_given = pc.and_(texts.is_valid(), pc.invert(pc.is_in(texts, pa.array(_MISSING))))
    if not mark:
        texts = pc.if_else(pc.match_substring_regex(texts, _unclear(",")), None, texts)
    is_grouped = pc.match_substring_regex(texts, _grouped(mark or "."))
    texts = pc.if_else(is_grouped, pc.replace_substring(texts, _MARKS[mark or "."], ""), texts)
    texts = pc.replace_substring(texts, ",", ".")
    is_number = pc.match_substring_regex(texts, _NUMBER).fill_null(False)
    numbers = pc.if_else(is_number, pc.utf8_ltrim(texts, "+"), None).cast(kind).to_numpy()
    if (are_shares := pc.match_substring(column, "%").fill_null(False).to_numpy()).any():
        numbers = np.where(are_shares, numbers / 100, numbers)
    return numbers, pc.and_not(is_given, is_number).to_numpy()


def _bare(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In plain digits, with no currency, percent sign or spaces, and any minus in front."""
    texts = as_texts(column)
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    if pc.any(pc.match_substring_regex(texts, r"[\p{Sc}%)]|\d-$")).as_py():
        texts = pc.replace_substring_regex(texts, r"^\((.*\d.*)\)$|^(.*\d)-$", r"-\1\2")
        texts = pc.replace_substring_regex(texts, r"^([-+]?)\p{Sc} ?([-.\d].*)", r"\1\2")
        texts = pc.replace_substring_regex(texts, r"(\d) ?[\p{Sc}%]$", r"\1")
    if pc.any(pc.match_substring(texts, " ")).as_py():
        is_spaced = pc.match_substring_regex(texts, r"^[-+]?\d{1,3}( \d{3})+([.,]\d*)?$")
        texts = pc.if_else(is_spaced, pc.replace_substring(texts, " ", ""), texts)
    return texts


def decimal_mark(column: pa.ChunkedArray) -> str:
    """The point or the comma, if some of these strings can only be read with it."""
    if pc.any(pc.match_substring_regex(column, r"^\s*-?[$£¥￥]\d+,\d{3}\b")).as_py():
        return "."
    texts = _bare(column)
    for mark, group in _MARKS.items():
        pattern = rf"^[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?$|{_grouped(mark)}"
        fitting = texts.filter(pc.match_substring_regex(texts, pattern))
        is_unclear = pc.match_substring_regex(fitting, f"{_unclear(mark)}|{_unclear(group)}")
        if not pc.all(is_unclear, min_count=0).as_py():
            return mark
    return ""


def unclear_number(column: pa.ChunkedArray) -> str | None:
    """A string whose comma may mark decimals or thousands."""
    texts = _bare(column)
    found = texts.filter(pc.match_substring_regex(texts, _unclear(",")))
    return found[0].as_py() if len(found) else None


def _grouped(mark: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}([{_MARKS[mark]}]\d{{3}})+([{mark}]\d*)?$"


def _unclear(mark: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def filled_rows(table: pa.Table) -> NDArray[np.bool_]:
    """Which rows have anything in them. The others are no records."""
    is_filled = np.zeros(len(table), bool)
    for column in table.columns:
        if is_filled.all():
            break
        is_filled |= (as_texts(column) if is_text(column) else column).is_valid().to_numpy()
    return is_filled


def without_empty_rows(table: pa.Table) -> pa.Table:
    return table if (is_filled := filled_rows(table)).all() else table.filter(is_filled)


def flat_lists(table: pa.Table, name: str) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """A column of lists end to end, and each list's length."""
    column = table[name].combine_chunks()
    return column.flatten().to_numpy(), np.diff(column.offsets.to_numpy())
