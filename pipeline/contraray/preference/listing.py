"""From a table of candidates, and embeddings from wherever they come, to `Candidates`."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from contraray.config.rerank import Tables
from contraray.data.embeddings import Stored
from contraray.errors import InputError
from contraray.preference.candidates import Candidates, Features, Vectors, unit
from contraray.preference.sheet import Sheet
from contraray.storage import Location

Embed = Callable[[list[str]], Vectors]


@dataclass(frozen=True)
class Listing:
    """Candidates that have no vectors yet."""

    sheet: Sheet
    ids: Sequence[str]
    texts: Sequence[str | None]
    features: Features
    confidences: np.ndarray | None

    @staticmethod
    def read(source: Any, settings: Tables) -> "Listing":
        sheet = Sheet(source, settings, ["id", "text", "tags", "confidence", "vector"])
        ids, count = [str(place) for place in sheet.places], len(sheet.table)
        if id_column := sheet.column("id"):
            ids, seen = sheet.filled(id_column), set()
            for row, name in enumerate(ids):
                if name in seen:
                    raise sheet.error(row, id_column, f'is "{name}", as in an earlier row')
                seen.add(name)
        tags, confidence = sheet.column("tags"), sheet.column("confidence")
        text = sheet.column("text", [None if settings.text_column else tags])
        return Listing(
            sheet,
            ids,
            sheet.texts(text) if text else [None] * count,
            sheet.lists(tags) if tags else [()] * count,
            sheet.numbers(confidence) if confidence else None,
        )

    def with_vectors(self, vectors: Vectors) -> Candidates:
        for row in np.flatnonzero(~vectors.any(1) | ~np.isfinite(vectors).all(1)).tolist():
            raise InputError(f'The vector of "{self.ids[row]}" is zero, or is not finite.')
        given = np.full(len(self.ids), 0.5) if self.confidences is None else self.confidences
        scaled = vectors / np.abs(vectors).max(1, keepdims=True)  # Their squares may overflow.
        return Candidates(self.ids, self.texts, self.features, given, unit(scaled))

    def own_vectors(self) -> Vectors | None:
        column = self.sheet.column("vector")
        return self.sheet.vectors(column) if column else None

    def embedded(self, embed: Embed) -> Vectors:
        """Each candidate's text or, if it has none, the mean of its features."""
        parts = [[t] if t else names for t, names in zip(self.texts, self.features, strict=True)]
        for row in (row for row, names in enumerate(parts) if not names):
            raise InputError(
                f'{self.sheet.name}: "{self.ids[row]}" has no text and no features to embed. Its '
                f"columns are: {', '.join(self.sheet.table.schema.names)}.\n"
                "Pass --set data.text_column=NAME or data.tags_column=NAME"
            )
        return _means(parts, embed)

    def joined(self, given: Any, settings: Tables) -> Vectors:
        """From vectors in the candidates' order, or under their ids or their features' names."""
        names, vectors = _named_vectors(given, settings)
        if names is None:
            if len(vectors) != len(self.ids):
                raise InputError(f"{len(self.ids)} candidates have {len(vectors)} vectors.")
            return vectors
        rows = {name: row for row, name in enumerate(names)}
        if len(rows) < len(names):
            raise InputError("Two of the vectors have one id.")
        unknown = [name for each in self.features for name in each if name not in rows]
        fit_features = all(self.features) and not unknown
        if not (missing := [name for name in self.ids if name not in rows]):
            if fit_features and len(rows) > len(self.ids):
                raise InputError(
                    "The vectors' ids fit both the candidates and their features. Give the "
                    "candidates other ids, or pass only their own vectors."
                )
            return vectors[[rows[name] for name in self.ids]]
        if fit_features:
            return _means(self.features, lambda wanted: vectors[[rows[name] for name in wanted]])
        nor = f', nor for the feature "{unknown[0]}"' if unknown else ""
        raise InputError(
            f'There is no vector for the candidate "{missing[0]}"{nor}. '
            f"The vectors' ids start: {', '.join(names[:5])}."
        )


def _means(parts: Features, embed: Embed) -> Vectors:
    """Each distinct part is embedded once."""
    rows = {name: row for row, name in enumerate(sorted({n for names in parts for n in names}))}
    vectors = embed(list(rows))
    return np.stack([vectors[sorted(rows[name] for name in names)].mean(0) for names in parts])


def _named_vectors(given: Any, settings: Tables) -> tuple[list[str] | None, Vectors]:
    if isinstance(given, Mapping):
        return list(map(str, given)), as_vectors(list(given.values()), 2, "The vectors")
    files = [given]
    if isinstance(given, str | os.PathLike):
        if os.fspath(given).lower().endswith(".npy"):
            return None, as_vectors(read_array(given), 2, str(given))
        if (place := Location.of(given)).exists() and (stored := Stored.at(place)):
            files = [str(file) for file in stored.files]
    elif not hasattr(given, "columns"):
        return None, as_vectors(given, 2, "The vectors")
    own = Tables(encoding=settings.encoding, vector_column=settings.vector_column)
    sheets = [Sheet(file, own, ["id", "vector"]) for file in files]
    names = [
        n for s in sheets for n in s.filled(s.column("id") or s.column("tags") or s.needed("id"))
    ]
    return names, np.concatenate([sheet.vectors(sheet.needed("vector")) for sheet in sheets])


def read_array(place: str | os.PathLike[str]) -> np.ndarray:
    try:
        return np.load(io.BytesIO(Location.of(place).read()), allow_pickle=False)
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise InputError(f"{place} can't be read as an array: {error}") from error


def as_vectors(given: Any, axes: int, what: str) -> Vectors:
    wanted = "one list of finite numbers" if axes == 1 else "equally long lists of finite numbers"
    try:
        vectors = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} should be {wanted}: {error}") from error
    if vectors.ndim != axes or not vectors.size or not np.isfinite(vectors).all():
        raise InputError(f"{what} should be {wanted}. Its shape is {vectors.shape}.")
    return vectors
