"""Features as a tensor or, for TF-IDF, as a sparse matrix whose rows have length 1."""

from collections.abc import Sequence
from typing import Any

import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from contraray.contrast.products import dot_products

Vectors = Any


def held(rows: Tensor) -> Vectors:
    if not rows.is_sparse:
        return rows.cpu()
    return scipy.sparse.csr_array((rows._values().numpy(), rows._indices().numpy()), rows.shape)


def stacked(pieces: Sequence[Vectors]) -> Vectors:
    if isinstance(pieces[0], Tensor):
        return torch.cat(list(pieces))
    return scipy.sparse.vstack(pieces, format="csr")


class Stack:
    """`stacked`, a piece at a time, so that dense rows are never held twice."""

    def __init__(self, count: int) -> None:
        self._count, self._filled = count, 0
        self._pieces: list[Vectors] = []

    def add(self, rows: Vectors) -> None:
        if not isinstance(rows, Tensor):
            self._pieces.append(rows)
            return
        self._pieces = self._pieces or [rows.new_empty(self._count, rows.shape[1])]
        self._pieces[0][self._filled : self._filled + len(rows)] = rows
        self._filled += len(rows)

    @property
    def whole(self) -> Vectors:
        return self._pieces[0] if self._filled else stacked(self._pieces)


def cosines(first: Vectors, second: Vectors) -> Tensor:
    if isinstance(first, Tensor):
        return dot_products(F.normalize(first), F.normalize(second))
    return torch.from_numpy((first @ second.T).toarray())


def paired_cosines(first: Vectors, second: Vectors) -> Tensor:
    if isinstance(first, Tensor):
        return F.cosine_similarity(first, second)
    return torch.from_numpy((first * second).sum(1))
