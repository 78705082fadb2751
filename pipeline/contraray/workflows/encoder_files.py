"""Encoders that can change while their name stays: a user's class, or a folder of weights."""

import contextlib
import hashlib
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path

from contraray.config.settings import Config, is_class_name
from contraray.errors import InputError
from contraray.networks.user_class import import_class

Digests = dict[str, str]
_WEIGHTS = (".safetensors", ".bin")


def encoder_digests(config: Config) -> Digests:
    """Under the name of each such encoder in the settings, a search's choices included."""
    encoders = config.encoder, config.pair.encoder
    names = {each.name for each in encoders if is_class_name(each.name) or not each.start_from}
    for setting, choices in (config.search.space or {}).items():
        if setting.endswith("encoder.name") and isinstance(choices, list):
            names |= set(map(str, choices))
    return {name: digest for name in sorted(names) if (digest := _digest(name))}


def changed(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in before if now.get(name, before[name]) != before[name]]


def _digest(name: str) -> str | None:
    if is_class_name(name):
        return hashlib.sha256("".join(_source_of(name)).encode()).hexdigest()
    found = []
    for path in sorted(Path(name).glob("*")):
        if path.suffix in _WEIGHTS:
            with path.open("rb") as file:
                found.append(hashlib.file_digest(file, "sha256").hexdigest()[:16])
    return " ".join(found)


def _source_of(name: str) -> Iterable[str]:
    """Of its module; in a script or a notebook, which holds much else, of its methods."""
    try:
        network = import_class(name)
    except InputError:  # As one choice of a search, it fails only its own trials.
        return
    is_in_script = network.__module__ == "__main__"
    for part in vars(network).values() if is_in_script else [inspect.getmodule(network)]:
        if inspect.isfunction(part) or inspect.ismodule(part):
            with contextlib.suppress(OSError):  # What was typed at a prompt has no source.
                yield inspect.getsource(part)
