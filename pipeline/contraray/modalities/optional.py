"""The files that a modality may do without."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from contraray.errors import InputError


def optional_part(kind: str, name: str, refusal: str) -> Any:
    """That module of the modality's. `refusal` says what can't be done if it has none."""
    if find_spec(module := f"{__package__}.{kind}.{name}") is None:
        raise InputError(f"A {kind} encoder {refusal}.")
    return import_module(module)
