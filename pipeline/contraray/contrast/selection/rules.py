"""Rules that follow from who the records are, and the base of those that follow from training."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from contraray.contrast.kernel import Index, Rule
from contraray.contrast.rows import Comparison, Rows
from contraray.method import Step
from contraray.randomness import derive, generator


def other_records(anchors: Rows, candidates: Rows, mask_duplicates: bool) -> Rule:
    """No row of an anchor's own record is its negative, nor any row of a duplicate."""
    keys = [(anchors.ids, candidates.ids)]
    if mask_duplicates:
        keys += zip(anchors.contents.T, candidates.contents.T, strict=True)
    # Comparing floats into floats is several times faster than comparing hashes into booleans,
    # so each distinct key of the anchors gets a small number, and any other key NaN.
    codes = [_numbered(mine, theirs) for mine, theirs in keys]

    def rule(similarity: Tensor, rows: Index, columns: Index) -> Tensor | None:
        pairs = [(mine[rows], theirs[columns]) for mine, theirs in codes]
        if similarity.is_cpu and len(anchors.ids) > len(similarity):  # Most tiles have no match.
            pairs = [pair for pair in pairs if _meet(*pair, len(anchors.ids))]
        apart = [
            torch.ne(mine[:, None], theirs, out=mine.new_empty(similarity.shape))
            for mine, theirs in pairs
        ]
        return functools.reduce(Tensor.mul_, apart).to(similarity.dtype) if apart else None

    return rule


def _meet(mine: Tensor, theirs: Tensor, count: int) -> bool:
    seen = np.zeros(count + 1, bool)
    seen[mine.numpy().astype(int)] = True
    return bool(seen[np.fmin(theirs.numpy(), count).astype(int)].any())


def _numbered(mine: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    known = mine.sort().values  # How many are distinct, only the device could tell.
    numbers, places = (torch.searchsorted(known[:-1], x.contiguous()) for x in (mine, theirs))
    return numbers.float(), places.float().where(known[places] == theirs, math.nan)


def own_negative(anchors: Rows, candidates: Rows, allowed: Rule) -> Rule:
    """Only the hard negative given with an anchor, whose id is the complement of its own."""

    def rule(similarity: Tensor, rows: Index, columns: Index) -> Tensor:
        own = (anchors.ids[rows, None] == ~candidates.ids[columns]).to(similarity.dtype)
        weights = allowed(similarity, rows, columns)
        return own if weights is None else own * weights

    return rule


def same_group(anchors: Rows, candidates: Rows) -> Rule:
    def rule(similarity: Tensor, rows: Index, columns: Index) -> Tensor:
        return (anchors.groups[rows, None] == candidates.groups[columns]).to(similarity.dtype)

    return rule


def dealt(anchors: Rows, candidates: Rows, size: int, *seed: int) -> Rule:
    """Give each anchor `size` candidates of its own: a run of a shuffled ring of them."""
    count, device = max(1, len(candidates.ids)), anchors.ids.device
    seats = torch.from_numpy(generator(*seed, "seats").permutation(count)).to(device)
    draws = derive(anchors.ids.numpy(force=True), *seed, "deal") % count
    firsts = torch.from_numpy(draws.astype("int64")).to(device)

    def rule(similarity: Tensor, rows: Index, columns: Index) -> Tensor:
        return ((seats[columns] - firsts[rows, None]) % count < size).to(similarity.dtype)

    return rule


class Selection(nn.Module):
    """Every candidate counts in full."""

    symmetric = True
    """Whether the weight of a pair is the same from either end."""
    ranks_similarities = False
    """Whether its rules read a tile's values, which must then not be rounded."""

    def rules(
        self, comparison: Comparison, allowed: Sequence[Rule], normalised: bool, step: Step
    ) -> list[Rule]:
        """Weights for the pairs that `allowed` leaves. `normalised` says whether their tiles
        will hold cosines or dot products."""
        return []

    def forward(
        self, comparison: Comparison, step: Step
    ) -> tuple[Tensor | float, dict[str, float]]:
        """A loss of its own, the same on every rank, and its metrics."""
        return 0.0, {}

    def freezes_towers(self, step: Step) -> bool:
        return False

    def after_step(self, step: Step) -> None:
        pass
