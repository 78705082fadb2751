"""Figures that show how training is going. Each spans all ranks."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from contraray import distributed
from contraray.contrast.kernel import Index, weigh, weighted_sum
from contraray.contrast.objectives.terms import Terms
from contraray.contrast.products import dot_products

ANCHORS_MEASURED = 512


def effective_rank(second_moment: Tensor) -> float:
    """How many directions rows `Z` use, from `ZᵀZ`: the exponential of the entropy of `Z`'s
    singular values (Roy and Vetterli 2007). It is 1 when all rows lie on a line."""
    if not second_moment.isfinite().all():
        return math.nan
    squares = torch.linalg.eigvalsh(second_moment.double())
    values = squares.where(squares > 1e-6 * squares[-1], 0).sqrt()  # The rest is rounding.
    return torch.special.entr(F.normalize(values, p=1, dim=0)).sum().exp().item()


def rank_of(unit: Tensor) -> float:
    """The same from the rows. `ZZᵀ` has those values too, and may be far smaller."""
    side = unit if len(unit) < unit.shape[1] else unit.T
    return effective_rank(dot_products(side, side))


def global_ratios(fractions: Mapping[str, tuple[Tensor, Tensor]]) -> dict[str, float]:
    """Each sum over its count, both added over ranks; left out where the count is 0."""
    parts = [part.double() for fraction in fractions.values() for part in fraction]
    totals = distributed.total(torch.stack(parts)).view(-1, 2).tolist()
    return {
        name: top / count for name, (top, count) in zip(fractions, totals, strict=True) if count
    }


def geometry(terms: Terms, selective: bool) -> dict[str, float]:
    """Cosines to positives and negatives. The first rule gives all the negatives there are."""
    unit = terms.normalised()
    positives = unit.positive_similarity()
    everything = weighted_sum(lambda s, _: s, unit.anchors, unit.candidates, terms.rules[:1])
    negatives, available = (each.sum() for each in everything)
    fractions = {
        "positive_similarity": (positives.sum(), positives.new_tensor(len(positives))),
        "negative_similarity": (negatives, available),
    }
    if selective:
        lengths = terms.anchors.norm(dim=1), terms.candidates.norm(dim=1)

        def selected(cosine: Tensor, rows: Index, columns: Index) -> Tensor | None:
            return weigh(
                terms.rules, cosine * lengths[0][rows, None] * lengths[1][columns], rows, columns
            )

        def in_full(cosine: Tensor, rows: Index, columns: Index) -> Tensor | None:
            weights = selected(cosine, rows, columns)
            return None if weights is None else weights.floor()

        hardness, weight = weighted_sum(lambda s, _: s, unit.anchors, unit.candidates, [selected])
        _, untouched = weighted_sum(lambda s, _: s, unit.anchors, unit.candidates, [in_full])
        fractions["hardness"] = hardness.sum(), weight.sum()
        fractions["weighted_share"] = available - untouched.sum(), available
    rank = rank_of(*distributed.gather(unit.anchors))
    return global_ratios(fractions) | {"effective_rank": rank}
