"""Where a picture's values lie, and the range of them that a network sees as 0 to 1."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from segtool.images.picture import Picture

_SITES = 100_000
_TAIL = 0.001
_OVERSHOOT = 0.1  # Of a range. Noise that pokes this far out does not double it.


class Range(NamedTuple):
    black: float
    white: float

    @property
    def span(self) -> float:
        return self.white - self.black


BYTE = Range(0, 255)


class Levels(NamedTuple):
    """Hot pixels, hot lines, no-data and flat borders are ignored."""

    low: float
    middle: float
    high: float
    peak: float


def measure(picture: Picture) -> list[Levels | None]:
    """Of each channel. None for one that shows nothing."""
    height, width = picture.size
    step = max(1, math.isqrt(height * width // _SITES))
    # The median of three pixels on a diagonal is blind to a bad pixel, row or column.
    reach = 2 if min(height, width) > 2 else 0
    areas = [
        np.s_[i : height - reach + i : step, i : width - reach + i : step]
        for i in (0, reach // 2, reach)
    ]
    a, b, c = (picture.pixels[area] for area in areas)
    medians = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    shown = np.ones(medians.shape, bool)
    for area in areas if picture.hidden is not None else ():
        shown &= ~picture.hidden[area]  # type: ignore[index]
    return [_levels(medians[..., i][shown[..., i]]) for i in range(picture.channels)]


def typical(group: Iterable[Levels | None]) -> Levels | None:
    """Of several frames. Up to a quarter may be far brighter, and three quarters far dimmer."""
    if not (known := [levels for levels in group if levels]):
        return None
    columns = zip(zip(*known, strict=True), (0.25, 0.5, 0.75, 1), strict=True)
    return Levels(*(float(np.quantile(values, q, method="nearest")) for values, q in columns))


def overall(group: Iterable[Levels | None]) -> Levels | None:
    """Of several channels together."""
    if not (known := [levels for levels in group if levels]):
        return None
    lows, middles, highs, peaks = zip(*known, strict=True)
    return Levels(min(lows), float(np.median(middles)), max(highs), max(peaks))


def enclosing(levels: Levels | None, dtype: str) -> Range:
    """A power of two wide, so that like pictures get the very same range and 12-bit data gets
    0 to 4095. It starts at zero unless that would waste much of it."""
    if dtype == "uint8":
        return BYTE
    low, _, high, _ = levels or (0, 0, 1, 1)
    whole = np.dtype(dtype).kind != "f"
    from_zero = -_OVERSHOOT * high <= low <= high / 3
    least = 16 if whole else max(abs(high) * 1e-5, 1e-30)
    span = 2.0 ** math.ceil(
        math.log2(max((high - low * (not from_zero)) / (1 + _OVERSHOOT), least))
    )
    black = 0.0 if from_zero else round(low / (span / 16)) * (span / 16)
    return Range(black, black + span - whole)


def white_level(levels: Levels | None) -> Range:
    """The first of 8, 10, 12, 14 and 16 bits that holds the peak, unless that is a far outlier."""
    _, _, high, peak = levels or (0, 0, 0, 0)
    used = int(peak if peak < 4 * high else high).bit_length()
    return Range(0, (1 << max(8, used + used % 2)) - 1)


def _levels(values: np.ndarray) -> Levels | None:
    if not values.size:
        return None
    values = values.astype(np.float64)
    least, most = values.min(), values.max()
    # An undeclared border, like a saturated patch, is all at one of the two extremes.
    inner = values[(values > least) & (values < most)]
    if inner.size and inner.min() < inner.max():
        values = inner
    low, middle, high = np.quantile(values, [_TAIL, 0.5, 1 - _TAIL]).tolist()
    return Levels(low, middle, high, float(most))
