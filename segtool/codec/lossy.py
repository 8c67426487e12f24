"""The lossy pyramid: a wavelet of decorrelated channels, rounded to one step."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segtool import ops
from segtool.codec import distribution
from segtool.codec.context import FRACTION, GROUP, Context, Pass, Pyramid, slopes_of
from segtool.codec.distribution import NARROWEST, PER_OCTAVE, SHAPES, SPREADS
from segtool.model.network import MID_GREY
from segtool.ops.arguments import Sites

MENDER_INPUTS, MENDER_OUTPUTS = 5 * GROUP + 1, 4 * GROUP
PRICE = 0.1
"""Of a bit, as a squared error in steps."""
_PYRAMID = Pyramid(((0, 1), (1, 0), (1, 1)), 18, 18, 12, 3, floor=256, has_bases=False)
_DISTANCES = 64  # In eighths of a step.


class LossyLevel:
    def __init__(self, low: Tensor, bands: Sequence[Tensor], steps: Tensor, depth: int) -> None:
        """`low` is the decoded coarser picture, and `steps` (N,) says how many span its range.
        Both are integers with FRACTION bits."""
        self.bands, tops = bands, steps[:, None].expand(low.shape[:2])
        self.context = Context(_PYRAMID, slopes_of(low.int()) * 5 + 8 >> 4, tops, depth)
        self.context.expect(low[:, 0] >> depth + 1)

    def open(self, p: Pass) -> tuple[Sites, Tensor]:
        """The pass's sites, and a view of its part of `bands`."""
        values = p.of(self.bands[p.band][:, p.channel])
        return self.context.sites(p, (values.shape[1], values.shape[2])), values


def colour_axes(pixels: np.ndarray) -> np.ndarray:
    """The rows of an orthonormal matrix, along which (H, W, C) pixels vary most, then less."""
    channels, step = pixels.shape[2], max(pixels[..., 0].size >> 15, 1)
    rows = pixels[:: min(step, max(len(pixels) // 16, 1))].astype(np.float64)
    changes = np.diff(rows, axis=1).reshape(-1, channels)
    spread = changes.T @ changes
    # A little of the usual axes settles what the picture leaves open.
    usual = np.cos(np.outer(np.arange(channels), np.arange(channels) + 0.5) * np.pi / channels)
    spread = spread / (spread.trace() or 1) + 1e-6 * usual.T * 4.0 ** -np.arange(channels) @ usual
    axes = np.linalg.eigh(spread)[1].T[::-1]
    return np.asarray(axes * np.where((axes * usual).sum(1, keepdims=True) < 0, -1, 1))


def rounded(values: Tensor) -> Tensor:
    """Much as `chosen`, with no odds."""
    return (values.abs() + 0.36).floor_().copysign_(values)


def chosen(values: Tensor, odds: Tensor) -> Tensor:
    """The nearest whole numbers, or those a step nearer their means if that saves enough bits.
    `odds` are from `ops.odds`."""
    nearest = values.round()
    away = nearest - odds[0] / (1 << FRACTION)
    place = odds[3] * _DISTANCES + (away.abs() * 8).clamp_(max=_DISTANCES - 1).int()
    limits = _limits(values.device).index_select(0, place.flatten()).view_as(values)
    return (nearest - (side := away.sign_()) * ((nearest - values).mul_(side) > limits)).int()


def corrections(
    mender: Callable[[Tensor], Tensor], low: Tensor, bands: Sequence[Tensor], steps: Tensor
) -> list[Tensor]:
    """What the SegNet would add to the finest level's coarse picture and bands. All are in steps,
    and `steps` (N, 1, 1, 1) says how many span the range."""
    (images, channels, height, width), parts = low.shape, [low, *bands]
    x = low.new_zeros(images, MENDER_INPUTS, height, width)
    groups = x[:, :-1].unflatten(1, (5, GROUP))[:, :, :channels]
    around = ops.avg_pool2d(F.pad(low, (1, 1, 1, 1), "replicate"), 3, 1)
    for group, part in zip(groups.unbind(1), [low - around, *bands], strict=False):
        group[..., : part.shape[2], : part.shape[3]] = part / (part.abs().mul_(0.25).add_(1))
    groups[:, 4], x[:, -1:] = low / steps, (steps.clamp(max=256).log() - 3) / 2
    groups[:, 4, 0] -= 1.5
    y = mender(x.contiguous(memory_format=torch.channels_last).add_(MID_GREY))
    out = ((y - MID_GREY) / 4).contiguous().unflatten(1, (4, GROUP))[:, :, :channels]
    return [out[:, i, :, : part.shape[2], : part.shape[3]] for i, part in enumerate(parts)]


@cache
def _limits(device: torch.device) -> Tensor:
    """For each table and distance from the mean: how far a value must have been rounded outwards
    for the next number inwards to be the better buy."""
    spreads = (torch.arange(SPREADS) / PER_OCTAVE + NARROWEST)[:, None, None]
    shapes, away = (torch.arange(8.0) - SHAPES // 2)[:, None], torch.arange(_DISTANCES) / 8
    away, spreads, shapes = torch.broadcast_tensors(away + 1 / 32, spreads, shapes)
    far, near = (distribution.bits(x, spreads, shapes) for x in (away, away - 1))
    return ((1 - PRICE * (far - near)) / 2).flatten().to(device)
