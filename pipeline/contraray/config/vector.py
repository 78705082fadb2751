"""Settings of the vector modality."""

from pydantic import Field

from contraray.config.section import Section


class VectorViews(Section):
    replace: float = Field(default=0.0, ge=0, le=1)
    """Chance that a number is redrawn from its column's distribution (SCARF)."""
    mask: float = Field(default=0.0, ge=0, le=1)
    """Chance that a number is set to its column's mean."""
    noise: float = Field(default=0.0, ge=0)
    """Deviation of Gaussian noise, relative to the column's own."""


class Vector(Section):
    views: VectorViews = VectorViews()
