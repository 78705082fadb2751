"""YAML that users wrote. It is measured before it is built, since a few lines of aliases can
stand for gigabytes."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from contraray.errors import InputError

MOST_BYTES = 1 << 20
"""As it is written, and also with its aliases expanded."""
MOST_LEVELS = 32


class _Loader(yaml.SafeLoader):
    """Left to itself, PyYAML keeps only the last of a repeated key."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key in (key for key, count in keys.items() if count > 1 and key != "<<"):
            raise yaml.YAMLError(f'"{key}" is given twice. Put its settings together.')
        return node


def read_yaml(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            return parse_yaml(stream.read(MOST_BYTES + 1), file)
    except OSError as error:
        raise InputError(f"{file} can't be read: {error.strerror}.") from error


def parse_yaml(text: str | bytes, source: object) -> Any:
    if len(text) > MOST_BYTES:
        raise InputError(f"{source} is over {MOST_BYTES >> 20} MiB, the limit for YAML.")
    try:
        excess = _excess(text)
        value = None if excess else yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:  # The latter for a date such as 2024-13-01.
        raise InputError(f"{source} is not valid YAML: {error}") from None
    if excess:
        raise InputError(f"{source} {excess}, the limit for YAML.")
    return value


def _excess(text: str | bytes) -> str | None:
    """Which limit it passes. A value's size is the length of its texts, plus one for each part."""
    size = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # Size and levels.
    unclosed: list[tuple[str | None, int]] = []  # Anchor, and the size before it.
    levels_below = [0]
    for event in yaml.parse(text, yaml.SafeLoader):
        levels = 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = MOST_BYTES, 0  # An alias inside it would never end.
            unclosed.append((event.anchor, size))
            levels_below.append(0)
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), levels = unclosed.pop(), levels_below.pop() + 1
            anchored[anchor] = size - before, levels
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            added, levels = anchored.get(event.anchor, (0, 0))
            size += added
        levels_below[-1] = max(levels_below[-1], levels)
        if size > MOST_BYTES:
            return f"expands to over {MOST_BYTES >> 20} MiB"
        if len(unclosed) + levels > MOST_LEVELS:
            return f"is nested over {MOST_LEVELS} levels deep"
    return None
