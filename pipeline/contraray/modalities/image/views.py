"""Random views of a batch: crop, flip, blur, rotation, colour and noise, in that order."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from contraray.config.image import ImageViews
from contraray.modalities.image import operations
from contraray.modalities.image.operations import Filter, Floats
from contraray.randomness import Keys, derive, uniform

_CROP_ATTEMPTS = 10
_CPU_VALUES_AT_ONCE = 1 << 20
"""Large images go through in groups small enough to stay in the processor's cache."""


def plain_view(pixels: Tensor, shapes: Tensor, size: int) -> Tensor:
    """The central square of each image in a padded `[B, H, W, C]` batch, as `[B, C, S, S]`."""
    shapes = shapes.cpu()
    if pixels.shape[1:3] == (size, size) and (shapes == size).all():
        return pixels.permute(0, 3, 1, 2).float()
    side = shapes.amin(1).float()
    rows, columns = (
        operations.resize_filter((shapes[:, axis] - side) // 2, side, size, device=pixels.device)
        for axis in (0, 1)
    )
    return torch.cat(
        [
            operations.resample(images, [rows.select(group)], [columns.select(group)])
            for group, images in _groups(pixels)
        ]
    )


def random_views(
    pixels: Tensor, shapes: Tensor, keys: Keys, size: int, count: int, settings: ImageViews
) -> list[Tensor]:
    """`count` views of a padded `[B, H, W, C]` batch, each `[B, C, S, S]` bytes."""
    channels = pixels.shape[3]
    draws = [
        _Draw(derive(keys, "view", view), shapes, size, channels, settings, pixels.device)
        for view in range(count)
    ]
    views = [pixels.new_empty(len(pixels), channels, size, size) for _ in draws]
    for group, images in _groups(pixels):
        for view, draw in zip(views, draws, strict=True):
            view[group] = draw.apply(images, group).clamp_(0, 255).add_(0.5).int()
    return views


def _groups(pixels: Tensor) -> Iterator[tuple[slice, Tensor]]:
    size = max(1, _CPU_VALUES_AT_ONCE // pixels[0].numel()) if pixels.is_cpu else len(pixels)
    for start in range(0, len(pixels), size):
        yield slice(start, start + size), pixels[start : start + size].float()


def crop_boxes(keys: Keys, heights: Floats, widths: Floats, smallest: float) -> Floats:
    """`[4, B]` top, left, height and width. As in torchvision's RandomResizedCrop, each image
    takes the first of ten boxes that fits, with an aspect from 3/4 to 4/3."""
    area = heights * widths * (smallest + (1 - smallest) * uniform(keys, "area", _CROP_ATTEMPTS))
    aspect = (4 / 3) ** (2 * uniform(keys, "aspect", _CROP_ATTEMPTS) - 1)
    tall, wide = np.rint(np.sqrt([area / aspect, area * aspect])).clip(min=1)
    fits = (tall <= heights) & (wide <= widths) & (smallest < 1)
    first, found, side = (
        (fits.argmax(0), np.arange(len(keys))),
        fits.any(0),
        np.minimum(heights, widths),
    )
    box = np.where(found, [tall[first], wide[first]], side)
    place = np.where(found, uniform(keys, "place", 2), 0.5 - 1e-9)
    return np.concatenate([np.floor(place * ([heights, widths] - box + 1)), box])


class _Draw:
    """The random parameters of one view of every image."""

    def __init__(
        self,
        keys: Keys,
        shapes: Tensor,
        size: int,
        channels: int,
        settings: ImageViews,
        device: torch.device,
    ) -> None:
        self.settings = settings
        flip, blur, sigma, jitter, grey, self.noise_draws = uniform(keys, "chances", 6)
        turn, brightness, contrast, saturation, hue = 2 * uniform(keys, "amounts", 5) - 1

        heights, widths = shapes.cpu().numpy().T.astype(np.float64)
        boxes = crop_boxes(keys, heights, widths, settings.crop)
        top, left, height, width = torch.tensor(boxes, dtype=torch.float32)
        mirrored = torch.tensor(flip < settings.flip)
        self.rows = [operations.resize_filter(top, height, size, device=device)]
        self.columns = [operations.resize_filter(left, width, size, mirrored, device)]
        if settings.blur:
            sigma = (blur < settings.blur) * (0.1 + sigma * (settings.blur_sigma - 0.1))
            radius = min(size - 1, int(np.ceil(3 * settings.blur_sigma)))
            gaussian: Filter = operations.blur_filter(sigma, size, radius, device)
            self.rows.append(gaussian)
            self.columns.append(gaussian)
        self.degrees = turn * (settings.rotation or 0)

        jittered = jitter < settings.jitter
        self.brightness = 1 + jittered * brightness * settings.brightness
        self.contrast = 1 + jittered * contrast * settings.contrast
        self.matrix = np.ones((len(keys), 1, 1))
        if channels == 3:
            saturation = (1 + jittered * saturation * settings.saturation) * (grey >= settings.grey)
            self.matrix = operations.colour_matrix(saturation, jittered * hue * settings.hue)

    def apply(self, images: Tensor, group: slice) -> Tensor:
        rows, columns = ([f.select(group) for f in axis] for axis in (self.rows, self.columns))
        images = operations.resample(images, rows, columns)
        if self.settings.rotation:
            images = operations.rotate(images, self.degrees[group])
        images = operations.recolour(
            images, self.matrix[group], self.brightness[group], self.contrast[group]
        )
        if self.settings.noise:
            images = operations.add_noise(
                images, 255 * self.settings.noise, self.noise_draws[group]
            )
        return images
