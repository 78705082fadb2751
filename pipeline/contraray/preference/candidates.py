"""The things to rank: each has an id, features, a confidence and a unit vector."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contraray.errors import InputError, suggestion
from contraray.reading.cells import as_text

Vectors = NDArray[np.float32]
Rows = NDArray[np.int64]
Features = Sequence[Sequence[str]]

_MOST_SUGGESTED_FROM = 20_000


def unit(vectors: ArrayLike) -> Vectors:
    """Of length 1 along the last axis. A zero stays zero."""
    vectors = np.asarray(vectors, np.float32)
    lengths = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)


def stretched(values: NDArray[Any]) -> NDArray[np.float64]:
    """From 0 for the lowest to 1 for the highest, or all ½ if only rounding tells them apart."""
    values = values.astype(np.float64)
    low, spread = values.min(), np.ptp(values)
    is_flat = spread <= 1e-6 * np.abs(values).max()
    return np.full_like(values, 0.5) if is_flat else (values - low) / spread


@dataclass(frozen=True, eq=False)
class Candidates:
    ids: Sequence[str]
    texts: Sequence[str | None]
    features: Features
    confidences: NDArray[np.float64]
    """As they were given."""
    vectors: Vectors
    """`[candidates, width]`, each of length 1."""

    def __len__(self) -> int:
        return len(self.ids)

    def then(self, more: "Candidates") -> "Candidates":
        if (found := more.vectors.shape[1]) != (width := self.vectors.shape[1]):
            raise InputError(f"These vectors have {found} numbers, and the re-ranker's {width}.")
        return Candidates(
            [*self.ids, *more.ids],
            [*self.texts, *more.texts],
            [*self.features, *more.features],
            np.concatenate([self.confidences, more.confidences]),
            np.concatenate([self.vectors, more.vectors]),
        )

    def name(self, row: int) -> str:
        return self.texts[row] or " + ".join(self.features[row])

    @cached_property
    def mapped_confidences(self) -> NDArray[np.float64]:
        """Shares, such as participation indices, are on the right scale already."""
        given = self.confidences
        return given if given.min() >= 0 and given.max() <= 1 else stretched(given)

    @cached_property
    def feature_names(self) -> list[str]:
        return sorted({name for names in self.features for name in names})

    @cached_property
    def incidence(self) -> tuple[Rows, Rows]:
        """For each feature of each candidate, the candidate's row and the feature's number."""
        numbers = {name: number for number, name in enumerate(self.feature_names)}
        owners = np.repeat(np.arange(len(self)), [len(names) for names in self.features])
        return owners, np.array([numbers[n] for names in self.features for n in names], np.int64)

    def feature_shares(self, rows: Rows) -> NDArray[np.float64]:
        """For each feature, the share of these candidates that have it."""
        owners, numbers = self.incidence
        is_chosen = np.zeros(len(self), bool)
        is_chosen[rows] = True
        counts = np.bincount(numbers[is_chosen[owners]], minlength=len(self.feature_names))
        return counts / max(1, len(rows))

    def feature_vector(self, features: Iterable[int]) -> Vectors:
        """Where some features lie, to judge by the candidates that have them."""
        owners, numbers = self.incidence
        means = [unit(self.vectors[owners[numbers == each]].mean(0)) for each in features]
        return unit(np.mean(means, axis=0))

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    def matches(self, asked: str) -> list[int]:
        """The row with this id, or else those with this text or these features, in any case."""
        if asked in self.row_of:
            return [self.row_of[asked]]
        return self._rows_by_name.get(_loosely(asked), [])

    def find(self, item: Any) -> int:
        rows = self.matches(asked := as_text(list(item) if isinstance(item, tuple) else item) or "")
        if len(rows) == 1:
            return rows[0]
        if rows:
            ids = ", ".join(self.ids[row] for row in rows[:10])
            raise InputError(f'{len(rows)} candidates are "{asked}". Give an id: {ids}.')
        few = range(min(len(self), _MOST_SUGGESTED_FROM))
        known = [] if asked.isdecimal() else [n for r in few for n in (self.ids[r], self.name(r))]
        raise InputError(f'There is no candidate "{asked}". {suggestion(asked, known)}'.strip())

    @cached_property
    def _rows_by_name(self) -> dict[tuple[str, ...], list[int]]:
        found: dict[tuple[str, ...], list[int]] = {}
        for row in range(len(self)):
            if name := self.name(row):
                found.setdefault(_loosely(name), []).append(row)
        return found


def folded(name: str) -> str:
    """The same for any letter case, spacing or form of accents."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _loosely(name: str) -> tuple[str, ...]:
    return tuple(sorted(map(folded, name.replace("|", "+").split("+"))))
