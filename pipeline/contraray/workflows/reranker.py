"""`contraray.Reranker`: a profile that takes feedback, and the file or registry that keeps it."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from filelock import FileLock

from contraray.config.loading import Overrides
from contraray.config.rerank import Reranking, Tables
from contraray.environment import home
from contraray.errors import InputError, UnknownModelError, one_of, suggestion
from contraray.preference import stored
from contraray.preference.profile import Profile, Round
from contraray.preference.ranking import Ranking, ranking, ranking_of
from contraray.preference.ratings import read_ratings, read_round
from contraray.preference.sharing import shared_network
from contraray.randomness import seed_for
from contraray.storage import Location
from contraray.workflows.console import say
from contraray.workflows.names import checked_name
from contraray.workflows.rerank_space import Space

if TYPE_CHECKING:
    from contraray.workflows.load import Named

Place = str | os.PathLike[str]
"""A name, kept in the home folder, or the path of a `.safetensors` file."""

_SUFFIX = ".safetensors"
_CANDIDATES = {f"{job}_column" for job in ("id", "text", "tags", "confidence", "vector")}
_SCALE = {"like_from", "dislike_to"}


class Reranker:
    """Once it is saved or loaded from a file, each change is written there at once, on top of
    whatever other processes have added."""

    def __init__(
        self,
        candidates: Any,
        intent: Any = None,
        *,
        encoder: "Named | None" = None,
        vectors: Any = None,
        tower: str | None = None,
        others: Any = None,
        settings: Overrides = (),
    ) -> None:
        """`candidates` and `others`, which is other users' ratings, are tables or their files."""
        asked = Reranking().changed(settings)
        space = Space(candidates, asked.data, encoder, vectors, tower)
        wish, shared = None if intent is None else space.intent(intent), None
        if others is not None:
            ratings = ratings_in(others, space)
            shared = shared_network(space.candidates.vectors, ratings, asked.rerank)
        told = space.tables.model_dump(include=_CANDIDATES | _SCALE, exclude_none=True)
        self.profile = Profile(space.candidates, asked.rerank, wish, shared, told=told)
        stated = intent if isinstance(intent, str) else None
        self.origin: dict[str, Any] = {"intent": stated, "encoder": space.encoder_name}
        self.file: Location | None = None

    def rank(
        self, top: int | None = None, *, unjudged: bool = False, settings: Overrides = ()
    ) -> Ranking:
        """`settings`, such as another scorer, hold for this ranking alone."""
        profile, rows = self._with(self.profile, settings), np.arange(len(self.profile.candidates))
        return ranking(profile, top, np.delete(rows, [*profile.verdicts]) if unjudged else rows)

    def rank_these(self, candidates: Any) -> Ranking:
        """Some of its candidates, by id, or a table of new ones with a column `embedding`."""
        return ranking_of(self.profile, candidates)

    def feedback(
        self, liked: Any = (), disliked: Any = (), *, table: Any = None, settings: Overrides = ()
    ) -> Self:
        """One round. Items are ids, texts or patterns; `table` has items with their ratings."""
        asked = Reranking().changed(settings).data

        def change(profile: Profile) -> Profile:
            candidates, told = profile.candidates, profile.told
            if scale := asked.model_dump(include=_SCALE, exclude_none=True):
                told = {name: told[name] for name in told.keys() - _SCALE} | scale
                profile = dataclasses.replace(profile, told=told)
            tables = Tables(**{**told, **asked.model_dump(exclude_none=True)})
            listed = Round((), ()) if table is None else read_round(table, candidates, tables)
            likes, dislikes = (
                {*map(candidates.find, _several(items)), *rows}
                for items, rows in zip((liked, disliked), listed, strict=True)
            )
            for row in likes & dislikes:
                raise InputError(f'"{candidates.ids[row]}" is both liked and disliked.')
            if not likes | dislikes:
                raise InputError("A round needs a like or a dislike.")
            return self._with(profile, settings).after(Round(sorted(likes), sorted(dislikes)))

        return self._change(change)

    def undo(self) -> Self:
        """Take back the last round."""

        def change(profile: Profile) -> Profile:
            if not profile.rounds:
                raise InputError("There is no round to take back.")
            return profile.with_rounds(profile.rounds[:-1])

        return self._change(change)

    @property
    def rounds(self) -> list[dict[str, list[str]]]:
        """The ids that were liked and disliked in each."""
        ids = self.profile.candidates.ids
        return [
            {verdict: [ids[row] for row in rows] for verdict, rows in each._asdict().items()}
            for each in self.profile.rounds
        ]

    @staticmethod
    def _with(profile: Profile, settings: Overrides) -> Profile:
        changed = Reranking(rerank=profile.settings).changed(settings).rerank
        if profile.shared and changed.width != profile.settings.width:
            raise InputError("rerank.width can't change once other users have trained the network.")
        return profile.with_settings(changed)

    def _change(self, change: Callable[[Profile], Profile]) -> Self:
        if self.file is None:
            self.profile = change(self.profile)
            return self
        with _lock(self.file):
            before, self.origin = stored.read(self.file)
            self.file.write(stored.to_bytes(after := change(before), self.origin))
        self.profile = after
        return self

    def save(self, place: Place, *, replace: bool = False) -> Self:
        if (file := file_for(place)) != self.file:
            with _lock(file):
                refuse_to_replace(place, replace)
                file.write(stored.to_bytes(self.profile, self.origin))
            self.file = file
        return self

    def register(self, name: str) -> str:
        """Add it to the MLflow registry as a pyfunc, and return that version's URI."""
        from contraray.registry.rerankers import register

        profile = self.profile
        params = {f"rerank.{key}": value for key, value in profile.settings}
        params |= {"candidates": len(profile.candidates), "rounds": len(profile.rounds)}
        tags = {"width": str(len(profile.user))}
        tags |= {"parent": self.origin["encoder"]} if self.origin["encoder"] else {}
        return register(checked_name(name), stored.to_bytes(profile, self.origin), params, tags)

    @classmethod
    def load(cls, place: Place) -> Self:
        """A saved one or, failing that, one from the registry or in a pulled folder. Those two are
        copies: feedback doesn't change the registered version."""
        self, name = cls.__new__(cls), os.fspath(place)
        self.file = file_for(place) if name.endswith(_SUFFIX) or name in saved_names() else None
        if self.file:
            self.profile, self.origin = stored.read(self.file)
        elif (pulled := Location.of(Path(name, "artifacts", stored.FILE))).exists():
            self.profile, self.origin = stored.read(pulled)
        else:
            from contraray.registry.rerankers import pull_reranker

            with tempfile.TemporaryDirectory() as scratch:
                try:
                    file = Location.of(pull_reranker(name, Path(scratch)))
                except UnknownModelError:
                    hint = one_of(name, saved_names())
                    raise InputError(f'There is no re-ranker "{name}". {hint}') from None
                self.profile, self.origin = stored.read(file)
        return self


