"""Easy negatives first, harder ones as training goes on (CuCo, Chu et al. 2021)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from contraray.batch import upload
from contraray.config import contrast
from contraray.contrast.kernel import Index, Rule, weigh
from contraray.contrast.rows import Comparison
from contraray.contrast.selection.rules import Selection
from contraray.method import Step
from contraray.randomness import generator

SAMPLE = 1024
"""Up to this many candidates the choice is exact. Past it, a sample sets each anchor's limit."""
_ANCHORS_AT_ONCE = 2048
_POWERS = {"root": 0.5, "linear": 1, "quadratic": 2}


def pacing(kind: str, progress: float) -> float:
    """The share of the candidates, easiest first, that count as negatives."""
    if kind == "log":
        return min(1.0, 1 + 0.1 * math.log(progress + math.exp(-10)))
    return progress ** _POWERS[kind]


class Curriculum(Selection):
    symmetric = False
    ranks_similarities = True

    def __init__(self, settings: contrast.Curriculum, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed

    def forward(self, comparison: Comparison, step: Step) -> tuple[float, dict[str, float]]:
        return 0.0, {"pacing": pacing(self.settings.pacing, step.progress)}

    @torch.no_grad()
    def rules(
        self, comparison: Comparison, allowed: Sequence[Rule], normalised: bool, step: Step
    ) -> list[Rule]:
        anchors, candidates = comparison.anchors.vectors, comparison.candidates.vectors
        if not len(candidates):
            return []
        shuffled = generator(self.seed, "curriculum", step.index).permutation(len(candidates))
        order = upload(shuffled, anchors.device)
        sample = order[:SAMPLE]
        by_cosine = self.settings.score == "cosine"
        scored = F.normalize(candidates[sample]) if by_cosine else candidates[sample]
        anchors = F.normalize(anchors) if normalised else anchors
        share = pacing(self.settings.pacing, step.progress)
        chunks = []
        for start in range(0, len(anchors), _ANCHORS_AT_ONCE):
            rows = slice(start, start + _ANCHORS_AT_ONCE)
            scores = anchors[rows] @ scored.T
            if (weights := weigh(allowed, scores, rows, sample)) is not None:
                scores.masked_fill_(weights == 0, math.inf)
            limit = _limit(scores, share)
            chunks.append((limit, _last_drawn(scores < limit[:, None], self.settings.draw)))
        limits, lasts = map(torch.cat, zip(*chunks, strict=True))

        # An anchor's own length doesn't change its ranking, so only the candidates' is mended.
        mend = None
        if by_cosine != normalised:
            mend = candidates.norm(dim=1).clamp(min=1e-12) ** (-1 if by_cosine else 1)

        def easiest(similarity: Tensor, rows: Index, columns: Index) -> Tensor:
            scores = similarity if mend is None else similarity * mend[columns]
            return torch.le(scores, limits[rows, None], out=torch.empty_like(scores))

        if self.settings.draw is None:
            return [easiest]
        turns = order.argsort().to(anchors.dtype)

        def drawn(similarity: Tensor, rows: Index, columns: Index) -> Tensor:
            return torch.le(turns[columns], lasts[rows, None], out=torch.empty_like(similarity))

        return [easiest, drawn]


def _limit(scores: Tensor, share: float) -> Tensor:
    """The score that parts each row's easiest from the rest. It lies midway between two
    neighbours, so that rounding in another matrix product can't move either across."""
    kept = (scores.isfinite().sum(1, keepdim=True) * share).round().long().clamp(min=1)
    ordered = F.pad(scores.sort(dim=1).values, (0, 1), value=math.inf)
    return (ordered.gather(1, kept - 1) + ordered.gather(1, kept))[:, 0] / 2


def _last_drawn(admitted: Tensor, draw: int | None) -> Tensor:
    """How far along the shuffled candidates each anchor must go to meet `draw` admitted ones;
    past the end of the sample, at the rate seen in it."""
    if draw is None:
        return admitted.new_zeros(len(admitted), dtype=torch.float32)
    met = admitted.cumsum(1)
    return torch.where(met[:, -1] >= draw, (met < draw).sum(1), met.shape[1] * draw / met[:, -1])
