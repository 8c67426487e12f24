"""PSNR and SSIM as scikit-image defines them, over the visible values, a tile at a time."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.images.levels import Range
from segtool.images.picture import Picture

BEST_PSNR = 100.0  # Stands for a perfect match, as neither a mean nor JSON can hold infinity.
_WINDOW = 7
_TILE = 256
_FARTHEST = 1e6  # In ranges. Beyond this, squares would overflow.


class Quality(NamedTuple):
    psnr: float
    ssim: float


def psnr(mean_square: float) -> float:
    return -10 * math.log10(max(mean_square, 10 ** (-BEST_PSNR / 10)))


class Tally:
    """Scores all the planes of a file as one."""

    def __init__(self) -> None:
        self._sums = np.zeros(4)

    def add(self, picture: Picture, truth: Picture, ours: Range, theirs: Range) -> None:
        """Each is scaled by its range. Values that either picture hides do not count."""
        height, width = truth.size
        window = min(_WINDOW, height), min(_WINDOW, width)
        for top in range(0, height, _TILE):
            for left in range(0, width, _TILE):
                rows = slice(top, top + _TILE + window[0] - 1)
                columns = slice(left, left + _TILE + window[1] - 1)
                parts = picture.crop(rows, columns), truth.crop(rows, columns)
                self._add_tile(parts, (ours, theirs), window)

    @property
    def quality(self) -> Quality:
        error, values, score, windows = self._sums.tolist()
        return Quality(psnr(error / max(values, 1)), score / windows if windows else 1.0)

    def _add_tile(
        self, parts: tuple[Picture, Picture], ranges: tuple[Range, Range], window: tuple[int, int]
    ) -> None:
        x, y = torch.broadcast_tensors(*map(_planes, parts, ranges))
        visible = torch.ones(x.shape)
        for part in parts:
            if part.hidden is not None:
                visible *= torch.from_numpy(~part.hidden).permute(2, 0, 1)
                x, y = x.where(visible > 0, 0), y.where(visible > 0, 0)
        errors = (x - y).square_()
        self._sums[:2] += _weighted(errors[:, :_TILE, :_TILE], visible[:, :_TILE, :_TILE])
        if x.shape[1] >= window[0] and x.shape[2] >= window[1]:
            scores = _similarity(x[None], y[None], window)
            shares = torch.ones_like(scores) if visible.all() else _local_means(visible, window)
            self._sums[2:] += _weighted(scores, shares)


def _planes(picture: Picture, scale: Range) -> Tensor:
    pixels = picture.pixels.transpose(2, 0, 1)
    values = torch.from_numpy(pixels.astype(np.result_type(pixels, np.float32), order="C"))
    return values.sub_(scale.black).div_(scale.span).clamp_(-_FARTHEST, _FARTHEST).float()


def _weighted(values: Tensor, weights: Tensor) -> tuple[float, float]:
    return float((values * weights).sum()), float(weights.sum())


def _local_means(x: Tensor, window: tuple[int, int]) -> Tensor:
    return ops.avg_pool2d(ops.avg_pool2d(x, (window[0], 1), 1), (1, window[1]), 1)


def _similarity(x: Tensor, y: Tensor, window: tuple[int, int]) -> Tensor:
    """SSIM of each whole window of each channel."""
    # In sums and differences, the formula needs four local means where it usually takes five.
    level = (x + y).clamp_(0, 2).mean()
    both = torch.cat([x + y - level, x - y])
    means, squares = _local_means(both, window), _local_means(both * both, window)
    count = window[0] * window[1]
    spread = squares.addcmul_(means, means, value=-1).clamp_(min=0).mul_(count / max(count - 1, 1))
    bright, gap = (means[0] + level).square_().add_(2 * 0.01**2), means[1].square()
    varied = spread[0].add_(2 * 0.03**2)
    return (bright - gap) / (bright + gap) * ((varied - spread[1]) / (varied + spread[1]))
