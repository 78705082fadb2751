"""Settings of the image modality."""

from pydantic import Field

from contraray.config.section import Section


class ImageViews(Section):
    crop: float = Field(default=0.25, gt=0, le=1)
    """Smallest share of the image's area that a crop keeps. 1 turns cropping off."""
    flip: float = Field(default=0.0, ge=0, le=1)
    """Chance of a mirror image. It harms digits and script; try 0.5 in long runs on photos."""
    rotation: float | None = Field(default=None, ge=0, le=180)
    """Largest turn, in degrees. Unset: 0 for colour images, 10 for grey."""
    jitter: float = Field(default=0.8, ge=0, le=1)
    """Chance that brightness, contrast, saturation and hue change."""
    brightness: float = Field(default=0.4, ge=0, le=1)
    """Largest relative change of brightness."""
    contrast: float = Field(default=0.4, ge=0, le=1)
    """Largest relative change of contrast."""
    saturation: float = Field(default=0.4, ge=0, le=1)
    """Largest relative change of saturation."""
    hue: float = Field(default=0.1, ge=0, le=0.5)
    """Largest turn of hue, as a share of the circle."""
    grey: float = Field(default=0.2, ge=0, le=1)
    """Chance that a colour image turns grey."""
    blur: float = Field(default=0.0, ge=0, le=1)
    """Chance of a Gaussian blur."""
    blur_sigma: float = Field(default=2.0, ge=0.1, le=20)
    """Largest deviation of the blur, in pixels; the smallest is 0.1."""
    noise: float = Field(default=0.0, ge=0, le=1)
    """Deviation of Gaussian noise, as a share of white."""


class Image(Section):
    SHAPING = frozenset({"size"})

    size: int | None = Field(default=None, ge=4, le=1024)
    """Side of the square that the encoder sees. Unset: the images' usual short side, up to 64."""
    views: ImageViews = ImageViews()
