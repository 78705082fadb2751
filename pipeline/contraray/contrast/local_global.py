"""Nodes against a summary of their graph (DGI, Veličković et al. 2019).

The loss is binary cross-entropy on `hᵀW·c`: 1 for the clean graph's nodes, and 0 for nodes encoded
from shuffled features. `c` is the sigmoid of the global batch's mean node. Given further views,
`c` is the sum of their summaries instead (GraphCL on nodes, You et al. 2020).
"""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contraray import distributed
from contraray.batch import Batch
from contraray.contrast.measures import ANCHORS_MEASURED, global_ratios, rank_of
from contraray.method import Loss, Method, Step
from contraray.randomness import seed_for
from contraray.towers import first_tower


class LocalGlobal(Method):
    def __init__(self, towers: nn.ModuleDict, seed: int) -> None:
        super().__init__()
        self.towers = towers
        width = first_tower(towers).projection_width
        random = torch.Generator().manual_seed(seed_for(seed, "discriminator"))
        self.weight = nn.Parameter(torch.empty(width, width))
        nn.init.xavier_uniform_(self.weight, generator=random)

    def forward(self, batch: Batch, step: Step) -> Loss:
        clean, shuffled, *others = (first_tower(self.towers)(v).float() for v in batch.views)
        with torch.autocast(clean.device.type, enabled=False):
            query = self.weight @ reduce(torch.add, map(_summary, others or [clean]))
            loss = (F.softplus(-(clean @ query)) + F.softplus(shuffled @ query)).sum()
            count = loss.new_full([], 2 * len(clean))
            return Loss(loss, count, _measure(loss, count, clean) if step.measure else {})


def _summary(nodes: Tensor) -> Tensor:
    sums, counts = distributed.gather(nodes.sum(0, keepdim=True), nodes.new_full([1], len(nodes)))
    return (sums.sum(0) / counts.sum()).sigmoid()


@torch.no_grad()
def _measure(loss: Tensor, count: Tensor, nodes: Tensor) -> dict[str, float]:
    unit = F.normalize(nodes[:ANCHORS_MEASURED])
    return global_ratios({"unweighted_loss": (loss, count)}) | {
        "chance_loss": math.log(2),
        "effective_rank": rank_of(*distributed.gather(unit)),
    }
