"""All that the training loop knows about what it trains."""

import abc
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from contraray.batch import Batch


@dataclass(frozen=True)
class Step:
    index: int
    progress: float
    """The share of training that is done."""
    measure: bool = False
    """Whether metrics are wanted. It is the same on every rank."""


@dataclass(frozen=True)
class Loss:
    """Ranks may hold different numbers of terms, so the loop divides by the global count."""

    sum: Tensor
    count: Tensor
    metrics: dict[str, float]
    """Figures over all ranks. Early stopping watches `unweighted_loss` if it is here."""


class Method(nn.Module, abc.ABC):
    """Its `state_dict` must hold everything that a resumed run needs."""

    @abc.abstractmethod
    def forward(self, batch: Batch, step: Step) -> Loss: ...

    def after_step(self, step: Step) -> None:
        """Update whatever the optimiser doesn't."""

    def frozen(self, step: Step) -> Iterable[nn.Parameter]:
        """Parameters that this step must leave alone."""
        return ()

    def parameter_groups(self) -> list[dict[str, Any]]:
        return parameter_groups(self)


def sparse_tables(module: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters, by name, whose gradient is a few of their rows."""
    return {
        name: table
        for prefix, owner in module.named_modules()
        if getattr(owner, "has_sparse_gradient", False)
        for name, table in owner.named_parameters(prefix)
        if table.requires_grad
    }


def parameter_groups(module: nn.Module) -> list[dict[str, Any]]:
    """Weights decay; biases, norms and scalars don't; tables have an optimiser of their own."""
    tables = list(sparse_tables(module).values())
    dense = [p for p in module.parameters() if p.requires_grad and all(p is not t for t in tables)]
    return [
        {"params": [parameter for parameter in dense if parameter.ndim > 1]},
        {"params": [parameter for parameter in dense if parameter.ndim <= 1], "weight_decay": 0},
        {"params": tables, "sparse": True},
    ]
