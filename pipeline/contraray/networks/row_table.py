"""A large table of vectors, of which a step reads and updates few rows."""

from typing import Any

import torch
from torch import Tensor, nn

from contraray.batch import upload
from contraray.networks.sparse import Sparse, stable_order


class RowTable(nn.Module):
    """Its gradient is sparse. The loop exchanges and updates only the rows that it holds."""

    has_sparse_gradient = True

    def __init__(self, rows: int, width: int, deviation: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, width).normal_(0, deviation))

    def forward(self, bags: Sparse, host_columns: Tensor) -> Tensor:
        """Each bag's weighted sum of rows. The gradient's size is counted from the host's copy of
        their columns, so that nothing waits for a GPU."""
        if torch.compiler.is_compiling():  # A compiled graph can't return a sparse gradient.
            return torch.compiler.disable(_Sums.apply)(self.weight, bags, host_columns)
        return _Sums.apply(self.weight, bags, host_columns)


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bags: Sparse, host_columns: Tensor) -> Tensor:
        ctx.bags, ctx.host_columns, ctx.shape = bags, host_columns, weight.shape
        return bags.multiply_detached(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        bags: Sparse = ctx.bags
        order = stable_order(ctx.host_columns)
        rows, counts = ctx.host_columns[order].unique_consecutive(return_counts=True)
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        order, rows, offsets = (upload(each, gradient.device) for each in (order, rows, offsets))
        touched = Sparse(offsets, bags.rows[order], bags.values[order], len(bags))
        sums = touched @ gradient
        sparse = torch.sparse_coo_tensor(rows[None], sums, ctx.shape, check_invariants=False)
        return sparse, None, None
