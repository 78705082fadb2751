"""An image's stored form: upright, 8-bit grey or RGB, and a little larger than training needs.

Training and inference both go through `pack`, so an encoder sees the same pixels in each.
"""

import io
import os
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from contraray.errors import BadRecord
from contraray.modalities.image.references import fetch, read
from contraray.reading import limits
from contraray.storage import Location

Pixels = NDArray[np.uint8]
Record = tuple[bytes, int, int, int, bool]

SCHEMA = pa.schema(
    {
        "pixels": pa.large_binary(),
        "height": pa.int16(),
        "width": pa.int16(),
        "channels": pa.int8(),
        "jpeg": pa.bool_(),
    }
)
# Pillow reads more, but hands some formats, such as EPS, to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".jp2"),
)
MAX_ASPECT = 2
"""Longer images are squeezed, so that one panorama can't inflate a whole padded batch."""
MAX_RAW_BYTES = 96 << 10
JPEG_QUALITY = 92
_OVERSHOOT = 1.5
"""Bicubic resizing can take floats to 1.45 times white, and a third of that below black."""
_DIMMEST = 16
"""Fractions that stop short of this are as likely normalised as dark on a scale of 255."""


class Packed(tuple):
    """A `Record` that was made ahead."""


def pack(value: Any, short_side: int) -> Record:
    """A row of `SCHEMA` from bytes, a path, a URI, an array or a Pillow image."""
    if isinstance(value, Packed):
        return value
    if isinstance(value, str | os.PathLike):
        value = fetch(os.fspath(value))
    elif isinstance(value, Location):
        value = read(value)
    if value is None:
        raise BadRecord("there is no image")
    if isinstance(value, bytes | bytearray | memoryview):
        pixels = _decode(bytes(value), short_side)
    elif isinstance(value, Image.Image):
        pixels = _shrink(value, short_side)
    else:
        pixels = _from_array(np.asarray(value), short_side)
    if pixels.shape[2] == 3 and _is_grey(pixels):
        pixels = pixels[..., :1]
    height, width, channels = pixels.shape
    if pixels.size <= MAX_RAW_BYTES:
        return pixels.tobytes(), height, width, channels, False
    _as_image(pixels).save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return file.getvalue(), height, width, channels, True


def _is_grey(pixels: Pixels) -> bool:
    """A look at one pixel settles most photos."""
    red, green, blue = pixels[len(pixels) // 2, pixels.shape[1] // 2].tolist()
    return red == green == blue and bool((pixels[..., 1:] == pixels[..., :1]).all())


def are_stored_as_given(images: NDArray[Any], short_side: int) -> bool:
    """Whether `pack` would leave the pixels of these `[N, H, W]` or `[N, H, W, 3]` images alone."""
    if images.dtype != np.uint8 or images.shape[3:] not in ((), (3,)) or images.ndim < 3:
        return False
    height, width = images.shape[1:3]
    is_small = images.size and min(height, width) > 4 and images[0].size <= MAX_RAW_BYTES
    return bool(is_small) and _stored_size(width, height, short_side) == (width, height)


def table_from(images: NDArray[Any]) -> pa.Table:
    """Records of such images, with no loop."""
    count, sizes = len(images), (*images.shape[1:], 1)[:3]
    buffers = np.arange(count + 1) * images[0].size, np.ascontiguousarray(images)
    pixels = pa.Array.from_buffers(pa.large_binary(), count, [None, *map(pa.py_buffer, buffers)])
    return pa.table([pixels, *(np.full(count, each) for each in (*sizes, False))], schema=SCHEMA)


def unpack(content: bytes, height: int, width: int, channels: int, jpeg: bool) -> Pixels:
    if jpeg:
        content = Image.open(io.BytesIO(content), formats=["JPEG"]).tobytes()
    return np.frombuffer(content, np.uint8).reshape(height, width, channels)


def rows_of(records: pa.Table) -> list[Record]:
    return list(zip(*(records[name].to_pylist() for name in SCHEMA.names), strict=True))


def white_level(values: NDArray[Any]) -> float:
    """The value that stands for white: 1 or 255 in floats, else 255 or 65,535."""
    if values.dtype == np.uint8:
        return 255
    if values.dtype.kind not in "biuf":
        raise BadRecord(f"pixels must be numbers, and these are {values.dtype}")
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return 65535
    low, high = (float(each.reduce(values, None)) for each in (np.fmin, np.fmax))  # Less any NaN.
    if values.dtype.kind in "iu":
        white, is_unclear = 255 if high <= 255 else 65535, low < 0 or high > 65535
    else:
        white = 1 if high <= _OVERSHOOT else 255
        is_dim = _OVERSHOOT < high < _DIMMEST and any((row % 1 > 0).any() for row in values)
        is_unclear = is_dim or low < -0.1 - high / 3 or high > _OVERSHOOT * 255
    if is_unclear:
        raise BadRecord(
            f"pixels run from {low:g} to {high:g}, as if they were normalised or in other units; "
            "scale them to 0..1 or 0..255"
        )
    return white


def to_bytes(image: NDArray[Any], white: float) -> Pixels:
    """One image's pixels as 0 to 255."""
    if image.dtype == np.uint8:
        return image
    if np.isnan(image).any():
        raise BadRecord("some of its pixels are NaN")
    return np.rint(image * np.float32(255 / white)).clip(0, 255).astype(np.uint8)


def _decode(content: bytes, short_side: int) -> Pixels:
    if not content:
        raise BadRecord("the file is empty")
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd EXIF and large sizes.
            image = Image.open(io.BytesIO(content), formats=FORMATS)
            if image.width * image.height > limits.MOST_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, _stored_size(*image.size, short_side))
            return _shrink(image, short_side)
    except UnidentifiedImageError:
        raise BadRecord("it is not an image in a known format") from None
    except Image.DecompressionBombError:
        raise BadRecord(f"it has over {limits.MOST_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise BadRecord(f"it can't be decoded: {error}") from error


def _from_array(values: NDArray[Any], short_side: int) -> Pixels:
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim == 3 and values.shape[2] > 4 and values.shape[0] in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] > 4 or not values.size:
        raise BadRecord(f"an array of shape {values.shape} is not an image")
    values = to_bytes(values, white_level(values))
    height, width, channels = values.shape
    if channels in (1, 3) and _stored_size(width, height, short_side) == (width, height):
        return values
    return _shrink(_as_image(values), short_side)


def _as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _shrink(image: Image.Image, short_side: int) -> Pixels:
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        return _from_array(np.asarray(image), short_side)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if (size := _stored_size(*image.size, short_side)) != image.size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))


def _stored_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    short = min(width, height)
    if short <= short_side and max(width, height) <= MAX_ASPECT * short:
        return width, height
    kept = min(short, short_side)
    width, height = (round(min(side * kept / short, MAX_ASPECT * kept)) for side in (width, height))
    return width, height
