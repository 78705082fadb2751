"""Image operations on whole batches, with separate parameters for every image.

Resizing, flipping and blurring are separable, so each is one weighted sum of a few rows and one
of a few columns. `embedding_bag` computes exactly that, on any device, in time linear in the
output. All colour changes are one affine map, so values are clamped once, at the end, and hue
turns about the grey axis instead of going through HSV.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from contraray.batch import upload

Floats = NDArray[np.float64]

LUMA = np.array([0.299, 0.587, 0.114])
_NOISE_OFFSETS = 1 << 18


class Filter(NamedTuple):
    """Output line `s` of image `b` is `Σ_t weights[b, s, t] · line[indices[b, s, t]]`."""

    indices: Tensor
    weights: Tensor

    def select(self, images: slice) -> "Filter":
        return Filter(self.indices[images], self.weights[images])


def resize_filter(
    start: Tensor,
    length: Tensor,
    size: int,
    flip: Tensor | None = None,
    device: torch.device | None = None,
) -> Filter:
    """Antialiased bilinear resampling of lines `[start, start + length)` to `size` lines.
    It is described on the host, and built on `device`."""
    reach = math.ceil(2 * (length.max() / size).clamp(min=1).item())
    device = device or start.device
    start, length = upload(start, device), upload(length, device)
    step = (length / size)[:, None, None]
    support = step.clamp(min=1)
    centres = torch.arange(size, device=device)[:, None] + 0.5
    if flip is not None:
        centres = torch.where(upload(flip, device)[:, None, None], size - centres, centres)
    centres = centres * step - 0.5
    taps = torch.arange(reach, device=device)
    lines = (centres - support).floor() + 1 + taps
    inside = torch.minimum(lines.clamp(min=0), length[:, None, None] - 1)
    weights = (support - (lines - centres).abs()).clamp(min=0) * (inside == lines)
    return Filter((inside + start[:, None, None]).int(), weights / weights.sum(2, keepdim=True))


def blur_filter(sigma: Floats, size: int, radius: int, device: torch.device) -> Filter:
    """Gaussian blur with reflected edges; a `sigma` of 0 changes nothing."""
    offsets = np.arange(-radius, radius + 1)
    weights = np.exp(-0.5 * (offsets / np.maximum(sigma, 1e-3)[:, None]) ** 2)
    weights = np.where(weights > 1e-6, weights, 0) / weights.sum(1, keepdims=True)
    lines = size - 1 - np.abs(size - 1 - np.abs(np.arange(size)[:, None] + offsets))
    shape = (len(sigma), size, len(offsets))
    return Filter(
        upload(lines, device, torch.int32).expand(shape),
        upload(weights, device, torch.float32)[:, None].expand(shape),
    )


def _filter_lines(lines: Tensor, filters: list[Filter]) -> Tensor:
    """`[B, L, F]` to `[B, S, F]`."""
    for indices, weights in filters:
        count, length, width = lines.shape
        first = torch.arange(0, count * length, length, dtype=torch.int32, device=lines.device)
        lines = F.embedding_bag(
            (indices + first[:, None, None]).flatten(0, 1),
            lines.reshape(-1, width),
            per_sample_weights=weights.flatten(0, 1),
            mode="sum",
        ).view(count, -1, width)
    return lines


def resample(images: Tensor, rows: list[Filter], columns: list[Filter]) -> Tensor:
    """Filter float `[B, H, W, C]` images along both axes, giving `[B, C, H', W']`."""
    count, _, width, channels = images.shape
    tall = _filter_lines(images.flatten(2), rows)
    wide = _filter_lines(_transpose(tall).view(count, width, -1), columns)
    return _transpose(wide).view(count, channels, tall.shape[1], -1)


def _beside(images: Tensor, values: Floats) -> Tensor:
    return upload(values, images.device, images.dtype)


def _transpose(matrices: Tensor) -> Tensor:
    """`[B, R, C]` to a contiguous `[B, C, R]`."""
    return matrices.transpose(1, 2).contiguous()


def rotate(images: Tensor, degrees: Floats) -> Tensor:
    """Turn square `[B, C, S, S]` images anticlockwise. Corners repeat the edge, because black
    ones would give the angle away."""
    count, _, size, _ = images.shape
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    axes = _beside(images, np.stack([cos, sin, -sin, cos], 1)).view(count, 2, 2, 1)
    line = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    grid = (axes[:, 0] * line)[:, :, None, :] + (axes[:, 1] * line)[:, :, :, None]
    return F.grid_sample(
        images, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )


def colour_matrix(saturation: Floats, hue: Floats) -> Floats:
    """`[B, 3, 3]`: turn the hue by a share of the circle, then blend with grey."""
    cos, sin = (f(2 * np.pi * hue)[:, None, None] for f in (np.cos, np.sin))
    cross = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    turn = cos * np.eye(3) + sin * cross + (1 - cos) / 3
    keep = saturation[:, None, None]
    return (keep * np.eye(3) + (1 - keep) * LUMA) @ turn


def recolour(images: Tensor, matrix: Floats, brightness: Floats, contrast: Floats) -> Tensor:
    """Apply a channel `matrix`, scale by `brightness`, and blend with the mean grey level."""
    pixels = images.flatten(2)
    luma = LUMA if pixels.shape[1] == 3 else np.ones(1)
    matrix = brightness[:, None, None] * matrix
    to_offset = _beside(images, (1 - contrast)[:, None] * (luma @ matrix))
    offset = (pixels.mean(2) * to_offset).sum(1)[:, None, None]
    linear = _beside(images, contrast[:, None, None] * matrix)
    return (linear @ pixels).add_(offset).view_as(images)


def add_noise(images: Tensor, deviation: float, draws: Floats) -> Tensor:
    """Gaussian noise. Each image takes its own window of one fixed sequence, chosen by a draw
    from [0, 1), which is many times faster than drawing every pixel."""
    windows = _noise_windows(images[0].numel(), images.device)
    starts = upload(draws * _NOISE_OFFSETS, images.device, torch.long)
    return images.add(windows.index_select(0, starts).view_as(images), alpha=deviation)


@functools.lru_cache(maxsize=4)
def _noise_windows(length: int, device: torch.device) -> Tensor:
    noise = np.random.default_rng(0).standard_normal(_NOISE_OFFSETS + length, dtype=np.float32)
    return upload(noise, device).unfold(0, length, 1)
