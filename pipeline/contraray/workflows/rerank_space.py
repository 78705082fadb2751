"""The space that a re-ranker works in: where its candidates' and its intent's vectors come from."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contraray.config.rerank import Tables
from contraray.config.settings import Data, Encoder
from contraray.errors import InputError
from contraray.preference.candidates import Candidates, Vectors, folded, unit
from contraray.preference.listing import Listing, as_vectors, read_array
from contraray.storage import scratch_folder

if TYPE_CHECKING:
    from contraray.model import Model
    from contraray.workflows.load import Named

_ON_THE_HUB = re.compile(r"\w[\w.-]*/(?!\d+$)[\w.-]+")
_NUMBERS = re.compile(r"\[[-+\d\s.,eE]*\]")


class Space:
    def __init__(
        self,
        source: Any,
        settings: Tables,
        encoder: Named | None = None,
        vectors: Any = None,
        tower: str | None = None,
    ) -> None:
        """Given vectors come first. Beside them, an encoder embeds only the intent."""
        self.encoder, self.tower = encoder, tower
        self.encoder_name = str(encoder) if encoder else None
        listing = Listing.read(source, settings)
        self.tables = settings.model_copy(update={"id_column": listing.sheet.column("id")})
        """With the candidates' column of ids, by whose name ratings may refer to them."""
        found = listing.own_vectors() if vectors is None else listing.joined(vectors, settings)
        self.candidates: Candidates = listing.with_vectors(
            self._embedded(listing, source, settings) if found is None else found
        )

    @cached_property
    def _model(self) -> Model:
        assert self.encoder
        if isinstance(self.encoder, str | os.PathLike) and (
            name := _hugging_face_name(self.encoder)
        ):
            return _pretrained(name)
        from contraray.workflows.load import load

        model, self.encoder_name = load(self.encoder)
        return model

    def _embedded(self, listing: Listing, source: Any, settings: Tables) -> Vectors:
        if not self.encoder:
            raise InputError(
                f'{listing.sheet.name} has no column "embedding", so pass --vectors FILE or an '
                "--encoder, such as sentence-transformers/all-MiniLM-L6-v2."
            )
        side = self._model.side(self.tower or self._towers[1])
        if side.tower.kind == "text":
            return listing.embedded(side.embed)
        from contraray.workflows.embed import embed

        reading = settings.model_dump(include=set(Data.model_fields), exclude_defaults=True)
        reading |= {"id_column": listing.sheet.column("id")}
        overrides = {f"data.{name}": value for name, value in reading.items()}
        with scratch_folder() as folder:
            file = str(folder / "candidates.parquet")
            embed(self._model, source, file, overrides, next(iter(side.towers)))
            return listing.joined(file, Tables())

    @property
    def _towers(self) -> tuple[str, str]:
        """For the intent and for the candidates. Of two, one that takes text is the intent's."""
        left, right = (self._model.side(name).tower.kind == "text" for name in ("left", "right"))
        return ("right", "left") if right and not left else ("left", "right")

    def intent(self, wish: Any) -> Vectors:
        """A list of numbers, as such, in JSON or in a .npy file, is the vector itself, and an id
        is that candidate's. Anything else is an item for the encoder or, with none, names of
        features or of candidates."""
        text = os.fspath(wish).strip() if isinstance(wish, str | os.PathLike) else None
        if text is None:
            vector = self._encoded(wish) if self._is_an_item(wish) else wish
        elif _NUMBERS.fullmatch(text):
            vector = text[1:-1].replace(",", " ").split()
        elif text.lower().endswith(".npy"):
            vector = read_array(text).squeeze()
        else:
            is_named = not self.encoder or text in self.candidates.row_of
            vector = self._named(text) if is_named else self._encoded(text)
        vector, width = as_vectors(vector, 1, "The intent"), self.candidates.vectors.shape[1]
        if len(vector) != width:
            raise InputError(f"The intent has {len(vector)} numbers, and each candidate {width}.")
        if not vector.any():
            raise InputError("The intent's vector is zero, so it points nowhere.")
        return unit(vector / abs(vector).max())

    def _is_an_item(self, wish: Any) -> bool:
        is_vector = isinstance(wish, list | tuple) or getattr(wish, "ndim", None) == 1
        return bool(self.encoder) and not is_vector

    def _encoded(self, item: Any) -> Vectors:
        return self._model.side(self._towers[0]).embed([item])[0]

    def _named(self, text: str) -> Vectors:
        candidates = self.candidates
        features = {folded(name): n for n, name in enumerate(candidates.feature_names)}
        is_one = folded(text) in features or candidates.matches(text)
        found = []
        for name in [text] if is_one else map(str.strip, text.split(",")):
            if folded(name) in features:
                found.append(candidates.feature_vector([features[folded(name)]]))
            elif rows := candidates.matches(name):
                found.append(unit(candidates.vectors[rows].mean(0)))
            else:
                raise InputError(
                    f'"{name}" is no feature and no candidate. For an intent in free text, pass '
                    "the --encoder that made the vectors; or pass its vector, as [0.1, 0.2, …]."
                )
        return unit(found).mean(0)


def _hugging_face_name(encoder: str | os.PathLike[str]) -> str | None:
    """A bare name is the registry's, so that a mistyped one is never sent to the hub."""
    name, folder = os.fspath(encoder), Path(encoder).expanduser()
    if folder.is_dir():
        return str(folder) if (folder / "config.json").is_file() else None
    return (
        name.removeprefix("hf:") if name.startswith("hf:") or _ON_THE_HUB.fullmatch(name) else None
    )


def _pretrained(name: str) -> Model:
    from contraray.modalities.protocols import TowerPlan
    from contraray.modalities.text.tokenisers import describe_pretrained, pools_by_first_token
    from contraray.model import Model
    from contraray.towers import initial_towers

    preprocessing = {
        "tokeniser": describe_pretrained(name),
        "vocabulary": {"texts": 0, "pieces": "", "counts": ""},
    }
    pooling = "cls" if pools_by_first_token(name) else "mean"
    plan = TowerPlan(
        "text", preprocessing, Encoder(name=name, options={"pooling": pooling}, head=())
    )
    return Model(initial_towers({"text": plan}, seed=0), {})
