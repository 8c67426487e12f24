"""PSNR and SSIM as scikit-image defines them, over the visible values, a tile at a time."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.devices import CPU
from segtool.images.picture import Picture
from segtool.images.values.levels import Range
from segtool.images.values.tensors import as_floats, sent_picture
from segtool.ops.similarity import similarity

BEST_PSNR = 100.0  # Stands for a perfect match, as neither a mean nor JSON can hold infinity.
_WINDOW = 7
_CPU_TILE, _GPU_TILE = 384, 2048
_FARTHEST = 1e6  # In ranges. Beyond this, squares would overflow.


class Quality(NamedTuple):
    psnr: float
    ssim: float


def psnr(mean_square: float) -> float:
    return -10 * math.log10(max(mean_square, 10 ** (-BEST_PSNR / 10)))


class Tally:
    """Scores all the planes of a file as one."""

    def __init__(self, device: torch.device = CPU) -> None:
        self._sums, self._device = np.zeros(4), device
        self._tile = _CPU_TILE if device.type == "cpu" else _GPU_TILE

    def add(self, picture: Picture, truth: Picture, ours: Range, theirs: Range) -> None:
        """Each is scaled by its range. Values that either picture hides do not count."""
        height, width = truth.size
        window = min(_WINDOW, height), min(_WINDOW, width)
        for top in range(0, height, self._tile):
            for left in range(0, width, self._tile):
                rows = slice(top, top + self._tile + window[0] - 1)
                columns = slice(left, left + self._tile + window[1] - 1)
                parts = picture.crop(rows, columns), truth.crop(rows, columns)
                self._add_tile(parts, (ours, theirs), window)

    @property
    def quality(self) -> Quality | None:
        """None if no value was visible."""
        error, values, score, windows = self._sums.tolist()
        return (
            Quality(psnr(error / values), score / windows if windows else 1.0) if values else None
        )

    def _add_tile(
        self, parts: tuple[Picture, Picture], ranges: tuple[Range, Range], window: tuple[int, int]
    ) -> None:
        x, y = torch.broadcast_tensors(*map(self._values, parts, ranges))
        visible = None
        for hidden in (part.hidden for part in parts if part.hidden is not None):
            visible = sent_picture(~hidden, self._device) * (
                torch.ones_like(x) if visible is None else visible
            )
            x, y = x.where(visible > 0, 0), y.where(visible > 0, 0)
        own = np.s_[..., : self._tile, : self._tile]
        self._sums[:2] += _weighted(
            (x - y).square_()[own], None if visible is None else visible[own]
        )
        if x.shape[2] >= window[0] and x.shape[3] >= window[1]:
            shares = None if visible is None else ops.avg_pool2d(visible, window, 1)
            self._sums[2:] += _weighted(similarity(x, y, window), shares)

    def _values(self, picture: Picture, scale: Range) -> Tensor:
        values = as_floats(sent_picture(picture.pixels, self._device))
        values = (values.sub_(scale.black) if scale.black else values).div_(scale.span)
        of_bytes = picture.pixels.dtype == np.uint8
        return (values if of_bytes else values.clamp_(-_FARTHEST, _FARTHEST)).float()


def _weighted(values: Tensor, weights: Tensor | None) -> tuple[float, float]:
    if weights is None:
        return float(values.sum()), values.numel()
    return float((values * weights).sum()), float(weights.sum())
