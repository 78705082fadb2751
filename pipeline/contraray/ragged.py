"""Runs of different lengths laid end to end, such as a batch's words or nodes, with no loop."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from contraray.randomness import Keys, uniform


def offsets_of(counts: NDArray[Any]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def spread(counts: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For runs of these lengths laid end to end: each element's run, and its place in the run."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - offsets_of(counts)[owners]


def draws_for(counts: NDArray[np.int64], keys: Keys, purpose: str) -> NDArray[np.float64]:
    """`counts[i]` numbers from `keys[i]`, end to end."""
    owners, places = spread(counts)
    return uniform(keys[owners] + places.astype(np.uint64), purpose)[0]


def ranks_within(owners: NDArray[np.int64], scores: NDArray[Any]) -> NDArray[np.int64]:
    """Each element's rank among its owner's, by scores in [0, 1). `owners` must be sorted."""
    ranks = np.empty_like(owners)
    ranks[(owners + scores).argsort()] = spread(np.bincount(owners))[1]
    return ranks
