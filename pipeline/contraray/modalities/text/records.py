"""A text in its stored form, and the vocabulary that a model keeps."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.errors import BadRecord
from contraray.modalities.text.tokenisers import Tokeniser
from contraray.reading import limits

SCHEMA = pa.schema(
    {
        "text": pa.string(),  # Only its start, to show in reports.
        "pieces": pa.large_binary(),
        "sizes": pa.large_binary(),
    }
)
SHOWN = 200
_CANDIDATES = 4
"""A shard reports this many times the vocabulary's size of its commonest pieces."""
_RECORDS_AT_ONCE = 1 << 16


def pack(text: Any, tokeniser: Tokeniser) -> tuple[str, bytes, bytes]:
    if not isinstance(text, str | None):
        raise BadRecord(f"it is a {type(text).__name__}, not a string")
    if len(text or "") > limits.LONGEST_TEXT:
        raise BadRecord(f"it has over {limits.LONGEST_TEXT:,} characters")
    pieces, sizes = tokeniser(text or "")
    if not sizes:
        raise BadRecord("it is empty")
    return (text or "")[:SHOWN].encode(errors="replace").decode(), pieces, sizes


def flat(table: pa.Table, name: str, dtype: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """A column's numbers end to end, and how many each record has."""
    column = table[name].combine_chunks()
    _, offsets, content = column.buffers()
    ends = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
    numbers = np.frombuffer(content[int(ends[0]) : int(ends[-1])], dtype)
    return numbers, np.diff(ends) // numbers.itemsize


def encoded(numbers: NDArray[Any]) -> str:
    return base64.b64encode(numbers.astype("<u4").tobytes()).decode()


def decoded(text: str) -> NDArray[np.int64]:
    return np.frombuffer(base64.b64decode(text), "<u4").astype(np.int64)


def summarise(table: pa.Table, vocabulary: int) -> dict[str, Any]:
    """The commonest pieces, and the number of texts that hold each."""
    found = []
    for start in range(0, len(table), _RECORDS_AT_ONCE):
        pieces, counts = flat(table.slice(start, _RECORDS_AT_ONCE), "pieces", np.uint32)
        both = np.sort(np.repeat(np.arange(len(counts)), counts) << 32 | pieces)
        once_each = both[np.diff(both, prepend=-1) != 0] & 0xFFFFFFFF
        found.append(np.unique(once_each, return_counts=True))
    pieces, counts = _commonest(found, _CANDIDATES * vocabulary)
    return {"texts": len(table), "pieces": encoded(pieces), "counts": encoded(counts)}


def fit_vocabulary(summaries: Sequence[dict[str, Any]], size: int) -> dict[str, Any]:
    """A piece in one text alone can't be learned, unless there is nothing else."""
    found = [(decoded(each["pieces"]), decoded(each["counts"])) for each in summaries]
    pieces, counts = _commonest(found, size)
    kept = counts >= min(2, counts.max())
    texts = sum(each["texts"] for each in summaries)
    return {"texts": texts, "pieces": encoded(pieces[kept]), "counts": encoded(counts[kept])}


def _commonest(found: Sequence[Any], most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    pieces, places = np.unique(np.concatenate([each[0] for each in found]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([each[1] for each in found])).astype(np.int64)
    order = np.argsort(-counts, kind="stable")[:most]
    return pieces[order], counts[order]
