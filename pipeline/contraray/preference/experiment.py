"""Replaying real ratings as rounds of feedback, and scoring each round on held-out ratings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from contraray.config.rerank import Experiment, Rerank, Scorer
from contraray.preference.candidates import Candidates, Rows, Vectors
from contraray.preference.network import Network
from contraray.preference.profile import Profile, Round
from contraray.randomness import generator

AMONG = ("rated", "all")
"""What is ranked: a user's held-out ratings, or every candidate that could not be fed back."""
METRICS = ("precision", "ndcg")
_STATED_FEATURES = 2


@dataclass(frozen=True)
class User:
    intent: Vectors
    known: Rows
    """The rows that they can be shown."""
    held_out: Rows
    likes: frozenset[int]


def split_users(
    candidates: Candidates,
    ratings: Mapping[str, Round],
    settings: Experiment,
    intents: Mapping[str, Vectors] | None = None,
) -> list[User]:
    """Those with two likes or more: one to feed back, and one to find."""
    users = []
    for name, rated in ratings.items():
        if len(rated.liked) < 2:
            continue
        random = generator(settings.seed, "held out", name)
        (found, liked), (avoided, disliked) = (
            np.split(random.permutation(np.array(rows, np.int64)), [_held(len(rows), settings)])
            for rows in rated
        )
        intent = (intents or {}).get(name)
        # Shuffled, so that tied scores favour neither likes nor dislikes.
        known, held_out = (
            random.permutation(np.concatenate(rows))
            for rows in ((liked, disliked), (found, avoided))
        )
        stated = _usual_wish(candidates, liked) if intent is None else intent
        users.append(User(stated, known, held_out, frozenset(rated.liked)))
    return users


def _held(count: int, settings: Experiment) -> int:
    return max(1, min(count - 1, round(count * settings.held_out)))


def _usual_wish(candidates: Candidates, liked: Rows) -> Vectors:
    """The commonest features of a user's known likes or, with none, one of those likes."""
    shares = candidates.feature_shares(liked)
    commonest = [n for n in np.argsort(-shares, kind="stable")[:_STATED_FEATURES] if shares[n]]
    return candidates.feature_vector(commonest) if commonest else candidates.vectors[liked[0]]


def precision_and_ndcg(hits: Sequence[bool], relevant: int, k: int) -> tuple[float, float]:
    """At `k`, for a ranking that starts with `hits` and holds `relevant` likes in all."""
    discounts = 1 / np.log2(2 + np.arange(min(k, len(hits))))
    return sum(hits[:k]) / k, float(discounts @ hits[:k] / discounts[:relevant].sum())


def replay(start: Profile, user: User, settings: Experiment) -> NDArray[np.float64]:
    """`[1 + rounds, AMONG, METRICS]`. In each round the user judges the best-ranked of their known
    items that they have not judged yet, so each scorer gets the feedback that it asks for."""
    profile, unjudged, found = replace(start, intent=user.intent), user.known, []
    unknown = np.setdiff1d(np.arange(len(start.candidates)), user.known)
    relevant = len(user.likes.intersection(user.held_out.tolist()))
    for _ in range(1 + settings.rounds):
        scores = profile.scores()
        tops = [scores.best_first(rows)[: settings.k].tolist() for rows in (user.held_out, unknown)]
        hits = [[row in user.likes for row in top] for top in tops]
        found.append([precision_and_ndcg(each, relevant, settings.k) for each in hits])
        ranked = scores.best_first(unjudged)
        shown, unjudged = set(ranked[: settings.per_round].tolist()), ranked[settings.per_round :]
        if shown:
            profile = profile.after(Round(sorted(shown & user.likes), sorted(shown - user.likes)))
    return np.array(found)


def contenders(
    candidates: Candidates, settings: Rerank, shared: Network | None
) -> dict[str, Profile]:
    def profile(**changes: Any) -> Profile:
        return Profile(candidates, settings.model_copy(update=changes))

    found = {"confidence": profile(scorer="baseline", alpha=0)}
    found |= {scorer: profile(scorer=scorer) for scorer in get_args(Scorer)}
    return found | ({"shared": replace(found["contrastive"], shared=shared)} if shared else {})


def curves(replays: Mapping[str, Iterable[NDArray[np.float64]]]) -> list[dict[str, Any]]:
    """A row for each contender, round and set of ranked items: the mean over the users, and its
    standard error."""
    rows = []
    for name, users in replays.items():
        values = np.array(list(users))
        means, errors = values.mean(0), values.std(0) / np.sqrt(max(1, len(values) - 1))
        for number, place in np.ndindex(means.shape[:2]):
            row = {"scorer": name, "round": number, "among": AMONG[place]}
            row |= dict(zip(METRICS, means[number, place].tolist(), strict=True))
            row |= {f"{m}_error": float(errors[number, place, n]) for n, m in enumerate(METRICS)}
            rows.append(row)
    return rows
