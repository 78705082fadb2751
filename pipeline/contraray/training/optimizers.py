"""Optimisers and the learning-rate schedule."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from contraray.config.settings import Train
from contraray.training.sparse_rows import RowAdagrad

TABLE_RATE = 100
"""Adagrad's steps shrink as it goes, so a table starts at this many times `train.lr`."""


def learning_rate(settings: Train, step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine. It has no state, so resuming needs only the step."""
    assert settings.lr is not None
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    return settings.lr * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


class Optimizer:
    """The chosen optimiser for dense weights and Adagrad for tables, with one `state`."""

    def __init__(self, groups: list[dict[str, Any]], settings: Train) -> None:
        groups = [group for group in groups if group["params"]]
        dense, sparse = ([g for g in groups if g.get("sparse", False) == s] for s in (False, True))
        self.parts = [_dense_optimizer(dense, settings)] if dense else []
        self.parts += [RowAdagrad(sparse, 1)] if sparse else []
        self.dense: list[nn.Parameter] = [each for group in dense for each in group["params"]]
        self.state = self.parts[0].state
        self.parts[-1].state = self.state

    def zero_grad(self) -> None:
        for part in self.parts:
            part.zero_grad()

    def step(self, rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate * (TABLE_RATE if group.get("sparse") else 1)
            part.step()


def _dense_optimizer(groups: list[dict[str, Any]], settings: Train) -> torch.optim.Optimizer:
    assert settings.lr is not None and settings.weight_decay is not None
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, lr, weight_decay=decay, fused=True)
    if settings.optimizer == "sgd":
        # The fused kernel can't start one parameter's momentum later than the others'.
        return torch.optim.SGD(groups, lr, momentum=0.9, weight_decay=decay, foreach=True)
    return Lars(groups, lr, decay)


class Lars(torch.optim.Optimizer):
    """SGD with momentum in which each weight matrix moves by a fixed share of its own norm
    (You et al. 2017). Biases and norms get plain SGD."""

    MOMENTUM = 0.9
    TRUST = 0.001

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                update = parameter.grad.add(parameter, alpha=group["weight_decay"])
                if parameter.ndim > 1:
                    size, length = parameter.norm(), update.norm()
                    update *= torch.where((size > 0) & (length > 0), self.TRUST * size / length, 1)
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                parameter.sub_(velocity.mul_(self.MOMENTUM).add_(update), alpha=group["lr"])
