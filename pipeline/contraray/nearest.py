"""Exact nearest neighbours by cosine, a block at a time, so that memory stays bounded."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from contraray.contrast.products import dot_products
from contraray.errors import InputError

_SCORES_AT_ONCE = 1 << 21
_QUERIES_AT_ONCE = 256
_ROWS_CONVERTED = 1 << 18
_GROUP = 64


class Index:
    """Over `[n, width]` vectors of any length. They are not copied, so they may be a memory map."""

    def __init__(self, vectors: ArrayLike) -> None:
        self.vectors = _matrix(vectors, "vectors")
        blocks = self._blocks(_ROWS_CONVERTED)
        lengths = torch.cat([torch.empty(0), *(block.norm(dim=1) for _, block in blocks)])
        if not (finite := lengths.isfinite()).all():
            raise InputError(f"Row {int(finite.int().argmin())} of the vectors is not finite.")
        self._scales = 1 / lengths.clamp(min=1e-12)

    def search(self, queries: ArrayLike, k: int = 10) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each query, its `k` highest cosines, best first, and their rows."""
        unit = F.normalize(_tensor(_matrix(np.atleast_2d(queries), "queries")))
        if unit.shape[1] != self.vectors.shape[1]:
            raise InputError(
                f"The queries are {unit.shape[1]} wide, and the vectors {self.vectors.shape[1]}."
            )
        if k < 1 or not unit.isfinite().all():
            raise InputError("k must be at least 1, and the queries finite.")
        found = [best_of(self._candidates(each, k), k) for each in unit.split(_QUERIES_AT_ONCE)]
        cosines, rows = (torch.cat(each).numpy() for each in zip(*found, strict=True))
        return cosines, rows

    def _candidates(self, unit: Tensor, k: int) -> Iterator[tuple[Tensor, Tensor]]:
        yield unit[:, :0], unit[:, :0].long()
        size = min(_ROWS_CONVERTED, _SCORES_AT_ONCE // max(1, len(unit))) // _GROUP * _GROUP
        for start, block in self._blocks(size):
            scores = dot_products(unit, block).mul_(self._scales[start : start + size])
            cosines, places = _highest(scores, k)
            yield cosines, places + start

    def _blocks(self, size: int) -> Iterator[tuple[int, Tensor]]:
        for start in range(0, len(self.vectors), size):
            yield start, _tensor(self.vectors[start : start + size])


def best_of(candidates: Iterable[tuple[Tensor, Tensor]], k: int) -> tuple[Tensor, Tensor]:
    """The `k` highest of `[queries, any]` scores, with their rows."""

    def merged() -> tuple[Tensor, Tensor]:
        scores, rows = (torch.cat(each, dim=1) for each in zip(*held, strict=True))
        scores, places = scores.topk(min(k, scores.shape[1]))
        return scores, rows.gather(1, places)

    held: list[tuple[Tensor, Tensor]] = []
    for pair in candidates:
        held.append(pair)
        if len(held) > 16:
            held = [merged()]
    return merged()


def _highest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` highest lie in the `k` groups with the highest maxima, and a maximum is several
    times cheaper than `topk`."""
    count, stride = scores.shape[1], scores.shape[1] // _GROUP
    if count % _GROUP or stride <= 4 * k:
        return scores.topk(min(k, count), sorted=False)
    groups = scores.view(len(scores), _GROUP, stride).amax(1).topk(k, sorted=False).indices
    places = (groups[:, None] + stride * torch.arange(_GROUP)[:, None]).flatten(1)
    highest, chosen = scores.gather(1, places).topk(k, sorted=False)
    return highest, places.gather(1, chosen)


def _matrix(values: ArrayLike, what: str) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if (matrix := np.asarray(values)).ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"The {what} must be [n, width] numbers, not {matrix.dtype}{matrix.shape}."
        )
    return matrix


def _tensor(rows: NDArray[Any]) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # Of read-only arrays, which are only read.
        rows = np.ascontiguousarray(rows, np.float32)
        return torch.from_numpy(rows.copy() if min(rows.strides) < 0 else rows)
