"""One user's intent and feedback over some candidates, and the scores that follow from them.

A profile never changes. Its network is trained afresh from all of its feedback, so the scores
depend on nothing else, and taking a round back gives exactly the ranking from before it.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from contraray.config.rerank import Rerank, Scorer
from contraray.preference.candidates import Candidates, Rows, Vectors, stretched, unit
from contraray.preference.network import Network, Triplets, one_thread, trained


class Round(NamedTuple):
    """Rows of the candidates."""

    liked: Sequence[int]
    disliked: Sequence[int]


class Scores(NamedTuple):
    """`score = α·preference + (1 − α)·confidence`, for each candidate."""

    score: NDArray[np.float64]
    preference: NDArray[np.float64]
    confidence: NDArray[np.float64]
    similarity: Vectors
    weight: NDArray[np.float64]

    def best_first(self, rows: Rows) -> Rows:
        """Ties keep the order of `rows`."""
        return rows[np.argsort(-self.score[rows], kind="stable")]


def feedback_vector(liked: Vectors, disliked: Vectors, dislike_share: float) -> Vectors:
    like, dislike = (each.sum(0) / max(1, len(each)) for each in (liked, disliked))
    return unit(like - dislike_share * dislike)


@dataclass(frozen=True, eq=False)
class Profile:
    candidates: Candidates
    settings: Rerank
    intent: Vectors | None = None
    """Of length 1."""
    shared: Network | None = None
    """What other users' ratings taught, for this user's training to start from."""
    rounds: tuple[Round, ...] = ()
    learned: Network | None = None
    """`network` as it was saved, so that other hardware need not train it to the same bits."""
    told: Mapping[str, Any] = field(default_factory=dict)
    """The `data` settings that later tables need: the candidates' columns, and the scale."""

    def with_rounds(self, rounds: Sequence[Round]) -> "Profile":
        return replace(self, rounds=tuple(rounds), learned=None)

    def after(self, feedback: Round) -> "Profile":
        return self.with_rounds([*self.rounds, feedback])

    def with_settings(self, settings: Rerank) -> "Profile":
        return self if settings == self.settings else replace(self, settings=settings, learned=None)

    @cached_property
    def verdicts(self) -> dict[int, bool]:
        """Whether each judged row is liked. A later round overrules an earlier one."""
        found: dict[int, bool] = {}
        for liked, disliked in self.rounds:
            found |= dict.fromkeys(liked, True) | dict.fromkeys(disliked, False)
        return dict(sorted(found.items()))

    @cached_property
    def liked(self) -> Rows:
        return np.array([row for row, is_liked in self.verdicts.items() if is_liked], np.int64)

    @cached_property
    def disliked(self) -> Rows:
        return np.array([row for row, is_liked in self.verdicts.items() if not is_liked], np.int64)

    @property
    def intent_share(self) -> float:
        """β."""
        return 0.0 if self.intent is None else math.exp(-self.settings.decay * len(self.rounds))

    @cached_property
    def user(self) -> Vectors:
        """`u`. It is zero while nothing is known of the user."""
        vectors, share = self.candidates.vectors, self.settings.dislike_share
        feedback = feedback_vector(vectors[self.liked], vectors[self.disliked], share)
        if self.intent is None:
            return feedback
        if not feedback.any():
            return self.intent
        return unit(self.intent_share * self.intent + (1 - self.intent_share) * feedback)

    @property
    def has_triplets(self) -> bool:
        return bool(len(self.liked) and len(self.disliked) and self.user.any())

    @property
    def scorer(self) -> Scorer:
        """The one in use."""
        is_waiting = self.settings.scorer == "contrastive" and not self.has_triplets
        return "baseline" if is_waiting else self.settings.scorer

    @cached_property
    def network(self) -> Network:
        if self.learned:
            return self.learned
        settings, vectors = self.settings, self.candidates.vectors
        rows = np.vstack([self.user, vectors[self.liked], vectors[self.disliked]])
        batches = itertools.repeat(Triplets(rows[None], len(self.liked)), settings.steps)
        start = self.shared or Network.untrained(len(self.user), settings)
        return trained(start, batches, settings.lr or (0.003 if self.shared else 0.1), settings)

    @one_thread()
    def scores(self) -> Scores:
        vectors, alpha = self.candidates.vectors, self.settings.alpha
        if self.scorer == "contrastive":
            similarity = self.network.similarities(vectors, self.user)
        else:
            similarity = vectors @ self.user
        # Mapping comes first: a weight above 1 would make a negative cosine worse.
        preference, weight = stretched(similarity), np.ones(len(vectors))
        if self.scorer == "weighted":
            weight = self._feature_weights()
            preference *= weight
            preference /= max(1, preference.max())
        confidence = self.candidates.mapped_confidences
        score = alpha * preference + (1 - alpha) * confidence
        return Scores(score, preference, confidence, similarity, weight)

    def _feature_weights(self) -> NDArray[np.float64]:
        """1, plus the mean gain of a candidate's features."""
        candidates, settings = self.candidates, self.settings
        gains = settings.boost * candidates.feature_shares(self.liked)
        gains -= settings.penalty * candidates.feature_shares(self.disliked)
        owners, numbers = candidates.incidence
        counts = np.bincount(owners, minlength=len(candidates))
        return 1 + np.bincount(owners, gains[numbers], len(candidates)) / counts.clip(1)
