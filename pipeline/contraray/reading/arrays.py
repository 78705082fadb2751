"""Records in .npy, .npz and IDX (MNIST) files, with labels from the array that goes with each."""

import contextlib
import gzip
import itertools
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contraray.config.settings import Data
from contraray.errors import BadRecord, InputError
from contraray.reading import limits
from contraray.reading.cells import as_text
from contraray.reading.columns import LABEL_NAMES
from contraray.reading.files import opened, split_in, words
from contraray.reading.sources import Item, Part
from contraray.storage import Location

_IDX_NAME = re.compile(r"(idx\d[-.]ubyte|\.idx)(\.gz)?$")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_RECORD_WORDS = {"x", "image", "images", "img", "imgs", "data", "idx3", "idx4"}
_RECORD_WORDS |= {"features", "embeddings", "vectors"}
_LABEL_WORDS = {*LABEL_NAMES, "targets", "classes", "idx1"}
_BYTES_PER_PART = 64 << 20
_BYTES_AT_ONCE = 1 << 20
_DAMAGE = (
    *(ValueError, KeyError, EOFError, MemoryError, RuntimeError, tokenize.TokenError),
    *(FileNotFoundError, PermissionError),
    *(zlib.error, gzip.BadGzipFile, zipfile.BadZipFile),
)

Rows = Callable[[NDArray[Any]], Iterable[Any]]
"""From some rows of an array to those rows as their reader packs them. It can be pickled."""


def is_labels(name: str) -> bool:
    return bool(_LABEL_WORDS & {*words(name)})


