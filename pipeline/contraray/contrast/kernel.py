"""Sums over an anchors-by-candidates matrix that is never held whole.

The matrix is walked in tiles that fit in cache, and each tile is computed again in the backward
pass: one more matrix product buys memory that grows with `n + m`, not `n·m`. The first 32 MiB of
tiles are kept, so a small problem pays nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from contraray.contrast.products import dot_products, pulls_on_columns

Index = slice | Tensor
Rule = Callable[[Tensor, Index, Index], Tensor | None]
"""From a tile of similarities, its rows and its columns to weights; None stands for all ones."""

TILE = {"cpu": 512}
_GPU_TILE = 4096
_BITS = math.log2(math.e)
"""Logits are kept in bits, since `exp2` is several times faster than `exp` on a CPU."""
_SAFE_EXPONENT = 30
"""Up to here `exp` needs no shift: its sums and their reciprocals stay well inside float32."""
_COARSE_EXPONENT = 5
"""Up to here, rounding a cosine to bf16 moves its term by about a hundredth at most."""
_BYTES_KEPT = 32 << 20


def weigh(rules: Sequence[Rule], similarity: Tensor, rows: Index, columns: Index) -> Tensor | None:
    """The product of the rules' weights."""
    product = None
    for rule in rules:
        if (weights := rule(similarity, rows, columns)) is not None:
            product = weights if product is None else product * weights
    return product


def log_sum_exp(
    anchors: Tensor,
    candidates: Tensor | None,
    scale: float | Tensor,
    rules: Sequence[Rule] = (),
    unit: bool = False,
    coarse: bool = False,
) -> Tensor:
    """`log Σ_j w_ij·exp(scale·a_i·c_j)` for each anchor; `-inf` where every weight is 0.

    `candidates=None` says that they are the anchors themselves and the weights are symmetric,
    which halves the work. `unit` says that no row is longer than 1, which saves looking for the
    largest term at ordinary temperatures. `coarse` lets a large problem at a mild temperature have
    its tiles in bf16; the sums over tiles stay in float32.
    """
    shifted = not (unit and isinstance(scale, float) and scale <= _SAFE_EXPONENT)
    if shifted and candidates is None:
        candidates = anchors  # Each row has its own shift, so a tile can't serve its mirror image.
    coarse &= not shifted and float(scale) <= _COARSE_EXPONENT and len(anchors) > TILE["cpu"]
    dtype = torch.bfloat16 if coarse else anchors.dtype
    return _LogSumExp.apply(anchors, candidates, scale, rules, shifted, dtype)