def saved(place: str) -> Reranker:
    """One whose changes will be kept."""
    if not place.endswith(_SUFFIX) and place not in saved_names():
        raise InputError(
            f'There is no saved re-ranker "{place}". {suggestion(place, saved_names())}\n'
            "Make one with contraray rerank start or, from the registry, contraray rerank copy."
        )
    return Reranker.load(place)


def saved_names() -> list[str]:
    return sorted(file.stem for file in (home() / "rerankers").glob(f"*{_SUFFIX}"))


def file_for(place: Place) -> Location:
    if (name := os.fspath(place)).endswith(_SUFFIX):
        return Location.of(Path(name).expanduser().resolve())
    return Location.of(home() / "rerankers" / f"{checked_name(name)}{_SUFFIX}")


def refuse_to_replace(place: Place, replace: bool) -> None:
    if file_for(place).exists() and not replace:
        raise InputError(
            f'"{place}" exists, with its feedback. Choose another name, or pass --replace.'
        )


def ratings_in(source: Any, space: Space) -> dict[str, Round]:
    by_user, unknown = read_ratings(source, space.candidates, space.tables)
    if unknown:
        say(f"Not using {unknown:,} rating(s) of items that are no candidates.")
    return by_user


def _lock(file: Location) -> FileLock:
    return FileLock(home() / "locks" / f"reranker-{seed_for(file.path)}")


def _several(items: Any) -> Iterable[Any]:
    return items if isinstance(items, Iterable) and not isinstance(items, str) else [items]
