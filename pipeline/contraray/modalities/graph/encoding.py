"""From what nodes and edges were given, to the numbers that an encoder sees."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contraray.modalities.scaling import scaled

MOST_KINDS = 256
DEGREE_WIDTH = 33
_EXACT_DEGREES = 16


def degree_features(degrees: NDArray[Any]) -> NDArray[np.float32]:
    """The degree one-hot, exactly up to 16 and then by quarter octaves; and its logarithm."""
    octaves = np.log2(np.maximum(degrees, _EXACT_DEGREES) / _EXACT_DEGREES)
    buckets = np.minimum(np.minimum(degrees, _EXACT_DEGREES) + 4 * octaves, DEGREE_WIDTH - 2)
    features = np.zeros((len(degrees), DEGREE_WIDTH), np.float32)
    features[np.arange(len(degrees)), buckets.astype(np.int64)] = 1
    features[:, -1] = np.log1p(degrees)
    return features


def commonest_kinds(counts: Sequence[Sequence[Sequence[int]]]) -> list[int]:
    total = Counter[int]()
    for each in counts:
        for kind, count in each:
            total[kind] += count
    return sorted(sorted(total, key=lambda kind: (-total[kind], kind))[:MOST_KINDS])


@dataclass(frozen=True)
class Encoding:
    """Of nodes or of edges: their kinds one-hot, then their values. A new kind is all zeros."""

    kinds: list[int]
    mean: list[float]
    deviation: list[float]

    @property
    def width(self) -> int:
        return len(self.kinds) + len(self.mean)

    def __call__(
        self, rows: int, kinds: NDArray[np.int64], values: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        features = np.zeros((rows, self.width), np.float32)
        if self.mean:
            given = values.reshape(rows, len(self.mean))
            features[:, len(self.kinds) :] = scaled(given, self.mean, self.deviation)
        if self.kinds:
            known = np.array(self.kinds)
            places = known[:-1].searchsorted(kinds)
            features[np.arange(rows), places] = known[places] == kinds
        return features
