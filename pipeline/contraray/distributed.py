"""Collectives that allow each rank a different number of rows. In one process they do nothing."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def total(values: Tensor) -> Tensor:
    """The sum over ranks, without gradient."""
    values = values.detach().clone(memory_format=torch.contiguous_format)
    if world_size() > 1:
        dist.all_reduce(values)
    return values


@torch.no_grad()
def copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    """Overwrite tensors of one dtype with rank 0's, in a single exchange."""
    if world_size() > 1 and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.broadcast(flat, 0)
        for tensor, values in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(values.view_as(tensor))


def synchronize_batch_norms(model: nn.Module) -> None:
    """Make each BatchNorm layer of `model` use the statistics of all ranks, in place.

    `convert_sync_batchnorm` would replace the layers, and drop their hooks and any subclass's
    `forward`. Here `SyncBatchNorm` becomes a further base class, which `super().forward` reaches.
    A subclass that calls `F.batch_norm` itself keeps per-rank statistics.
    """
    for layer in model.modules():
        if isinstance(layer, _BatchNorm) and not isinstance(layer, nn.SyncBatchNorm):
            layer.__class__ = type(type(layer).__name__, (type(layer), nn.SyncBatchNorm), {})
            layer.process_group = None  # type: ignore[assignment]


def gather(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Every rank's rows of each tensor, in rank order, with gradient."""
    if world_size() == 1:
        return tensors
    counts = torch.zeros(world_size(), dtype=torch.long, device=tensors[0].device)
    counts[rank()] = len(tensors[0])
    sizes = total(counts).tolist()
    return tuple(_Gather.apply(tensor, sizes) for tensor in tensors)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, sizes: list[int]) -> Tensor:
        ctx.sizes = sizes
        padded = rows.new_zeros(max(sizes), *rows.shape[1:])
        padded[: len(rows)] = rows
        pieces = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(pieces, padded)
        return torch.cat([piece[:size] for piece, size in zip(pieces, sizes, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every rank's loss used this rank's rows, so their gradient is the sum over ranks.
        return total(gradient).split(ctx.sizes)[rank()], None
