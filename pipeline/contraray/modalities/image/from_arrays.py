"""Images in arrays."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from numpy.typing import NDArray

from contraray.errors import BadRecord
from contraray.modalities.image.records import Pixels, to_bytes, white_level
from contraray.reading.arrays import Rows


def as_images(values: NDArray[Any]) -> NDArray[Any]:
    """An array with one image at each index. Flat rows must be square and grey."""
    if values.ndim in (3, 4):
        return values
    side = math.isqrt(values.shape[-1]) if values.ndim == 2 else 0
    if not side or side * side != values.shape[-1]:
        raise BadRecord(f"its shape is {values.shape}, not [N, H, W], [N, H, W, C] or [N, C, H, W]")
    return values.reshape(-1, side, side)


def image_rows(values: NDArray[Any]) -> Rows:
    return partial(_images, white_level(as_images(values)))


def _images(white: float, values: NDArray[Any]) -> Iterator[Pixels | BadRecord]:
    """Floats that would be read on another scale alone are refused, since either may be meant."""
    for image in as_images(values):
        try:
            if image.dtype.kind == "f" and white_level(image) != white and (image > 0).any():
                raise BadRecord(
                    "its pixels fit 0..1 and others in its array 0..255; "
                    "use one scale, or uint8 if it is only dark"
                )
            yield to_bytes(image, white)
        except BadRecord as error:
            yield error
