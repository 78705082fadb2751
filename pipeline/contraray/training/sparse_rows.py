"""Tables whose gradient is a few of their rows: exchanging those, and updating only those."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from contraray import distributed


def _in_order(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Its rows, and their summed values. Counting the distinct ones would wait for a GPU, so a
    row's repeats stay, with values of zero."""
    rows, values = gradient._indices()[0], gradient._values()
    if rows.is_cpu and (rows.diff() > 0).all():  # Autograd forgets that they were so already.
        return rows, values
    in_order = rows.sort().values
    firsts = torch.searchsorted(in_order, rows)
    return in_order, torch.zeros_like(values).index_add_(0, firsts, values)


def average_over_ranks(tables: Iterable[nn.Parameter]) -> None:
    """As dense rows beside their numbers, since NCCL can't reduce a sparse tensor."""
    for table in tables:
        if table.grad is not None:
            rows, values = distributed.gather(*_in_order(table.grad))
            values /= distributed.world_size()
            table.grad = torch.sparse_coo_tensor(
                rows[None], values, table.shape, check_invariants=False
            ).coalesce()


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one sum of squares for each row, so that rare rows take the larger steps."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is None:
                    continue
                rows, values = _in_order(table.grad)
                if "squares" not in (state := self.state[table]):
                    state["squares"] = table.new_zeros(len(table))
                added = values.norm(dim=1).square() / table.shape[1]
                squares = state["squares"].index_add_(0, rows, added)[rows]
                values *= (-group["lr"] / (squares.sqrt() + 1e-12))[:, None]
                table.index_add_(0, rows, values)
