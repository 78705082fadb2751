"""One row of the table of scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

KINDS = ("trained", "untrained", "raw")


@dataclass(frozen=True)
class Score:
    key: str
    title: str
    values: Mapping[str, float]
    """For each of `KINDS` that it applies to."""
    is_share: bool = True
    judged: bool = False
    """Whether the verdict says if training beat the baselines on it."""
    rivals: Mapping[str, float] = field(default_factory=dict)
    """Further baselines, by name."""

    def text(self, kind: str) -> str:
        if kind not in self.values:
            return "–"
        return f"{self.values[kind]:.1%}" if self.is_share else f"{self.values[kind]:.2f}"


def for_each_kind(
    measure: Callable[[str], tuple[float, ...]], kinds: Sequence[str] = KINDS
) -> list[dict[str, float]]:
    """From a function that gives several figures for one kind, each figure for all kinds."""
    found = zip(*map(measure, kinds), strict=True)
    return [dict(zip(kinds, map(float, values), strict=True)) for values in found]
