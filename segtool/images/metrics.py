"""PSNR and SSIM as scikit-image defines them, over the visible pixels, a tile at a time."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.images.picture import Picture, to_tensor

BEST_PSNR = 100.0  # Stands for a perfect match, as neither a mean nor JSON can hold infinity.
_WINDOW = 7
_TILE = 256


class Quality(NamedTuple):
    psnr: float
    ssim: float


def psnr(mean_square: float) -> float:
    return -10 * math.log10(max(mean_square, 10 ** (-BEST_PSNR / 10)))


def compare(picture: Picture, truth: Picture) -> Quality:
    """The peak is `truth`'s white. Pixels that either picture hides do not count."""
    height, width = truth.size
    white = truth.white() if picture.deep == truth.deep else picture.white()
    window = min(_WINDOW, height), min(_WINDOW, width)
    sums = np.zeros(4)
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            area = (
                slice(top, top + _TILE + window[0] - 1),
                slice(left, left + _TILE + window[1] - 1),
            )
            ours, theirs = picture.crop(*area), truth.crop(*area)
            x, y = _planes(ours.pixels, white), _planes(theirs.pixels, truth.white())
            visible = torch.ones(theirs.size)
            for alpha in ours.alpha, theirs.alpha:
                if alpha is not None:
                    visible *= torch.from_numpy(alpha > 0)
            errors = (x - y).square_().mean((0, 1))
            sums[:2] += _weighted(errors[:_TILE, :_TILE], visible[:_TILE, :_TILE])
            if theirs.size[0] >= window[0] and theirs.size[1] >= window[1]:
                scores = _similarity(x * visible, y * visible, window)
                centres = visible[window[0] // 2 :, window[1] // 2 :]
                sums[2:] += _weighted(scores, centres[: scores.shape[0], : scores.shape[1]])
    error, pixels, score, windows = sums.tolist()
    return Quality(psnr(error / max(pixels, 1)), score / windows if windows else 1.0)


def _planes(pixels: np.ndarray, white: int) -> Tensor:
    return to_tensor(pixels, white).contiguous()


def _weighted(values: Tensor, weights: Tensor) -> tuple[float, float]:
    return float((values * weights).sum()), float(weights.sum())


def _similarity(x: Tensor, y: Tensor, window: tuple[int, int]) -> Tensor:
    """SSIM of each whole window, averaged over channels."""
    # In sums and differences, the formula needs four local means where it usually takes five.
    level = (x + y).mean()
    both = torch.cat([x + y - level, x - y])
    means, squares = (
        ops.avg_pool2d(ops.avg_pool2d(t, (window[0], 1), 1), (1, window[1]), 1)
        for t in (both, both * both)
    )
    count = window[0] * window[1]
    spread = squares.addcmul_(means, means, value=-1).mul_(count / max(count - 1, 1))
    bright, gap = (means[0] + level).square_().add_(2 * 0.01**2), means[1].square()
    varied = spread[0].add_(2 * 0.03**2)
    return ((bright - gap) * (varied - spread[1]) / ((bright + gap) * (varied + spread[1]))).mean(0)
