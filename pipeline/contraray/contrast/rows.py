"""What passes between the parts of a method."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from contraray import distributed
from contraray.batch import Batch


class Rows(NamedTuple):
    """Projections, each with the identity of its record. A record may have several rows."""

    vectors: Tensor
    ids: Tensor
    contents: Tensor
    groups: Tensor

    @classmethod
    def of(cls, vectors: Tensor, batch: Batch, owners: Tensor | None = None) -> Self:
        """One row for each record of the batch or, with `owners`, for each of their parts."""
        precise = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        identity = batch.ids, batch.contents, batch.groups
        return cls(precise, *(each if owners is None else each[owners] for each in identity))

    def gathered(self) -> "Rows":
        """The rows of all ranks, with gradient."""
        return Rows(*distributed.gather(*self))

    def join(self, other: "Rows") -> "Rows":
        return Rows(*map(torch.cat, zip(self, other, strict=True)))

    def matching(self, others: "Rows") -> Tensor:
        """For each of `others`, the vector here that has its id."""
        if self.ids is others.ids or torch.equal(self.ids, others.ids):
            return self.vectors
        ids, order = self.ids.sort(stable=True)
        return self.vectors.index_select(0, order[torch.searchsorted(ids, others.ids)])


class Comparison(NamedTuple):
    """Each anchor should be nearer to its positive than to the candidates of other records."""

    anchors: Rows
    positives: Tensor
    candidates: Rows


@dataclass(frozen=True)
class Space:
    """The sizes that stateful parts are built for."""

    records: int
    width: int
    sides: int = 1
    """Columns of `Batch.contents`."""
    populations: tuple[int, ...] = ()
    """Values of `Batch.groups` that are clustered separately, if there are such."""


class Store(nn.Module):
    """Rows kept between steps. They are buffers, so checkpoints hold them."""

    def __init__(self, size: int, space: Space) -> None:
        super().__init__()
        self.vectors = nn.Buffer(torch.zeros(size, space.width))
        self.ids = nn.Buffer(torch.zeros(size, dtype=torch.long))
        self.contents = nn.Buffer(torch.zeros(size, space.sides, dtype=torch.long))
        self.groups = nn.Buffer(torch.zeros(size, dtype=torch.long))

    def read(self, places: Tensor | slice) -> Rows:
        return Rows(*(column[places] for column in self._columns()))

    @torch.no_grad()
    def write(self, places: Tensor, rows: Rows) -> None:
        for column, values in zip(self._columns(), rows, strict=True):
            column[places] = values

    def _columns(self) -> Rows:
        return Rows(self.vectors, self.ids, self.contents, self.groups)


class Ring(Store):
    """The latest `size` rows. Slots that were never written are never read."""

    def __init__(self, size: int, space: Space) -> None:
        super().__init__(size, space)
        self.written = nn.Buffer(torch.tensor(0))
        self._written = 0
        """The same number on the host, where reading it makes no GPU wait."""
        self.register_load_state_dict_post_hook(_recount)

    def filled(self) -> Rows:
        return self.read(slice(self._written))

    def push(self, rows: Rows) -> None:
        size, count = len(self.ids), len(rows.ids)
        places = (self.written + torch.arange(count, device=self.ids.device)) % size
        self.write(places[-size:], Rows(*(column[-size:] for column in rows)))
        self.written.add_(count)
        self._written += count


def _recount(ring: Ring, _: object) -> None:
    ring._written = int(ring.written)
