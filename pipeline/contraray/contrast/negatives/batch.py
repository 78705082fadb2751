"""Negatives from the global batch: local anchors against every rank's rows, with gradient."""

import torch
from torch import nn

from contraray import distributed
from contraray.batch import Batch
from contraray.config.contrast import Negatives
from contraray.contrast.pairings import Pairing
from contraray.contrast.rows import Comparison
from contraray.method import Step


class GlobalBatch(nn.Module):
    def __init__(self, settings: Negatives) -> None:
        super().__init__()
        self.settings = settings

    def forward(
        self, pairing: Pairing, towers: nn.ModuleDict, batch: Batch, step: Step
    ) -> list[Comparison]:
        first, second, *hard = pairing(towers, batch, range(max(2, len(batch.views))))
        if self.settings.views == "given":
            return [Comparison(first, second.matching(first), hard[0])]
        directions = [(first, second), (second, first)][: 1 + self.settings.both_directions]
        if self.settings.views == "other":
            found = [Comparison(a, b.matching(a), b.gathered()) for a, b in directions]
            for extra in hard:
                found[0] = found[0]._replace(candidates=found[0].candidates.join(extra.gathered()))
            return found
        everything = first.gathered().join(second.gathered())
        if not self.settings.both_directions:
            return [Comparison(first, second.matching(first), everything)]
        # In one process the anchors are the candidates themselves, which the kernel exploits.
        anchors = everything if distributed.world_size() == 1 else first.join(second)
        positives = torch.cat([b.matching(a) for a, b in directions])
        return [Comparison(anchors, positives, everything)]

    def after_step(self, towers: nn.ModuleDict) -> None:
        """A batch leaves nothing behind."""
