"""Scores that were measured several times, as rows and as a table."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel, computed_field


class Figure(BaseModel, frozen=True):
    encoder: str
    """The column: a model, or a baseline."""
    method: str
    """`knn`, `linear` or `svm`; empty for the columns of `finetune`."""
    budget: str
    labels: int
    """How many that budget came to, in the first draw."""
    condition: str = ""
    """Such as `label_noise=0.2`; empty for clean labels and input."""
    measure: str
    values: list[float]
    """One for each draw."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def deviation(self) -> float | None:
        """The standard deviation of the draws."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.method, f"{self.labels:,} labels", self.condition]))

    @property
    def text(self) -> str:
        unit, digits, sign = (1, 3, "") if self.measure == "R²" else (100, 1, "%")
        spread = "" if self.deviation is None else f" ± {unit * self.deviation:.{digits}f}"
        return f"{unit * self.mean:.{digits}f}{sign}{spread}"


def table_of(figures: Sequence[Figure], basis: str) -> list[list[str]]:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for figure in figures:
        rows.setdefault((figure.title, figure.budget), {})[figure.encoder] = figure.text
    columns = list(dict.fromkeys(figure.encoder for figure in figures))
    return [
        [f"{figures[0].measure} on {basis}", *columns],
        *([title, *(row.get(name, "–") for name in columns)] for (title, _), row in rows.items()),
    ]
