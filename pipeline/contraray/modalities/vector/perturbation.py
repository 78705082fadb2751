"""Damaged rows of numbers."""

from collections.abc import Iterator
from typing import Any

import torch

from contraray.modalities.perturbations import Subject


def noise(subject: Subject, deviation: float) -> Iterator[Any]:
    """Gaussian, relative to each column's own deviation."""
    for view, keys in subject.runs():
        draws = torch.randn(view["values"].shape, generator=_generator(keys))
        yield subject.describe(view | {"values": view["values"] + deviation * draws})


def mask(subject: Subject, chance: float) -> Iterator[Any]:
    """Numbers are set to their column's mean."""
    for view, keys in subject.runs():
        draws = torch.rand(view["values"].shape, generator=_generator(keys))
        yield subject.describe(view | {"values": view["values"] * (draws >= chance)})


def _generator(keys: Any) -> torch.Generator:
    return torch.Generator().manual_seed(int(keys[0]))


PERTURBATIONS = {"noise": noise, "mask": mask}
