"""Negatives from a queue of a momentum encoder's keys (MoCo, He et al. 2020).

BatchNorm in training mode stamps a batch's statistics on its keys, which tells a positive from
the queue's older keys for free. The key encoder therefore runs in eval mode, on running
statistics that follow the same momentum as its weights. A key then depends on its own record
alone, for any modality and any number of ranks.
"""

import copy
from typing import Self

import torch
from torch import nn

from contraray import distributed
from contraray.batch import Batch
from contraray.config.contrast import Negatives
from contraray.contrast.pairings import Pairing
from contraray.contrast.rows import Comparison, Ring, Space
from contraray.method import Step


class Queue(nn.Module):
    def __init__(self, settings: Negatives, towers: nn.ModuleDict, space: Space) -> None:
        super().__init__()
        self.settings = settings
        self.key_towers = copy.deepcopy(towers).requires_grad_(False).eval()
        self.ring = Ring(settings.size, space)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(
        self, pairing: Pairing, towers: nn.ModuleDict, batch: Batch, step: Step
    ) -> list[Comparison]:
        sides = range(1 + self.settings.both_directions)
        anchors = pairing(towers, batch, sides)
        with torch.no_grad():
            keys = pairing(self.key_towers, batch, [1 - side for side in sides])
        self._keys = keys[0]
        queued = self.ring.filled()
        return [Comparison(a, k.matching(a), queued) for a, k in zip(anchors, keys, strict=True)]

    @torch.no_grad()
    def after_step(self, towers: nn.ModuleDict) -> None:
        self.ring.push(self._keys.gathered())
        follow = 1 - self.settings.queue_momentum
        if keys := list(self.key_towers.parameters()):
            torch._foreach_lerp_(keys, list(towers.parameters()), follow)  # type: ignore[arg-type]
        statistics = []
        for key_buffer, buffer in zip(self.key_towers.buffers(), towers.buffers(), strict=True):
            if buffer.is_floating_point():
                statistics.append(key_buffer.lerp_(buffer, follow))
        distributed.copy_from_first_rank(statistics)  # Each rank's own have seen other records.
