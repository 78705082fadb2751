"""Reading new data for an encoder that exists already, so that training can go on from it.

The driver copies a parent's tower to `parents/HASH` in the run's storage, in the form of a saved
encoder. Workers read it there, and need no registry.

A modality's `transfer.py` has `adapted(parent, fitted, folder)`, the preprocessing to train with;
and, if that can lengthen a table of the encoder's, `places(parent, adapted)`: where the parent's
rows now lie.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from contraray.config.settings import Config, Encoder
from contraray.errors import InputError
from contraray.modalities.optional import optional_part
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.storage import Location, storage_root


def storage_of(shards: Location) -> Location:
    """A worker's home may not be the driver's, but the shards lie in `cache/KEY` there."""
    return shards.parent.parent


def parent_folder(storage: Location, encoder: Encoder) -> Location:
    return storage / "parents" / str(encoder.start_hash)


def parent_tower(storage: Location, encoder: Encoder) -> dict[str, Any]:
    """Its `modality`, `preprocessing` and `encoder`."""
    if not (file := parent_folder(storage, encoder) / "encoder.json").exists():
        raise InputError(f"{file.parent} should hold {encoder.start_from}. Run pretrain again.")
    return next(iter(file.read_json()["towers"].values()))


def transfer_of(kind: str) -> Any:
    return optional_part(kind, "transfer", "can't be started from")


def inherited_preprocessing(config: Config) -> Preprocessing | None:
    """None for pairs too, whose sides inherit by themselves."""
    if not config.encoder.start_from:
        return None
    tower = parent_tower(storage_root(config.storage.uri), config.encoder)
    return tower["preprocessing"] if tower["modality"] == config.modality else None


class Inheriting:
    """A `Reader` whose preprocessing is a parent's, adapted to the new records."""

    def __init__(self, reader: Reader, config: Config, parent: Preprocessing) -> None:
        self._reader, self._parent = reader, parent
        self._kind, self._encoder = config.modality, config.encoder

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Unpickling asks before there is a reader.
            raise AttributeError(name)
        return getattr(self._reader, name)

    @property
    def settings(self) -> Mapping[str, Any]:
        return {**self._reader.settings, "parent": self._encoder.start_hash}

    def fit(self, summaries: Sequence[Any], folder: Location) -> Preprocessing:
        try:
            fitted = self._reader.fit(summaries, folder)
            return transfer_of(self._kind).adapted(self._parent, fitted, folder)
        except InputError as error:
            raise InputError(
                f"Training can't start from {self._encoder.start_from}. {error}"
            ) from error


def check_width(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise InputError(f"It takes {wanted} feature(s) for each {what}, and here are {found}.")