def weighted_sum(
    term: Callable[[Tensor, Tensor], Tensor],
    anchors: Tensor,
    candidates: Tensor,
    rules: Sequence[Rule] = (),
    levels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`Σ_j w_ij·term(a_i·c_j, level_i)` and `Σ_j w_ij` for each anchor."""
    levels = anchors.new_zeros(len(anchors)) if levels is None else levels
    return _WeightedSum.apply(anchors, candidates, levels, term, rules)


class _Tiles:
    """Where the tiles are; with no candidates of their own, only those on or above the diagonal."""

    def __init__(
        self,
        anchors: Tensor,
        candidates: Tensor | None,
        rules: Sequence[Rule],
        dtype: torch.dtype | None = None,
    ) -> None:
        self.anchors = anchors.to(dtype)
        self.candidates = self.anchors if candidates is None else candidates.to(dtype)
        self.rules, self.symmetric = rules, candidates is None
        side = TILE.get(anchors.device.type, _GPU_TILE)
        height = max(1, min(len(anchors), side))
        width = side * side // height
        self.places = [
            (slice(top, top + height), slice(left, left + width))
            for top in range(0, len(anchors), height)
            for left in range(top if self.symmetric else 0, len(self.candidates), width)
        ]

    def similarity(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor | None]:
        """A tile, and its weights."""
        similarity = dot_products(self.anchors[rows], self.candidates[columns])
        return similarity, weigh(self.rules, similarity, rows, columns)

    def is_mirrored(self, rows: slice, columns: slice) -> bool:
        return self.symmetric and rows.start != columns.start


def _exponentiate(logits: Tensor, weights: Tensor | None, shift: Tensor | None) -> Tensor:
    if shift is not None:
        # Only terms of weight 0 are above the shift. Far below it, denormals would be slow.
        logits.sub_(shift[:, None]).clamp_(-80, 0)
    return logits.exp2_() if weights is None else logits.exp2_().mul_(weights)


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchors: Tensor,
        candidates: Tensor | None,
        scale: float | Tensor,
        rules: Sequence[Rule],
        shifted: bool,
        dtype: torch.dtype,
    ) -> Tensor:
        tiles = _Tiles(anchors, candidates, rules, dtype)
        ctx.scale = scale.detach() if isinstance(scale, Tensor) else scale
        ctx.rules, ctx.dtype = rules, dtype
        kept: list[Tensor] = []
        # A later tile may raise a row's shift, and then an earlier one is no use.
        room = _BYTES_KEPT if not shifted else 0
        total = anchors.new_zeros(len(anchors))
        shift = torch.full_like(total, torch.finfo(total.dtype).min) if shifted else None
        for rows, columns in tiles.places:
            similarity, weights = tiles.similarity(rows, columns)
            logits = similarity.mul_(ctx.scale * _BITS)
            if shift is not None:
                counted = logits if weights is None else logits.where(weights > 0, -math.inf)
                peak = torch.maximum(shift[rows], counted.amax(1))
                total[rows].mul_((shift[rows] - peak).exp2_())
                shift[rows] = peak
            terms = _exponentiate(logits, weights, None if shift is None else shift[rows])
            total[rows].add_(terms.sum(1))
            if tiles.is_mirrored(rows, columns):
                total[columns].add_(terms.sum(0))
            room -= terms.nbytes
            if room >= 0 or len(tiles.places) == 1:
                kept.append(terms)
        ctx.save_for_backward(anchors, candidates, total, shift, *kept)
        return total.log() if shift is None else torch.add(total.log(), shift, alpha=1 / _BITS)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        anchors, candidates, total, shift, *kept = ctx.saved_tensors
        tiles = _Tiles(anchors, candidates, ctx.rules, ctx.dtype)
        share = (gradient * ctx.scale / total).masked_fill_(total == 0, 0).to(ctx.dtype)
        by_anchors = torch.zeros_like(anchors)
        by_candidates = torch.zeros_like(candidates) if ctx.needs_input_grad[1] else None
        with torch.autocast(anchors.device.type, enabled=False):
            for number, (rows, columns) in enumerate(tiles.places):
                factor = (
                    share[rows, None] + share[columns] if tiles.symmetric else share[rows, None]
                )
                if number < len(kept):
                    pull = kept[number] * factor
                else:
                    row_shift = None if shift is None else shift[rows]
                    similarity, weights = tiles.similarity(rows, columns)
                    logits = similarity.mul_(ctx.scale * _BITS)
                    pull = _exponentiate(logits, weights, row_shift).mul_(factor)
                by_anchors[rows].add_(dot_products(pull, tiles.candidates[columns].T))
                by_columns = by_anchors if tiles.is_mirrored(rows, columns) else by_candidates
                if by_columns is not None:
                    by_columns[columns].add_(pulls_on_columns(pull, tiles.anchors[rows]))
        # A logit is linear in both the scale and the anchor, so one gradient gives the other.
        by_scale = (by_anchors * anchors).sum() / ctx.scale if ctx.needs_input_grad[2] else None
        return by_anchors, by_candidates, by_scale, None, None, None


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchors: Tensor,
        candidates: Tensor,
        levels: Tensor,
        term: Callable[[Tensor, Tensor], Tensor],
        rules: Sequence[Rule],
    ) -> tuple[Tensor, Tensor]:
        tiles = _Tiles(anchors, candidates, rules)
        total, weight = anchors.new_zeros(len(anchors)), anchors.new_zeros(len(anchors))
        for rows, columns in tiles.places:
            similarity, weights = tiles.similarity(rows, columns)
            terms = term(similarity, levels[rows, None])
            total[rows].add_((terms if weights is None else terms * weights).sum(1))
            weight[rows].add_(terms.shape[1] if weights is None else weights.sum(1))
        ctx.save_for_backward(anchors, candidates, levels)
        ctx.term, ctx.rules = term, rules
        ctx.mark_non_differentiable(weight)
        return total, weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        anchors, candidates, levels = ctx.saved_tensors
        tiles = _Tiles(anchors, candidates, ctx.rules)
        by_anchors, by_levels = torch.zeros_like(anchors), torch.zeros_like(levels)
        by_candidates = torch.zeros_like(candidates) if ctx.needs_input_grad[1] else None
        with torch.autocast(anchors.device.type, enabled=False):
            for rows, columns in tiles.places:
                similarity, weights = tiles.similarity(rows, columns)
                inputs = similarity.requires_grad_(), levels[rows, None].detach().requires_grad_()
                with torch.enable_grad():
                    terms = ctx.term(*inputs)
                factor = gradient[rows, None] * (1 if weights is None else weights)
                pull, by_level = torch.autograd.grad(
                    terms, inputs, factor.expand_as(terms), materialize_grads=True
                )
                by_anchors[rows].add_(dot_products(pull, candidates[columns].T))
                by_levels[rows].add_(by_level[:, 0])
                if by_candidates is not None:
                    by_candidates[columns].add_(pulls_on_columns(pull, anchors[rows]))
        return by_anchors, by_candidates, by_levels, None, None
