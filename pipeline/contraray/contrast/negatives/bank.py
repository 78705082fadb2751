"""Negatives from a memory bank with one unit vector per record (InstDisc, Wu et al. 2018).

An anchor's positive is its own row. All anchors of a step share one uniform draw of rows, so
scoring them is a matrix product; each anchor's expected loss is that of a draw of its own.

Rows start at zero, so a record's first embedding becomes its row. Random rows would spend the
first epochs pulling the encoder towards noise.
"""

import torch
import torch.nn.functional as F
from torch import nn

from contraray.batch import Batch, upload
from contraray.config.contrast import Negatives
from contraray.contrast.pairings import Pairing
from contraray.contrast.rows import Comparison, Rows, Space, Store
from contraray.method import Step
from contraray.randomness import generator


def bank_bytes(space: Space) -> int:
    return space.records * (4 * space.width + 8 * (2 + space.sides))


class Bank(nn.Module):
    def __init__(self, settings: Negatives, space: Space, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        self.store = Store(space.records, space)
        self.store.ids.copy_(torch.arange(space.records))

    def forward(
        self, pairing: Pairing, towers: nn.ModuleDict, batch: Batch, step: Step
    ) -> list[Comparison]:
        anchors = pairing(towers, batch, range(self.settings.views_needed))
        self._fresh = anchors[0]._replace(vectors=anchors[0].vectors.detach())
        records = len(self.store.ids)
        random = generator(self.seed, "bank", step.index)
        drawn = random.choice(records, min(self.settings.size, records), replace=False)
        noise = self.store.read(upload(drawn, batch.ids.device))
        return [Comparison(rows, self.store.vectors[rows.ids], noise) for rows in anchors]

    @torch.no_grad()
    def after_step(self, towers: nn.ModuleDict) -> None:
        """`v ← normalise(μ·v + (1 − μ)·f)`, with `f` the mean direction of a record's rows."""
        fresh = self._fresh.gathered()
        ids, order = fresh.ids.sort(stable=True)
        # Each of a record's rows writes the same, since counting records would make a GPU wait.
        first, stop = (torch.searchsorted(ids, ids, right=right) for right in (False, True))
        counts = (stop - first) * (first == torch.arange(len(ids), device=ids.device))
        # Unlike index_add, this sums in one order on a GPU too, so that ranks stay equal.
        unit = F.normalize(fresh.vectors[order])
        sums = torch.segment_reduce(unit, "sum", lengths=counts, unsafe=True)[first]
        vectors = F.normalize(sums).lerp(self.store.vectors[ids], self.settings.bank_momentum)
        last = order[stop - 1]
        self.store.write(
            ids, Rows(F.normalize(vectors), ids, fresh.contents[last], fresh.groups[last])
        )
