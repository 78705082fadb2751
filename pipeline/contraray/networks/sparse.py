"""A sparse matrix times a dense one: message passing, read-outs and bags of tokens.

`embedding_bag` is that product. Unlike `torch.sparse.mm` it takes bf16 on a CPU and needs no
conversion of its input, and unlike a gather and scatter it makes no row for each entry.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class _EagerCachedProperty[T](cached_property[T]):
    """Not cached under `torch.compile`, which can't trace a mutation in a custom backward pass."""

    def __get__(self, instance: Any, owner: type | None = None) -> T:  # type: ignore[override]
        if torch.compiler.is_compiling():
            return self.func(instance)
        return super().__get__(instance, owner)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Compressed rows: row `i` has `values` at `columns[offsets[i]:offsets[i + 1]]`."""

    offsets: Tensor
    columns: Tensor
    values: Tensor
    width: int
    symmetric: bool = False

    def __len__(self) -> int:
        return self.row_count

    @property
    def row_count(self) -> int:
        """In a backward pass, `len` would make torch.compile recompile for each size."""
        return self.offsets.shape[0] - 1

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self)

    def multiply_detached(self, dense: Tensor) -> Tensor:
        """Return `self @ dense` with no autograd node, for use inside an `autograd.Function`.

        `torch.compile` can't trace one such function's `apply` inside another's `forward`.
        """
        return F.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=self.values.to(dense.dtype),
            include_last_offset=True,
        )

    @_EagerCachedProperty
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.columns.shape[0])

    @_EagerCachedProperty
    def transposed(self) -> "Sparse":
        if self.symmetric:
            return self
        order = stable_order(self.columns)
        firsts = torch.arange(self.width + 1, device=order.device)
        offsets = torch.searchsorted(self.columns.index_select(0, order).long(), firsts)
        columns = self.rows.index_select(0, order).long()
        return Sparse(offsets, columns, self.values.index_select(0, order), self.row_count)

    def first(self, rows: int, end: int, width: int) -> "Sparse":
        """The first `rows` rows, which have `end` entries, and none past `width`."""
        return Sparse(self.offsets[: rows + 1], self.columns[:end], self.values[:end], width)

    def with_values(self, values: Tensor, symmetric: bool = False) -> "Sparse":
        return replace(self, values=values, symmetric=self.symmetric and symmetric)

    def dense(self) -> Tensor:
        zeros = self.values.new_zeros(len(self), self.width)
        return zeros.index_put_((self.rows, self.columns), self.values, accumulate=True)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Sparse) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply_detached(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transposed @ gradient, None


def pooled(rows: Tensor, starts: Tensor) -> Tensor:
    """The sum of the rows from each start to the next."""
    entries = torch.arange(len(rows), device=rows.device)
    return _Summing.apply(rows, Sparse(starts, entries, rows.new_ones(len(rows)), len(rows)))


class _Summing(torch.autograd.Function):
    """Each row is in one sum, so the gradient is a lookup and needs no transposed matrix."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Sparse) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply_detached(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.index_select(0, ctx.matrix.rows), None


def stable_order(numbers: Tensor) -> Tensor:
    """On a CPU, NumPy sorts number and place together several times as fast as torch sorts."""
    if not numbers.is_cpu or torch.compiler.is_compiling():
        return numbers.argsort(stable=True)
    return torch.from_numpy(
        np.sort(numbers.long().numpy() << 32 | np.arange(len(numbers))) & 0xFFFFFFFF
    )
