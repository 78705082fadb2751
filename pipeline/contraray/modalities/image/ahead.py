"""Reading and decoding files in several threads. Pillow lets go of the GIL while it decodes."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from contraray.errors import InputError
from contraray.machine import cores
from contraray.modalities.image import records
from contraray.storage import Location

_AT_ONCE = 128
_MOST_THREADS = 8
"""Each may hold a whole decoded image."""
_BYTES_WORTH_A_THREAD = 16 << 10


def packed_ahead(values: Iterable[Any], short_side: int) -> Iterator[Any]:
    """The same images in order, packed already where that pays. One that fails is left as it is,
    to fail again where it can be named."""
    values = iter(values)
    while run := list(itertools.islice(values, _AT_ONCE)):
        if len(run) > 1 and _is_slow(run[0]):
            # Threads leave `catch_warnings` in any order, so the filters are restored around them.
            with (
                warnings.catch_warnings(action="ignore"),
                ThreadPoolExecutor(min(_MOST_THREADS, cores())) as pool,
            ):
                run = list(pool.map(partial(_tried, short_side), run))
        yield from run


def _is_slow(value: Any) -> bool:
    """A small image is mostly Python's work, for which threads would only compete."""
    if isinstance(value, bytes):
        return len(value) >= _BYTES_WORTH_A_THREAD
    if not isinstance(value, str | os.PathLike | Location):
        return False
    try:
        return "://" in str(value) or Path(str(value)).stat().st_size >= _BYTES_WORTH_A_THREAD
    except (OSError, ValueError):
        return False


def _tried(short_side: int, value: Any) -> Any:
    with contextlib.suppress(InputError):
        return records.Packed(records.pack(value, short_side))
    return value
