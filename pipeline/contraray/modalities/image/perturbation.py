"""Damaged images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from contraray.modalities.perturbations import Subject
from contraray.randomness import uniform


def noise(subject: Subject, deviation: float) -> Iterator[Any]:
    """Gaussian, as a share of white."""
    for collated, keys in subject.runs():
        pixels = subject.modality.plain(collated)["pixels"].float()
        random = torch.Generator().manual_seed(int(keys[0]))
        noisy = pixels + 255 * deviation * torch.randn(pixels.shape, generator=random)
        yield subject.describe({"pixels": noisy.clamp(0, 255)})


def erase(subject: Subject, share: float) -> Iterator[Any]:
    """A black square of that share of the area."""
    for collated, keys in subject.runs():
        pixels = subject.modality.plain(collated)["pixels"]
        size = pixels.shape[-1]
        side = round(size * share**0.5)
        places = (
            np.arange(size) - np.floor(uniform(keys, "erase", 2) * (size - side + 1))[..., None]
        )
        down, across = torch.from_numpy((places >= 0) & (places < side))
        hidden = down[:, None, :, None] & across[:, None, None, :]
        yield subject.describe({"pixels": pixels.masked_fill(hidden, 0)})


PERTURBATIONS = {"noise": noise, "erase": erase}