def is_array_file(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz")) or bool(_IDX_NAME.search(name.lower()))


@dataclass(frozen=True)
class _Array:
    file: Location
    key: str | None = None

    def __str__(self) -> str:
        return f"{self.file}[{self.key}]" if self.key else str(self.file)

    @property
    def name(self) -> str:
        return self.key or self.file.name.removesuffix(".gz").removesuffix(".npy")

    @property
    def is_mapped(self) -> bool:
        return self.file.is_local and self.file.name.lower().endswith(".npy")

    @property
    def family(self) -> tuple[str, ...]:
        """What `x_train` and `y_train`, or `train-images` and `train-labels`, have in common."""
        rest = [word for word in words(self.name) if word not in _RECORD_WORDS | _LABEL_WORDS]
        return self.file.path if self.key else self.file.parent.path, *rest

    def load(self) -> NDArray[Any]:
        try:
            if self.is_mapped:
                return np.asarray(np.load(self.file.path, mmap_mode="r"))
            if _IDX_NAME.search(self.file.name.lower()):
                return _read_idx(self.file)
            with opened(self.file) as stream:
                return np.load(stream)[self.key] if self.key else np.load(stream)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{self} can't be read as an array of numbers: {error}") from error


def array_parts(
    files: Sequence[Location], settings: Data, what: str, examine: Callable[[NDArray[Any]], Rows]
) -> list[list[Part]]:
    """The parts of each file. A file of labels has none. `examine` may raise `BadRecord`."""
    labels: dict[_Array, NDArray[Any]] = {}
    records: dict[_Array, tuple[int, int, Rows]] = {}
    arrays = [array for file in files for array in _arrays_in(file)]
    for array in arrays:
        values = array.load()
        if values.ndim and (values.size == len(values) or is_labels(array.name)):
            labels[array] = values
        elif values.ndim > 1 and values.size and settings.image_column in (None, array.name):
            try:
                records[array] = len(values), values[0].nbytes, examine(values)
            except BadRecord as error:
                raise InputError(f"{array}: {error}.") from error
    if not records:
        names = ", ".join(array.name for array in arrays)
        raise InputError(f"{files[0]} has no array of {what}. It has: {names}.")
    families = [array.family for array in records]
    parts: dict[str, list[Part]] = {file.path: [] for file in files}
    for array, (count, item_bytes, rows_of) in records.items():
        if families.count(array.family) > 1:
            raise InputError(f"{array} is not the only array of {what}. Set data.image_column.")
        found = _labels_of(array, count, labels, settings.label_column)
        size = max(1, _BYTES_PER_PART // item_bytes) if array.is_mapped else count
        for start in range(0, count, size):
            rows = range(count)[start : start + size]
            read = partial(_items, array, rows, rows_of, found[start : rows.stop])
            prefix = f"{array.key}:" if array.key else ""
            parts[array.file.path].append(Part(read, len(rows), prefix, split_in(array.key or "")))
    return list(parts.values())


def beginnings(file: Location) -> list[tuple[tuple[int, ...], NDArray[Any]]]:
    """The shape and first numbers of each array of records in an .npy or .npz file. Damage is left
    for `array_parts` to report."""
    with opened(file) as raw, contextlib.suppress(*_DAMAGE, TypeError):
        if not file.name.lower().endswith(".npz"):
            return [_beginning(raw)]
        with zipfile.ZipFile(raw) as archive:
            return [_beginning(archive.open(n)) for n in archive.namelist() if not is_labels(n)]
    return []


def _beginning(stream: Any) -> tuple[tuple[int, ...], NDArray[Any]]:
    is_short = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, np.frombuffer(stream.read(4096 * min(dtype.itemsize, 16)), dtype)


def _arrays_in(file: Location) -> list[_Array]:
    if not file.name.lower().endswith(".npz"):
        return [_Array(file)]
    try:
        with opened(file) as stream, zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, UnicodeError, NotImplementedError) as error:
        raise InputError(f"{file} is not an .npz archive: {error}") from error
    limits.check_zip(file, archive)
    return [_Array(file, name.removesuffix(".npy")) for name in names if name.endswith(".npy")]


def _labels_of(
    records: _Array, count: int, labels: dict[_Array, NDArray[Any]], chosen: str | None
) -> list[str | None]:
    if chosen:
        matches = [array for array in labels if array.name == chosen]
        if not matches:
            names = ", ".join(array.name for array in labels) or "none"
            raise InputError(f'{records} has no labels called "{chosen}". It has: {names}.')
    elif records.key == "arr_0":  # np.savez(file, images, labels)
        matches = [array for array in labels if array == _Array(records.file, "arr_1")]
    else:
        matches = [array for array in labels if array.family == records.family]
    if not matches:
        return [None] * count
    values = labels[matches[0]]
    if len(values) != count:
        raise InputError(f"{matches[0]} has {len(values)} labels for the {count} in {records}.")
    rows = values.reshape(count, -1)
    if rows.shape[1] > 1:
        if not ((rows == 1).sum(1) == 1).all() or np.count_nonzero(rows) != count:
            raise InputError(f"{matches[0]} is neither one label a row nor one-hot.")
        rows = rows.argmax(1)
    return [as_text(label) for label in rows.ravel().tolist()]


def _items(array: _Array, rows: range, rows_of: Rows, labels: list[str | None]) -> Iterator[Item]:
    values = array.load()[rows.start : rows.stop]
    size = 1 + _BYTES_AT_ONCE // values[0].nbytes
    runs = (rows_of(values[start : start + size]) for start in range(0, len(values), size))
    return map(Item, map(str, rows), itertools.chain.from_iterable(runs), labels)


def _read_idx(file: Location) -> NDArray[Any]:
    with opened(file) as raw:
        stream = gzip.GzipFile(fileobj=raw) if file.name.lower().endswith(".gz") else raw
        start = stream.read(4)
        if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in _IDX_TYPES:
            raise ValueError("it has no IDX header")
        shape = np.frombuffer(stream.read(4 * start[3]), ">u4").tolist()
        dtype = np.dtype(_IDX_TYPES[start[2]])
        limits.check_expansion(file, file.info().size, size := math.prod(shape) * dtype.itemsize)
        return np.frombuffer(stream.read(size + 1), dtype).reshape(shape)
