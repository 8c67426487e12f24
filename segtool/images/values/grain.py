"""How fine a file's noise is beside its values, which decides how closely a denoiser must look."""

import math
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

import numpy as np

from segtool.images.picture import Picture, scattered
from segtool.images.values.levels import Range

DIM_BYTES = Range(0, 31)
"""Bytes that stay within this would look black, so they are counts and not a picture to view."""
_BLOCK, _TAIL = 16, 0.001
_FEW = 1.5  # With less noise, rounding a denoised result adds as much error as is left in it.
_SIGMAS = 40  # In a range whose noise is plain to a denoiser, or up to twice as many.
_MARGIN = 1.3  # For what lies below the background.
_BULK = 0.8  # The share of the values that must stay within a narrowed range.


class Grain(NamedTuple):
    """Of one channel. All but the last are those of a typical plane."""

    sigma: float
    quiet: float
    """The noise in a typical block, and in those with least detail."""
    dark: float
    bulk: float
    bright: float

    @staticmethod
    def overall(channels: list["Grain"]) -> "Grain":
        sigmas, quiets, darks, bulks, brights = zip(*channels, strict=True)
        return Grain(max(sigmas), median(quiets), min(darks), max(bulks), max(brights))

    def is_few_counts(self, dtype: str) -> bool:
        fills_bytes = dtype == "uint8" and self.bright > DIM_BYTES.white
        return 0 < self.sigma <= _FEW and np.dtype(dtype).kind != "f" and not fills_bytes

    def narrowed(self, scale: Range) -> Range:
        """A few bright things can make a range so wide that the noise is lost in it. They are far
        above the noise, and may go around the network."""
        if not self.quiet:
            return scale
        wanted = max(_SIGMAS * self.quiet, _MARGIN * (self.bulk - self.dark))
        span = 2.0 ** math.ceil(math.log2(wanted))
        if span > scale.span / 1.5:
            return scale
        black = (math.floor(16 * self.dark / span) - 2) * span / 16
        return Range(black, black + span)


def measure_grain(pictures: Iterable[Picture]) -> list[Grain]:
    """For each channel."""
    planes = np.array([*map(_measured, pictures)])
    columns = *np.median(planes[:, :-1], 0), planes[:, -1].max(0)
    return [Grain(*row) for row in np.transpose(columns).tolist()]


def _measured(picture: Picture) -> np.ndarray:
    values = scattered(picture.filled(), 96).astype(np.float64)
    if min(values.shape[:2]) < 3:
        return np.zeros((len(Grain._fields), picture.channels))
    # Differences along a diagonal, which a slope hardly shows in.
    steps = (values[2:, 2:] - values[:-2, :-2]) / math.sqrt(2)
    height, width = (min(_BLOCK, length) for length in steps.shape[:2])

    def blocks(x: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(x, (height, width), (0, 1))[
            ::height, ::width
        ]

    sigmas, means = blocks(steps).std((3, 4)), np.median(blocks(values[1:-1, 1:-1]), (3, 4))
    sigma = np.median(sigmas, (0, 1))
    # Blocks with no noise are padding, or hidden.
    real = sigmas >= sigma / 8
    robust = np.median(blocks(np.abs(steps)), (3, 4)) / 0.6745
    quiet = np.nanquantile(np.where(real, robust, np.nan), 0.25, (0, 1))
    dark = np.where(real, means, np.inf).min((0, 1))
    return np.stack([sigma, quiet, dark, *np.quantile(values, [_BULK, 1 - _TAIL], (0, 1))])
