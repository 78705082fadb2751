"""The names that models and re-rankers are kept under."""

import re

from contraray.errors import InputError

_LONGEST = 80


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name) > _LONGEST:
        raise InputError(
            f'The name "{name}" must be up to {_LONGEST} letters, digits, "_", "-" and ".".'
        )
    return name


def name_after(file_name: str) -> str:
    return re.sub(r"[^\w-]+", "-", file_name.split(".")[0]).strip("-")[:_LONGEST] or "encoder"


def model_name(asked: str | None, data_name: str) -> str:
    return name_after(data_name) if asked is None else checked_name(asked)
