"""One graph on disk, as arrays that are mapped and never read whole.

    offsets, neighbours, weights   compressed rows, with each edge in both directions and no loops
    edge_rows, edge_values         each entry's row of the edges' features, if there are any
    values                         each node's features, as they were given
    keys                           a hash of each node's id
    held_out, for_tuning           edges kept from training, which are in no row

In a graph of users and items, the users come first.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow.parquet as pq
from filelock import FileLock
from numpy.typing import DTypeLike, NDArray
from pyarrow import fs

from contraray.environment import home
from contraray.errors import needing_room
from contraray.leases import hold
from contraray.randomness import seed_for
from contraray.storage import Location

FOLDER, INDEX, NODES = "graph", "graph.json", "nodes.parquet"
_NUMBERS_AT_ONCE = 1 << 22


class Writer:
    """Arrays that grow at their ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shapes: dict[str, tuple[str, list[int]]] = {}

    def append(self, name: str, rows: NDArray[Any]) -> None:
        _, shape = self.shapes.setdefault(name, (rows.dtype.str, [0, *rows.shape[1:]]))
        shape[0] += len(rows)
        with (self.folder / name).open("ab") as file:
            file.write(rows.tobytes())

    def read(self, name: str) -> NDArray[Any]:
        return _mapped(self.folder / name, *self.shapes[name])

    def finish(self, facts: dict[str, Any]) -> None:
        (self.folder / INDEX).write_text(json.dumps({"shapes": self.shapes, "facts": facts}))


def _mapped(file: Path, dtype: DTypeLike, shape: list[int]) -> NDArray[Any]:
    if not np.prod(shape):
        return np.zeros(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "c", shape=tuple(shape)))


def reserve(file: IO[bytes]) -> None:
    """Take a mapped file's room now: on a full disk, a write to the map would kill the process."""
    if hasattr(os, "posix_fallocate"):
        with needing_room("for a graph's arrays"):
            os.posix_fallocate(file.fileno(), 0, os.fstat(file.fileno()).st_size)


def facts_of(folder: Location) -> dict[str, Any]:
    return (folder / FOLDER / INDEX).read_json()["facts"]


class Store:
    def __init__(self, folder: Location) -> None:
        self.folder = _on_this_machine(folder / FOLDER, self)
        index = json.loads((self.folder / INDEX).read_text())
        arrays = {name: _mapped(self.folder / name, *f) for name, f in index["shapes"].items()}
        self.facts: dict[str, Any] = index["facts"]
        self.offsets, self.neighbours = arrays["offsets"], arrays["neighbours"]
        self.weights, self.values, self.keys = arrays["weights"], arrays["values"], arrays["keys"]
        self.edge_rows, self.edge_values = arrays["edge_rows"], arrays["edge_values"]
        self.held_out, self.for_tuning = arrays["held_out"], arrays["for_tuning"]
        self.users: int = self.facts["users"]
        """0 unless it is a graph of users and items."""

    def __len__(self) -> int:
        return len(self.keys)

    def id_of(self, node: int) -> str:
        return pq.read_table(self.folder / NODES, columns=["id"])["id"][int(node)].as_py()

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """Of each node's neighbours."""
        return np.diff(self.offsets)

    def runs(self, width: int = 1, entries: int = _NUMBERS_AT_ONCE) -> Iterator[slice]:
        """Runs of nodes that are small in both their neighbours and their rows of `width`."""
        start = 0
        while start < len(self):
            by_entries = self.offsets.searchsorted(self.offsets[start] + entries, side="right") - 1
            stop = max(start + 1, min(int(by_entries), start + _NUMBERS_AT_ONCE // max(1, width)))
            yield slice(start, stop)
            start = stop

    def derived(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, fill: "Fill") -> Any:
        """An array that follows from the graph. Each machine fills it once, and keeps it."""
        file = self.folder / f"{name}.npy"
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                draft = file.with_suffix(".tmp")
                array = np.lib.format.open_memmap(draft, "w+", dtype, shape)
                with draft.open("r+b") as opened:
                    reserve(opened)
                fill(array)
                array.flush()
                draft.replace(file)
        return np.asarray(np.load(file, mmap_mode="c"))


Fill = Callable[[NDArray[Any]], object]


def _on_this_machine(folder: Location, user: Store) -> Path:
    if folder.is_local:
        return Path(folder.path)
    built = (folder / INDEX).info().mtime_ns  # A graph may be built again in the same place.
    copy = home() / "cache" / f"graph-{seed_for(str(folder), built):x}"
    hold(Location.of(copy), f"a copy of {folder}", user)
    with FileLock(home() / "locks" / copy.name):
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            draft = tempfile.mkdtemp(dir=copy.parent)
            fs.copy_files(folder.path, draft, source_filesystem=folder.filesystem)
            Path(draft).rename(copy)
    return copy
