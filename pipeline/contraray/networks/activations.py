"""Functions of rows that torch computes several times slower on a CPU than these do."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


class Elu(nn.ELU):
    def forward(self, rows: Tensor) -> Tensor:
        return _Elu.apply(rows) if rows.is_cpu else super().forward(rows)


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        below = rows.clamp(max=0).to(torch.promote_types(rows.dtype, torch.float32))
        below = below.mul_(math.log2(math.e)).exp2_().sub_(1).to(rows.dtype)
        ctx.save_for_backward(found := torch.maximum(rows, below))
        return found

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *ctx.saved_tensors)


class Prelu(nn.PReLU):
    """Of one slope."""

    def forward(self, rows: Tensor) -> Tensor:
        return rows.relu().lerp(rows, self.weight.to(rows.dtype))


def unit_rows(rows: Tensor) -> Tensor:
    """`F.normalize`, with fewer passes over the rows for its gradient."""
    return _UnitRows.apply(rows)


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        lengths = rows.norm(dim=-1, keepdim=True).clamp_(min=1e-12)
        ctx.save_for_backward(unit := rows / lengths, lengths)
        return unit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unit, lengths = ctx.saved_tensors
        along = (gradient * unit).sum(-1, keepdim=True)
        return torch.addcmul(gradient, unit, along, value=-1).div_(lengths)
