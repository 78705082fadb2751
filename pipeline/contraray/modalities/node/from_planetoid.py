"""Planetoid's raw files. They are pickles, so they are let build only lists and stand-ins."""

import collections
import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contraray.errors import InputError
from contraray.reading import limits
from contraray.reading.downloads import downloaded, save_url
from contraray.storage import Location

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
NAMED_SETS = ("cora", "citeseer", "pubmed")
KINDS = ("y", "tx", "ty", "allx", "ally", "graph", "test.index")
_VALIDATION_NODES = 500


def download(name: str) -> Path:
    files = [f"ind.{name}.{kind}" for kind in KINDS]
    return downloaded(name, lambda folder: [save_url(f"{URL}/{f}", folder / f) for f in files])


class _Saved:
    """What a pickle says of an object. NumPy's own classes would believe it, pointers included."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Saved):
    def values(self, file: Location) -> NDArray[Any]:
        _, shape, kind, is_fortran, content = self.state
        dtype = np.dtype(kind.state[1] + kind.arguments[0])
        content = content.encode("latin1") if isinstance(content, str) else content
        return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C")


class _Matrix(_Saved):
    def values(self, file: Location) -> NDArray[Any]:
        from scipy.sparse import csr_array

        arrays = tuple(self.state[name].values(file) for name in ("data", "indices", "indptr"))
        matrix = csr_array(arrays, self.state["_shape"], copy=True)
        matrix.check_format(full_check=True)
        limits.check_expansion(file, file.info().size, 8 * matrix.shape[0] * matrix.shape[1])
        return matrix.toarray()


_ALLOWED = {
    "csr_matrix": _Matrix,
    "ndarray": _Array,
    "_reconstruct": _Array,
    "dtype": _Saved,
    "defaultdict": collections.defaultdict,
    "list": list,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        return _ALLOWED[name]


def _load(file: Location) -> Any:
    try:
        if file.name.lower().endswith(".index"):
            return np.array(file.read().split(), np.int64)
        found = _Unpickler(io.BytesIO(file.read()), encoding="latin1").load()
        return found.values(file) if isinstance(found, _Array | _Matrix) else found
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"{file} can't be read as a Planetoid file: {error}") from error


def read_planetoid(files: Mapping[str, Location]) -> dict[str, Any]:
    """The graph in PyG's terms, with the public split. A node in no matrix has zero features."""
    read = {kind: _load(files[kind]) for kind in KINDS}
    try:
        tested, known = read["test.index"], len(read["allx"])
        count = max(known, int(tested.max(initial=-1)) + 1, len(read["graph"]))
        width = read["allx"].shape[1] + read["ally"].shape[1]
        size = sum(file.info().size for file in files.values())
        limits.check_expansion(files["graph"].parent, size, 8 * count * (1 + width))
        x = np.zeros((count, read["allx"].shape[1]), np.float32)
        y = np.zeros((count, read["ally"].shape[1]))
        x[:known], x[tested] = read["allx"], read["tx"]
        y[:known], y[tested] = read["ally"], read["ty"]
        edges = [(node, other) for node, others in read["graph"].items() for other in others]
        edge_index = np.array(edges, np.int64).reshape(-1, 2).T
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"The files beside {files['graph']} don't fit together: {error}"
        ) from error
    places, trained = np.arange(count), len(read["y"])
    return {
        "x": x,
        "y": np.where(y.any(1), y.argmax(1), -1),
        "edge_index": edge_index,
        "train_mask": places < trained,
        "val_mask": (places >= trained) & (places < min(known, trained + _VALIDATION_NODES)),
        "test_mask": np.isin(places, tested),
    }
