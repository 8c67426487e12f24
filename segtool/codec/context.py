"""What is known of one level of a pyramid, laid out for the odds to read.

A level is coded in passes. Each pass takes a quarter of one band of one channel, all at once, and
sees what the passes before it left, and the slopes of the coarser picture.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.codec.wavelet import Size
from segtool.ops.arguments import Sites
from segtool.ops.odds import NEIGHBOURS, SLACK

FRACTION = 4
"""Bits after the binary point, in a mean and in all else that is not a whole number."""
GROUP = 3
"""The most channels that are coded together."""
_PHASES = (0, 0), (1, 1), (0, 1), (1, 0)
_KINDS = 5  # Of plane, for each channel: three bands and two slopes.
_REACH, _MARGIN, _LARGEST_MISS = 3, 2, 1 << 23


class Pyramid(NamedTuple):
    """How a kind of pyramid's neighbours are chosen. Distances are in tenths of a pixel."""

    places: tuple[Size, Size, Size]
    """Of each band, in a 2x2 cell of the picture."""
    to_other_band: int
    to_slope: int
    to_other_channel: int
    channel_stretch: int
    """In tenths: how much further a place in another channel counts."""
    floor: int
    """The least unit that neighbours are measured in, in 2048ths."""
    has_bases: bool
    """Whether each band of each channel has a brightness of its own."""


class Pass(NamedTuple):
    number: int
    channel: int
    band: int
    phase: int

    def of(self, band: Tensor) -> Tensor:
        row, column = _PHASES[self.phase]
        return band[..., row::2, column::2]


_PASSES = [Pass(n, *at) for n, at in enumerate(product(range(GROUP), range(3), range(4)))]


def passes(channels: int) -> list[Pass]:
    return _PASSES[: len(_PASSES) * channels // GROUP]


class Context:
    """Each plane is kept as its four phases, so that a pass reads whole vectors."""

    def __init__(self, pyramid: Pyramid, slopes: Tensor, tops: Tensor, depth: int) -> None:
        """`slopes` are (N, C, 2, h, w), and `tops` (N, C)."""
        images, channels, _, height, width = slopes.shape
        self._pyramid, self._depth, self._tops = pyramid, min(depth, 3), tops.T.contiguous()
        rows, columns = ((length + 1) // 2 + 2 * _MARGIN for length in (height, width))
        bases = 3 * channels if pyramid.has_bases else 1
        shape = images, 2 * channels * _KINDS + bases, 2, 2, rows, columns
        self._sheet = slopes.new_zeros(math.prod(shape) + SLACK)
        planes = self._sheet[:-SLACK].view(shape)[..., _MARGIN:, _MARGIN:]
        self._strides, self._bases = planes.stride(), planes[:, -bases:]
        values, misses = planes[:, :-bases].unflatten(1, (2, channels, _KINDS)).unbind(1)
        _put(values[:, :, 3:], slopes)
        _put(misses[:, :, 3:], slopes.abs().clamp_(max=_LARGEST_MISS))
        self._to_misses = channels * _KINDS * self._strides[1]
        self._offsets = _offsets(pyramid, self._strides[1:], slopes.device)

    def expect(self, brightness: Tensor, channel: int = 0, band: int = 0) -> None:
        """(N, h, w)"""
        _put(self._bases[:, 3 * channel + band], brightness)

    def sites(self, p: Pass, size: Size) -> Sites:
        """`size` is that of the pass."""
        (row, column), (image, plane, down, across, line, _) = _PHASES[p.phase], self._strides
        own = (p.channel * _KINDS + p.band) * plane
        start = own + row * down + column * across + _MARGIN * (line + 1)
        return Sites(
            self._sheet,
            start,
            len(self._bases),
            *size,
            image,
            line,
            self._offsets[p.number],
            self._to_misses,
            2 * self._to_misses + (3 * p.channel + p.band) * plane * self._pyramid.has_bases - own,
            self._tops[p.channel],
            self._pyramid.floor,
            self._depth,
        )

    def note(self, s: Sites, values: Tensor, mean: Tensor) -> None:
        """The whole numbers that a pass turned out to hold, and the mean that was predicted."""
        strides = self._to_misses, s.image_pitch, s.row_pitch, 1
        known, misses = self._sheet.as_strided((2, *values.shape), strides, s.start).unbind()
        known.copy_(values := values * (1 << FRACTION))
        misses.copy_(values.sub_(mean).abs_().clamp_(max=_LARGEST_MISS))


def slopes_of(low: Tensor) -> Tensor:
    """To the next value across, and down."""
    out = low.new_zeros(*low.shape[:2], 2, *low.shape[2:])
    out[:, :, 0, :, :-1], out[:, :, 1, :-1] = low.diff(dim=3), low.diff(dim=2)
    return out


def _put(phases: Tensor, plane: Tensor) -> None:
    for row, column in _PHASES:
        part = plane[..., row::2, column::2]
        phases[..., row, column, : part.shape[-2], : part.shape[-1]] = part


@cache
def _offsets(pyramid: Pyramid, strides: tuple[int, ...], device: torch.device) -> list[Tensor]:
    return [*torch.from_numpy(_neighbours(pyramid) @ np.array(strides)).int().to(device)]


@cache
def _neighbours(pyramid: Pyramid) -> np.ndarray:
    """(passes, NEIGHBOURS, 5): the steps to each of the nearest places that a pass can know, in
    plane, phase down, phase across, row and column."""
    steps, span = [], 2 * _REACH + 1
    channel, kind, down, across = np.indices((GROUP, _KINDS, span, span)).reshape(4, -1)
    shifts = np.stack([down, across], 1) - _REACH
    places = np.array([*pyramid.places, (0, 1), (1, 0)])
    roots = np.array([math.isqrt(100 * square) for square in range(2 * span**2 + 1)])
    for p in _PASSES:
        cells, phases = np.divmod(shifts + _PHASES[p.phase], 2)
        order = np.array([[0, 2], [3, 1]])[*phases.T]
        earlier = (kind > 2) | (4 * kind + order < 4 * p.band + p.phase)
        known = (channel < p.channel) | ((channel == p.channel) & earlier)
        length = roots[np.square(2 * shifts + places[kind] - places[p.band]).sum(1)]
        further = pyramid.to_other_channel + pyramid.channel_stretch * length // 10
        length += np.where(kind > 2, pyramid.to_slope, pyramid.to_other_band * (kind != p.band))
        length += further * (channel != p.channel)
        nearest = np.lexsort([length, ~known])[:NEIGHBOURS]
        planes = (channel - p.channel) * _KINDS + kind - p.band
        steps.append(np.column_stack([planes, phases - _PHASES[p.phase], cells])[nearest])
    return np.array(steps)
