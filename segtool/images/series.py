"""All that a file says about its pixels, which is what writing another like it takes."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, FailFast, Field, model_validator

from segtool.config.fitted import DType
from segtool.errors import SegtoolError

MOST_PIXELS = 500_000_000

Count = Annotated[int, Field(ge=1, lt=1 << 31)]
Tag = tuple[int, int, int, bytes]
"""Code, type, count and value, in the file's byte order."""
Tags = Annotated[tuple[Tag, ...], FailFast()]
PngText = Literal["tEXt", "zTXt", "iTXt"]
Rational = tuple[Annotated[int, Field(ge=0, lt=1 << 32)], Annotated[int, Field(ge=1, lt=1 << 32)]]


class Facts(BaseModel):
    """Code files hold these as JSON, so they are checked like any other input."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",
    )


class Resolution(Facts):
    """Pixels per unit."""

    x: Rational
    y: Rational
    unit: Annotated[int, Field(ge=1, le=5)]
    """As in TIFF: 1 is none, or named elsewhere; 2 is the inch and 3 the centimetre."""

    @property
    def dpi(self) -> tuple[float, float] | None:
        per_inch = {2: 1, 3: 2.54, 4: 25.4, 5: 25400}.get(self.unit, 0)
        x, y = (per_inch * count / length for count, length in (self.x, self.y))
        return (x, y) if x and y else None

    def turned(self) -> "Resolution":
        return Resolution(x=self.y, y=self.x, unit=self.unit)


class TiffLayout(Facts):
    """How a TIFF stores its planes, and the tags that only a TIFF can hold."""

    axes: str = ""
    shape: Annotated[tuple[Count, ...], FailFast()] = ()
    """Of the dimensions that run across pages. A "C" among them holds channels."""
    planar: bool = False
    alpha_at: int = -1
    """Among a page's samples. In a series with no alpha, that sample is only tagged as alpha."""
    premultiplied: bool = False
    inverted: bool = False
    """Zero is white, and values are inverted as they are read and written."""
    shown_inverted: bool = False
    """An inverting LUT shows zero as white. The values are measurements, and stay as they are."""
    masked: bool = False
    colormap: bytes | None = None
    indexed: bool = False
    """The values are the colormap's colours. Otherwise it only tints measurements for display."""
    big_endian: bool = False
    dialect: Literal["plain", "shaped", "imagej", "ome"] = "plain"
    description: bytes | None = None
    tags: Tags = ()
    page_tags: Annotated[tuple[Tags, ...], FailFast()] = ()
    """Each page's own text, such as a frame's time, if that differs between pages."""

    @property
    def channel_pages(self) -> int:
        return self.shape[self.axes.index("C")] if "C" in self.axes else 1


class FitsLayout(Facts):
    header: bytes = b""
    before: bytes = b""
    after: bytes = b""
    """Whole units that are not images, such as tables, on either side of this one."""
    mosaic: str = ""
    """A Bayer pattern, such as RGGB. The four channels are its sites, at half the size."""


class Series(Facts):
    """Planes of one size and type. Most files hold one series of one plane."""

    height: Count
    width: Count
    channels: Count
    """Less alpha."""
    dtype: DType
    colour: bool = False
    """The first three channels are red, green and blue."""
    alpha: bool = False
    planes: Count = 1
    nodata: float | None = None
    profile: bytes | None = None
    """ICC."""
    png_colour: dict[Literal["gAMA", "cHRM", "sRGB", "cICP"], bytes] = {}
    png_text: Annotated[tuple[tuple[PngText, bytes], ...], FailFast()] = ()
    exif: bytes | None = None
    resolution: Resolution | None = None
    tiff: TiffLayout = TiffLayout()
    fits: FitsLayout | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_size(self.height, self.width)
        layout = self.tiff
        if (
            len(layout.axes) != len(layout.shape)
            or math.prod(layout.shape) != self.planes * layout.channel_pages
            or self.channels % layout.channel_pages
            or (self.colour and self.channels < 3)
        ):
            raise ValueError("its planes and channels do not fit its axes")
        if self.nodata is not None and not holds(np.dtype(self.dtype), self.nodata):
            raise ValueError("its type cannot hold its no-data value")
        return self

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def plane_bytes(self) -> int:
        return self.height * self.width * self.channels * np.dtype(self.dtype).itemsize


def holds(dtype: np.dtype, value: float) -> bool:
    if dtype.kind == "f":
        return True
    return value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def check_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise SegtoolError(f"{width}x{height} is above the limit of {MOST_PIXELS:,} pixels")
