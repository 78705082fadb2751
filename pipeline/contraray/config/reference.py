"""The settings page of the docs. `make docs` writes it."""

import itertools
import json
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from contraray.config.loading import SETTINGS

_INTRODUCTION = """# Settings

Set these in a recipe file, as nested YAML, or with `--set name=value`. `--dry-run` shows what a
run would use. `make docs` writes this page from the declarations in `pipeline/contraray/config/`.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    for section, names in itertools.groupby(SETTINGS, lambda name: name.partition(".")[0]):
        lines += [f"## {section}", "", "| setting | default | meaning |", "|---|---|---|"]
        lines += [_row(name, SETTINGS[name]) for name in names] + [""]
    return "\n".join(lines)


def _row(name: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    shown = "" if default is None else "`" + json.dumps(default).strip('"') + "`"
    literals = [
        a for a in (field.annotation, *get_args(field.annotation)) if get_origin(a) is Literal
    ]
    choices = ", ".join(f"`{choice}`" for each in literals for choice in get_args(each))
    return f"| `{name}` | {shown} | {field.description}{f' One of {choices}.' if choices else ''} |"


if __name__ == "__main__":
    print(reference(), end="")
