"""A file's range follows from its own values, so its gain, offset and type make no difference."""

from collections.abc import Iterator

import numpy as np

from segtool.images.formats.read import ImageFile
from segtool.images.picture import Picture, scattered
from segtool.images.series import Series
from segtool.images.values.levels import Levels, Range, measure, typical
from segtool.tasks.value_ranges import of_channel

NOISES_IN_RANGE = 12
"""At least, so that a blank frame stays blank."""
_FEWEST_LEVELS = 8.0
_TAIL, _EMPTY = 3.1, 4  # In noises: how far out the brightest thousandth lies, and at most.


def own_range(file: ImageFile, series: Series, channel: int | None, background: float) -> Range:
    """In a faint one, the median stands at the share `background`, as it did in training."""
    levels, noise = levels_of(file, series, channel)
    # A nearly empty frame's brightest thousandth is still noise.
    high = levels.peak if levels.high - levels.middle < _EMPTY * noise else levels.high
    # Noise of any grain reaches as far on one side of the median as on the other.
    noise = max(noise, min(levels.high - levels.middle, levels.middle - levels.low) / _TAIL)
    rounding = _FEWEST_LEVELS
    if series.dtype.startswith("float"):
        rounding *= float(np.finfo(series.dtype).eps) * abs(high) + 1e-30
    span = max(high - levels.low, NOISES_IN_RANGE * noise, rounding)
    spare = span - (high - levels.low)
    black = min(max(levels.middle - background * span, levels.low - spare), levels.low)
    return Range(black, black + span)


def levels_of(file: ImageFile, series: Series, channel: int | None) -> tuple[Levels, float]:
    """And the noise's standard deviation."""
    levels, noises = file.surveyed(series, _survey)
    noise = noises.mean() if channel is None else noises[channel]
    return of_channel(levels, channel) or Levels(0, 0, 0, 0), float(noise)


def _survey(pictures: Iterator[Picture]) -> tuple[list[Levels | None], np.ndarray]:
    planes, noises = [], []
    for picture in pictures:
        planes.append(measure(picture))
        rows = scattered(picture.filled(), 128)[::4].astype(np.result_type(picture.pixels, "f4"))
        changes = np.abs(np.diff(rows, axis=1, append=rows[:, -1:]))
        noises.append(changes.mean((0, 1), dtype=float) * np.sqrt(np.pi) / 2)
    return [*map(typical, zip(*planes, strict=True))], np.median(noises, 0)
