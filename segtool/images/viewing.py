"""Any values as bytes to look at."""

import numpy as np

from segtool.errors import UsageError
from segtool.images.formats.axes import channel_in, choices
from segtool.images.formats.read import ImageFile
from segtool.images.picture import Picture, stored_as
from segtool.images.values.levels import BYTE, Range, measure

_ROWS_AT_ONCE = 256


def as_bytes(pixels: np.ndarray, scale: Range) -> np.ndarray:
    """Up to three channels, stretched to show that range."""
    out = np.empty(pixels[..., :3].shape, np.uint8)
    for rows in (slice(top, top + _ROWS_AT_ONCE) for top in range(0, len(out), _ROWS_AT_ONCE)):
        values = (pixels[rows, :, :3] - np.float64(scale.black)) * (255 / scale.span)
        out[rows] = stored_as(values, out.dtype)
    return out


def to_paint_on(file: ImageFile, number: int, channel: int | str | None) -> Picture:
    """The plane with that number from 1. Each channel is stretched, unless it is a photograph."""
    if number > len(file):
        raise UsageError(f"{file.path} has no plane {number}: its last is {len(file)}")
    series, picture = file.series_of(number - 1), file.read(number - 1)
    if channel not in (None, "all") and series.channels > 1:
        shown = [channel_in(file, series, channel or 1)]
    elif len(shown := [*range(series.channels)]) > 3:
        raise UsageError(f"{file.path} has too many channels to show: {choices(file, series)}")
    pixels, levels, layers = picture.filled(), measure(picture), []
    for place in shown:
        own, plain = levels[place], series.colour and series.dtype == "uint8" and len(shown) > 1
        scale = Range(own.low, own.high) if own and own.low < own.high and not plain else BYTE
        layers.append(as_bytes(pixels[..., place : place + 1], scale))
    return Picture(np.dstack([*layers, *layers[:1] * (len(layers) == 2)]))
