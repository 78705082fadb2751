"""Supervised training as a `Method`: a linear map on the encoder, and a loss against labels."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from contraray.batch import Batch
from contraray.evaluation.predictors import Linear
from contraray.evaluation.probes import spread_of
from contraray.evaluation.targets import Targets
from contraray.method import Loss, Method, Step
from contraray.towers import Tower

_LENGTH = 8.0
"""Of the features that the head sees, so that one learning rate suits it on any encoder."""
_SOFTENING = 0.2
"""A probe is far surer than smoothed labels allow, so for those its logits shrink by this."""


class Head(nn.Linear):
    """It works on centred features of a set length, and on a standardised quantity."""

    def __init__(self, features: Tensor, targets: Targets) -> None:
        super().__init__(features.shape[1], targets.width, device="meta")
        self.weight = nn.Parameter(torch.zeros(self.weight.shape))
        self.bias = nn.Parameter(torch.zeros(targets.width))
        centre, length = spread_of(features)
        self.centre, self.scale = nn.Buffer(centre), _LENGTH / length.item()
        self.offset, self.unit = 0.0, 1.0
        if targets.task == "quantity":
            self.offset, self.unit = (each.item() for each in spread_of(targets.values))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward((features.float() - self.centre) * self.scale)

    @torch.no_grad()
    def start_as(self, probe: Linear, softened: bool) -> None:
        """A head that is right already sends no large gradients through the encoder, which would
        undo what it knows (Kumar et al. 2022)."""
        gain = (_SOFTENING if softened else 1) / self.unit
        self.weight.copy_(gain * probe.weight / _LENGTH)
        self.bias.copy_(gain * (probe.bias - self.offset))

    @torch.no_grad()
    def folded(self) -> nn.Sequential:
        """The same map as a tower's head of one layer, in the labels' own units."""
        layer = nn.Linear(self.in_features, self.out_features, device="meta")
        weight = self.unit * self.scale * self.weight
        layer.weight = nn.Parameter(weight)
        layer.bias = nn.Parameter(self.offset + self.unit * self.bias - weight @ self.centre)
        return nn.Sequential(layer)


class Supervised(Method):
    """A batch's ids are rows of `targets`."""

    def __init__(self, tower: Tower, head: Head, targets: Targets, smoothing: float) -> None:
        super().__init__()
        self.tower, self.targets, self.smoothing = tower, targets, smoothing
        tower.head, truth = nn.Sequential(head), targets.values
        truth = (truth - head.offset) / head.unit if targets.task == "quantity" else truth
        self.truth = nn.Buffer(truth, persistent=False)

    def forward(self, batch: Batch, step: Step) -> Loss:
        targets = replace(self.targets, values=self.truth[batch.ids])
        losses = targets.losses(self.tower(batch.views[0]), self.smoothing)
        return Loss(losses.sum(), losses.new_full([], len(losses)), {})
