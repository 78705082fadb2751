"""Settings of `contraray tune`. Nothing else reads them."""

from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from contraray.config.section import Section


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False
    points: int = Field(default=3, ge=2)
    """How many values a grid takes from it."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be under high, and above 0 on a log scale")
        return self


class Search(Section):
    space: dict[str, Range | list[JsonValue]] | None = None
    """For each setting, `{low, high, log}` or a list of choices. Unset: the modality's own."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How trials are chosen. `tpe` is Optuna's."""
    trials: int | None = Field(default=None, ge=1)
    """How many to run. Unset: 16, or a whole grid, or as many as `minutes` allows."""
    minutes: float | None = Field(default=None, gt=0)
    """Start no trial after this long."""
    early_stopping: bool = True
    """Go on with only the best third of trials at a ninth, and at a third, of the steps (ASHA)."""
    score: Literal["auto", "label-free"] = "auto"
    """`auto` is a validation probe where the data allows one."""
    at_once: int | None = Field(default=None, ge=1)
    """Trials that run together. Unset: as many as fit."""
    seed: int = Field(default=0, ge=0)
    """Seed of the sampler."""
