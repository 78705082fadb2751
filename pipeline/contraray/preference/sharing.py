"""A network trained on other users' ratings, for each new user's training to start from.

A few dozen judgements can't teach which directions of an encoder's space matter to taste. Many
users' can.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from contraray.config.rerank import Rerank
from contraray.errors import InputError
from contraray.preference.candidates import Vectors
from contraray.preference.network import Network, Triplets, trained
from contraray.preference.profile import Round, feedback_vector
from contraray.randomness import generator

_USERS_A_STEP = 32
_ITEMS_A_SIDE = 8
_MOST_KNOWN = 20


def shared_network(vectors: Vectors, ratings: Mapping[str, Round], settings: Rerank) -> Network:
    users = [(np.array(each.liked), np.array(each.disliked, np.int64)) for each in ratings.values()]
    if not (users := [(liked, disliked) for liked, disliked in users if len(liked) > 1]):
        raise InputError("None of the other users likes two candidates, so they teach nothing.")
    start = Network.untrained(vectors.shape[1], settings)
    settings = settings.model_copy(update={"margin": settings.shared_margin})
    return trained(start, _batches(vectors, users, settings), settings.shared_lr, settings)


def _batches(
    vectors: Vectors, users: Sequence[tuple[np.ndarray, np.ndarray]], settings: Rerank
) -> Iterator[Triplets]:
    """A user's vector comes from some of their ratings, and their triplets from the rest, so that
    the network learns to foresee. Half of the negatives are any candidates at all: ratings alone
    say nothing of what people don't even try."""
    random = generator(settings.seed, "other users")
    for _ in range(settings.shared_steps):
        rows = random.integers(len(vectors), size=(_USERS_A_STEP, 1 + 2 * _ITEMS_A_SIDE))
        tastes = []
        for row, user in zip(rows, random.integers(len(users), size=len(rows)), strict=True):
            (known_likes, likes), (known_dislikes, dislikes) = (
                np.split(random.permutation(each), [min(_MOST_KNOWN, len(each) // 2)])
                for each in users[int(user)]
            )
            known = vectors[known_likes], vectors[known_dislikes]
            tastes.append(feedback_vector(*known, settings.dislike_share))
            row[1 : 1 + _ITEMS_A_SIDE] = np.resize(likes, _ITEMS_A_SIDE)
            dislikes = dislikes[: _ITEMS_A_SIDE // 2]
            row[len(row) - len(dislikes) :] = dislikes
        batch = vectors[rows]
        batch[:, 0] = tastes
        yield Triplets(batch, _ITEMS_A_SIDE)
