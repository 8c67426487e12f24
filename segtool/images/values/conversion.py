"""Between a file's values and the network's 0..1, and what goes around the network."""

import math
from typing import Annotated, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, FiniteFloat, model_validator
from torch import Tensor

from segtool.config.fitted import DType
from segtool.images.description import recast, retyped
from segtool.images.picture import Picture
from segtool.images.series import Facts, Series
from segtool.images.values.levels import Range

Floats = TypeVar("Floats", np.ndarray, Tensor)


class Channels(NamedTuple):
    """Neighbouring channels of a picture, and their range."""

    start: int
    stop: int
    range: Range

    def of(self, array: np.ndarray) -> np.ndarray:
        return array[..., self.start : self.stop]


class Pass(NamedTuple):
    """One trip through the network. A lone channel is repeated to fill the network's input, and
    the network's outputs are averaged to make one."""

    source: Channels
    result: Channels


class Conversion(Facts):
    """Of every plane of one series."""

    passes: Annotated[tuple[Pass, ...], Field(min_length=1)]
    dtype: DType
    colour: bool
    foreign: bool = False
    """These three describe the result. A foreign one is not in its source's units."""
    headroom: Annotated[FiniteFloat, Field(ge=0)]
    """The network sees this far beyond 0 and 1. What lies further out goes around it, so a hot
    pixel or a star keeps its value and does not splash over its neighbours."""
    gain: FiniteFloat = 1.0
    """With which that excess is added to the network's output."""

    @model_validator(mode="after")
    def _tiles_the_channels(self) -> Self:
        for side in zip(*self.passes, strict=True):
            starts = [0, *(channels.stop for channels in side)]
            for start, channels in zip(starts, side, strict=False):
                if not (
                    start == channels.start < channels.stop and 0 < channels.range.span < math.inf
                ):
                    raise ValueError("its channels or ranges make no sense")
        return self

    @property
    def channels(self) -> int:
        return self.passes[-1].result.stop

    def of_channel(self, number: int) -> Self:
        """Its one pass takes only that channel."""
        source, result = self.passes[0]
        trip = Pass(Channels(number, number + 1, source.range), result)
        return self.model_copy(update={"passes": (trip,)})

    def result_range(self, own: Range) -> Range:
        """The one to show a result in, if its source is shown in `own`."""
        source, result = self.passes[0]
        return own if source.range == result.range else result.range

    def enter(self, pixels: np.ndarray, source: Channels) -> np.ndarray:
        """Those channels of (H, W, all channels), as float32 in about 0..1."""
        floats = source.of(pixels).astype(np.result_type(pixels, np.float32), order="C")
        return self.scaled(floats, pixels, source.range).astype(np.float32, copy=False)

    def scaled(self, floats: Floats, pixels: np.ndarray, scale: Range) -> Floats:
        """Uses up `floats`, an array or a tensor that is a copy of `pixels`."""
        if self.can_exceed(pixels, scale):
            floats = floats.clip(*self.limits(scale))
        if scale.black:
            floats -= scale.black
        floats /= scale.span
        return floats

    def limits(self, scale: Range) -> tuple[float, float]:
        """Of the values that the network sees."""
        return scale.black - self.headroom * scale.span, scale.white + self.headroom * scale.span

    def can_exceed(self, pixels: np.ndarray, scale: Range) -> bool:
        low, high = self.limits(scale)
        return not (pixels.dtype == np.uint8 and low <= 0 and high >= 255)

    def beyond(self, pixels: np.ndarray) -> np.ndarray:
        """Which values have an excess that goes around the network."""
        values = pixels.astype(np.result_type(pixels, np.float32))
        parts = [(source.of(values), self.limits(source.range)) for source, _ in self.passes]
        return np.dstack([(part < low) | (part > high) for part, (low, high) in parts])

    def describe(self, series: Series) -> Series:
        """The result's series, which keeps all of the source's that still holds."""
        kind = self.channels, self.dtype, self.colour
        encoded = series.tiff.indexed or series.tiff.inverted
        if kind == (series.channels, series.dtype, series.colour) and not (
            self.foreign and encoded
        ):
            return series
        if not (self.foreign or encoded):  # The same measurements, held more finely.
            return retyped(series, self.dtype)
        return recast(series, *kind)

    def finish(self, pixels: np.ndarray, source: Picture, result: Series) -> Picture:
        """Hidden values stay as they were, and no other comes to look like no-data."""
        nodata, missing, mask = result.nodata, source.missing, source.mask
        keep_from(nodata, pixels, self.passes[0].result.range.black)
        same_type = pixels.dtype == source.pixels.dtype
        if pixels.shape == source.pixels.shape and (same_type or not self.foreign):
            if source.hidden is not None:
                np.copyto(pixels, source.pixels, where=source.hidden)
        elif missing is not None:
            holes = np.asarray(missing.any(2))
            pixels[holes] = 0 if nodata is None else nodata
            mask = ~holes if result.tiff.masked else None
        return Picture(pixels, source.alpha, mask, nodata, source.entries)


def keep_from(nodata: float | None, pixels: np.ndarray, black: float) -> None:
    """Moves each value that would look like no-data by the least amount, into the range."""
    if nodata is not None and (alike := pixels == nodata).any():
        inwards = -1 if nodata > black else 1
        if pixels.dtype.kind == "f":
            pixels[alike] = np.nextafter(pixels[alike], inwards * np.inf)
        else:
            at_an_end = {np.iinfo(pixels.dtype).min: 1, np.iinfo(pixels.dtype).max: -1}
            pixels[alike] = nodata + at_an_end.get(int(nodata), inwards)
