"""Counter-based random numbers: a draw is a pure function of its key and purpose.

Nothing here has state, so prefetching, task retries, resuming and the number of workers
cannot change a draw.
"""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Draw(NamedTuple):
    """Where one step's views get their randomness."""

    keys: Keys
    """One for each record."""
    shared: int
    """For what the records share, such as a graph; the same on every rank."""


def digest(content: bytes) -> int:
    """A signed 64-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)


def seed_for(*path: int | str) -> int:
    """A seed for one named use, such as `seed_for(seed, "dropout", step, rank)`."""
    return digest("/".join(map(str, path)).encode()) & (2**63 - 1)


def generator(*path: int | str) -> np.random.Generator:
    return np.random.default_rng(seed_for(*path))


def derive(counters: ArrayLike, *path: int | str) -> Keys:
    """One independent key for each counter."""
    return mixed(counters, np.uint64(seed_for(*path)))


def mixed(counters: ArrayLike, seeds: Keys | np.uint64) -> Keys:
    """The SplitMix64 output function."""
    x = np.asarray(counters).astype(np.uint64) * _GOLDEN + seeds
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(keys: Keys, purpose: str, count: int = 1) -> NDArray[np.float64]:
    """`[count, len(keys)]` draws from [0, 1); column `i` depends on `keys[i]` alone."""
    return fractions(derive(keys + np.arange(count, dtype=np.uint64)[:, None], purpose))


def fractions(keys: Keys) -> NDArray[np.float64]:
    """Each key as a number in [0, 1)."""
    return (keys >> np.uint64(11)) * 2.0**-53
