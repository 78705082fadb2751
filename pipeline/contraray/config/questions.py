"""What `probe` may be asked beyond its usual scores."""

from typing import Annotated, Literal

from pydantic import Field

from contraray.config.finetune import Task
from contraray.config.section import Section

Share = Annotated[float, Field(ge=0, le=1)]


class Questions(Section):
    probes: tuple[Literal["knn", "linear", "svm"], ...] = Field(("knn", "linear"), min_length=1)
    budgets: tuple[str | int | float, ...] = Field(("all",), min_length=1)
    draws: int = Field(default=3, ge=1, le=1000)
    task: Task | None = None
    label_noise: tuple[Share, ...] = ()
    perturb: tuple[tuple[str, Share], ...] = ()
    """Names and amounts."""
