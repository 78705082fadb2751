"""Objectives that stop pushing a negative once it is a margin away. All take unit vectors, and
give each anchor the weighted mean over its negatives."""

from collections.abc import Callable

from torch import Tensor

from contraray.contrast.kernel import weighted_sum
from contraray.contrast.objectives.terms import AnchorLosses, Terms


def triplet(terms: Terms, margin: float) -> AnchorLosses:
    """`max(0, d(a,p) − d(a,n) + m)` (Schroff et al. 2015, with distances not squared)."""
    reach = (terms.anchors - terms.positives).norm(dim=1) + margin
    return _mean(lambda s, level: (level - _distance(s)).relu(), terms, reach)


def cosine_triplet(terms: Terms, margin: float) -> AnchorLosses:
    """`max(0, s(a,n) − s(a,p) + m)`."""
    floor = terms.positive_similarity() - margin
    return _mean(lambda s, level: (s - level).relu(), terms, floor)


def pair_margin(terms: Terms, margin: float) -> AnchorLosses:
    """`½·d(a,p)² + ½·max(0, m − d(a,n))²` (Hadsell et al. 2006)."""
    apart, counted = _mean(lambda s, _: (margin - _distance(s)).relu().square(), terms)
    return AnchorLosses((apart + (terms.anchors - terms.positives).square().sum(1)) / 2, counted)


def _distance(cosine: Tensor) -> Tensor:
    return (2 - 2 * cosine).clamp(min=1e-12).sqrt()  # The root's slope is infinite at 0.


def _mean(
    term: Callable[[Tensor, Tensor], Tensor], terms: Terms, levels: Tensor | None = None
) -> AnchorLosses:
    total, weight = weighted_sum(term, terms.anchors, terms.candidates, terms.rules, levels)
    return AnchorLosses(total / weight.where(weight != 0, 1), weight != 0)
