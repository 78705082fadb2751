"""The default image encoder, shaped to learn the most in a few minutes of CPU time."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SUMMARY_WEIGHT = 1.5
"""The summary has a quarter of the layout's numbers; this gives it about a third of a cosine."""


class SmallCnn(nn.Module):
    """Strided convolutions down to a map of about 4×4, read out as `32·width` numbers.

    Colour photos need invariance, and get two more layers and a 2×2 grid. Grey images, such as
    scans and glyphs, are mostly centred, so their whole layout is kept, with a dense summary of
    `8·width` numbers beside it. All are standardised, so that cosines use their whole range.
    """

    def __init__(self, channels: int, size: int, width: int = 32) -> None:
        super().__init__()
        halvings, wide = math.ceil(math.log2(size / 5)), 2 * width
        layers = _block(channels, width, *((4, 2) if halvings >= 3 else (3, 1)))
        layers += _block(width, wide, 3, 2 if halvings >= 2 else 1)
        for _ in range(halvings - 3):
            layers += _block(wide, wide, 3, 2)
        last_stride = 2 if halvings >= 1 else 1
        if channels == 1:
            layers += _block(wide, wide, 3, last_stride)
        else:
            layers += _block(wide, wide, 3, 1)
            layers += _block(wide, 2 * wide, 3, last_stride)
            layers += _block(2 * wide, 4 * wide, 1, 1)
        self.layers = nn.Sequential(*layers)
        self.grid = 4 if channels == 1 else 2
        self.standardise = nn.BatchNorm1d(32 * width, affine=False)
        self.summary = _summary(32 * width, 8 * width) if channels == 1 else None

    def forward(self, images: Tensor) -> Tensor:
        maps = self.layers(images)
        if maps.shape[2] != self.grid:
            maps = F.adaptive_avg_pool2d(maps, self.grid)
        layout = self.standardise(maps.permute(0, 2, 3, 1).flatten(1))
        if self.summary is None:
            return layout
        return torch.cat([layout, _SUMMARY_WEIGHT * self.summary(layout)], dim=1)


def _block(inner: int, outer: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inner, outer, kernel, stride, (kernel - 1) // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outer), nn.ReLU(inplace=True)]


def _summary(inner: int, outer: int) -> nn.Module:
    dense = nn.Linear(inner, outer, bias=False)
    return nn.Sequential(
        dense, nn.BatchNorm1d(outer), nn.ReLU(), nn.BatchNorm1d(outer, affine=False)
    )
