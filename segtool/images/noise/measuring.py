"""Measuring a picture's noise from the picture alone.

Noise is taken to be a field of unit strength, with any correlation between neighbours and between
channels, times a strength that depends on each channel's brightness.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segtool import ops
from segtool.images.noise.making import banded_field, filtered_field, separate_fields
from segtool.images.picture import as_tensor

_BLOCK, _CELL = 32, 8  # Spectra come from blocks, and strengths from the smaller cells.
_FLAT_SHARE, _FEWEST_BLOCKS, _MOST_BLOCKS = 0.12, 6, 48
_LEVELS, _CELLS_PER_LEVEL = (0, 0.1, 0.22, 0.36, 0.5, 0.64, 0.78, 0.9, 0.97, 1), 16
_QUIET = 0.25  # The quantile of cells that is taken to hold noise and nothing else.
_QUIETEST, _LEEWAY = 0.02, 1.25  # Noise is not much stronger than the cells at this one suggest.
_EVEN = 0.75  # Where those are typically weaker than this share of the others, it is texture.
_HIGHLIGHT = 0.8
_CORRELATED, _BANDED = 0.2, 0.015
_SMALL_BLOCK, _WHITE, _WHITE_SHARE = 16, 0.08, 0.04
_MIXED = 16  # Blocks in one field.
_TINY = 1e-12

Strengths = tuple[np.ndarray, np.ndarray]
"""For each channel, some brightnesses; and the grain's power in the quiet cells there, and in the
quietest."""


@dataclass(frozen=True, eq=False)
class Noise:
    levels: np.ndarray
    sigmas: np.ndarray
    """Both (channels, points): the strength at each brightness, with about as many pixels each."""
    blocks: Tensor
    """(count, channels, side, side): samples of the field."""
    clipped: tuple[bool, bool]
    """Whether values stop at 0, and at 1."""

    @property
    def sigma(self) -> float:
        """Over the whole picture."""
        return float(np.sqrt(np.mean(self.sigmas**2)))

    @property
    def typical(self) -> float:
        """At a typical brightness. In the brightest cells, stars and the like pass for noise."""
        return float(np.median(self.sigmas))

    @property
    def correlation(self) -> float:
        """Between a pixel and its four neighbours."""
        return (_along_rows(self.blocks, 1) + _along_rows(self.blocks.mT, 1)) / 2

    @cached_property
    def independent(self) -> bool:
        """From pixel to pixel, but for any banding."""
        return _is_independent(self.blocks)

    @property
    def growth(self) -> float:
        """How much stronger it is in the bright parts than in the dark ones."""
        third = max(self.sigmas.shape[1] // 3, 1)
        return float(
            (self.sigmas[:, -third:].mean() + _TINY) / (self.sigmas[:, :third].mean() + _TINY)
        )

    @property
    def additive(self) -> bool:
        """Whether it is independent, and as strong at any brightness where nothing clips it."""
        free = np.minimum(self.levels, 1 - self.levels) > 1.5 * self.sigmas
        levels, sigmas = self.levels[free], self.sigmas[free]
        if len(levels) < 3 or levels.max() < 1.8 * levels.min() or not sigmas.all():
            return False
        power = np.polyfit(np.log(levels), np.log(sigmas), 1)[0]  # It is a half for photons.
        return bool(abs(power) < 0.2 and self.independent)

    def strength(self, clean: np.ndarray) -> np.ndarray:
        """For each of the (H, W, channels) values."""
        columns = zip(np.moveaxis(clean, 2, 0), self.levels, self.sigmas, strict=True)
        return np.stack([np.interp(*column) for column in columns], 2, dtype=np.float32)

    def field(self, side: int, rng: np.random.Generator) -> np.ndarray:
        """(side, side, channels) of unit strength. It wraps around."""
        blocks = self.blocks
        if self.independent:  # Their spectrum would bring the faint texture that even they hold.
            grain = _grain(blocks, 1) if blocks.shape[-1] > 2 else blocks
            return banded_field(grain, _banding(blocks), _banding(blocks.mT), side, rng)
        mixed = blocks[rng.permutation(len(blocks))[:_MIXED]]
        return filtered_field(mixed, side, rng).permute(1, 2, 0).contiguous().numpy()


def measure_noise(values: np.ndarray, shown: np.ndarray | None = None) -> Noise:
    """Of float32 (H, W, channels). Hidden areas, and those that do not vary, are ignored."""
    x = as_tensor(values)[0]
    usable = torch.ones(x.shape[1:]) if shown is None else torch.from_numpy(shown.all(2)).float()
    clipped = bool((x < 0).float().mean() < 1e-4), bool((x > 1).float().mean() < 1e-4)
    if min(x.shape[1:]) < _CELL + 4:
        none = np.zeros((len(x), 1))
        return Noise(none, none, torch.ones(1, len(x), 1, 1), clipped)
    finest = _strengths(x, usable, 1)
    blocks = _flat_blocks(x, usable, finest)
    if not _is_independent(blocks) and (white := _white_blocks(x, usable, finest)) is not None:
        blocks = white
    # Correlated noise has little of its power at the finest scale, so it is measured at the next.
    step = 1 if _is_independent(blocks) else 2
    levels, grains = finest if step == 1 else _strengths(x, usable, step)
    unit = separate_fields(blocks)
    scales = _quantiles(_cells(_grain(unit, step).square()).flatten(1)).numpy()
    quiet, quietest = np.sqrt(grains / (scales[..., None] + _TINY))
    return Noise(levels, _less_texture(levels, quiet, quietest), blocks, clipped)


def typical_sigma(values: np.ndarray, shown: np.ndarray | None) -> float:
    """The median over the cells of (H, W, channels) that are shown."""
    powers = ops.avg_pool2d(as_tensor(values**2).mean(1), 2 * _CELL, ceil_mode=True)
    if shown is not None:
        shares = ops.avg_pool2d(as_tensor(shown).float().mean(1), 2 * _CELL, ceil_mode=True)
        powers = powers[shares >= shares.max()]
    return float(powers.median().sqrt())


def _grain(x: Tensor, step: int) -> Tensor:
    """Second differences both ways, which keep little of a picture. It loses `step` all round."""
    rows = (x[..., : -2 * step, :] + x[..., 2 * step :, :]).sub_(x[..., step:-step, :], alpha=2)
    return (rows[..., : -2 * step] + rows[..., 2 * step :]).sub_(rows[..., step:-step], alpha=2)


def _cells(x: Tensor) -> Tensor:
    return ops.avg_pool2d(x, _CELL)


def _quantiles(powers: Tensor) -> Tensor:
    return powers.quantile(torch.tensor([_QUIET, _QUIETEST]), 1)


def _less_texture(levels: np.ndarray, quiet: np.ndarray, quietest: np.ndarray) -> np.ndarray:
    """Noise is as strong in one place as in another of its brightness, and texture is not. Near
    black and white, clipping makes noise uneven too."""
    free = (levels > 2 * quiet) & (levels < _HIGHLIGHT) & (quiet > 0)
    if not free.any():
        return quiet
    evenness = min(float(np.median(quietest[free] / quiet[free])) / _EVEN, 1)
    return np.where(free, np.minimum(quiet, _LEEWAY * quietest), quiet) * evenness**3


def _strengths(x: Tensor, usable: Tensor, step: int) -> Strengths:
    inner = np.s_[..., step:-step, step:-step]
    means, powers = _cells(x[inner]).flatten(1), _cells(_grain(x, step).square()).flatten(1)
    counted = (_cells(usable[None][inner]).flatten() > 0.999) & (powers.sum(0) > 0)
    if counted.any():
        means, powers = means[:, counted], powers[:, counted]
    means, order = means.sort(1)
    powers, count = powers.gather(1, order), means.shape[1]
    edges = [0]
    for edge in (round(share * count) for share in _LEVELS[1:-1]):
        if min(edge - edges[-1], count - edge) >= _CELLS_PER_LEVEL:
            edges.append(edge)
    groups = [slice(*ends) for ends in zip(edges, [*edges[1:], count], strict=True)]
    levels = torch.stack([means[:, group].median(1).values for group in groups], 1)
    grains = torch.stack([_quantiles(powers[:, group]) for group in groups], 2)
    return levels.numpy(), grains.numpy()


def _blocks(
    x: Tensor, usable: Tensor, strengths: Strengths, side: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each less a quadratic, at unit strength; and maps of how much more than its grain it holds,
    and of whether it shows any noise."""
    stride = max(side // 2, math.isqrt(x[0].numel() // 2000))
    tiles = x.unfold(1, side, stride).unfold(2, side, stride)
    blocks = tiles.flatten(3).flatten(1, 2).transpose(0, 1)
    means, basis = blocks.mean(2), _quadratics(side)
    blocks = (blocks - blocks @ basis @ basis.T).unflatten(2, (side, side))
    powers, grains = (b.square().mean((2, 3)) for b in (blocks, _grain(blocks, 1)))
    columns = zip(means.T.numpy(), strengths[0], strengths[1][0], strict=True)
    expected = torch.from_numpy(np.sum([np.interp(*column) for column in columns], 0)).float()
    # Saturated, blank and hidden blocks look flat for want of noise.
    valid = (grains.sum(1) > 0.4 * expected) & (powers.sum(1) > _TINY)
    valid &= F.avg_pool2d(usable[None], side, stride).flatten() > 0.999
    excess = ((powers.sum(1) + _TINY) / (expected + _TINY)).log()
    units = blocks / (powers[..., None, None] + _TINY).sqrt()
    return units, excess.view(tiles.shape[1:3]), valid.view(tiles.shape[1:3])


def _white_blocks(x: Tensor, usable: Tensor, strengths: Strengths) -> Tensor | None:
    """Detail only adds correlation. So if some small blocks have none, neither has the noise, even
    where no large block is free of detail."""
    blocks, _, valid = _blocks(x, usable, strengths, min(_SMALL_BLOCK, *x.shape[1:]))
    blocks = blocks[valid.flatten()]
    along = [(b[..., 1:] * b[..., :-1]).mean((1, 2, 3)) for b in (blocks, blocks.mT)]
    white = blocks[torch.maximum(*along) < _WHITE]
    if len(white) < max(_FEWEST_BLOCKS, _WHITE_SHARE * len(blocks)):
        return None
    return white[:: -(-len(white) // _MOST_BLOCKS)]


def _flat_blocks(x: Tensor, usable: Tensor, strengths: Strengths) -> Tensor:
    """Those with the least in them beside their grain."""
    for side in _BLOCK, _SMALL_BLOCK, _CELL:  # What is visible may be too narrow for a large one.
        blocks, excess, valid = _blocks(x, usable, strengths, min(side, *x.shape[1:]))
        if valid.any() or usable.all():
            break
    excess = excess.where(valid, excess.median())
    # Judging a block partly by its neighbours keeps from choosing those whose noise is weak.
    around = F.avg_pool2d(excess[None], 5, 1, 2, count_include_pad=False)[0]
    scores = (excess + 2 * around).where(valid, math.inf).flatten()
    count = int(np.clip(_FLAT_SHARE * int(valid.sum()), _FEWEST_BLOCKS, _MOST_BLOCKS))
    return blocks[scores.argsort(stable=True)[: max(min(count, int(valid.sum())), 1)]]


@cache
def _quadratics(side: int) -> Tensor:
    """An orthonormal basis, (side * side, 6)."""
    y, x = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2).T
    return torch.linalg.qr(torch.stack([x**0, x, y, x * x, x * y, y * y], 1))[0]


def _is_independent(blocks: Tensor) -> bool:
    return all(abs(_along_rows(b, 1) - _banding(b)) < _CORRELATED for b in (blocks, blocks.mT))


def _banding(blocks: Tensor) -> float:
    """The share of the variance that whole rows have in common. Texture spans several rows."""
    if blocks.shape[-1] < 16:
        return 0.0
    share = fmean(_along_rows(blocks, lag) - _along_rows(blocks, lag, 2) for lag in (5, 8, 11))
    return share if share > _BANDED else 0.0


def _along_rows(blocks: Tensor, lag: int, down: int = 0) -> float:
    """The correlation with the pixel that far to the right, and below."""
    if (side := blocks.shape[-1]) <= lag:
        return 0.0
    product = blocks[..., : side - down, :-lag] * blocks[..., down:, lag:]
    return float(product.mean() / (blocks.square().mean() + _TINY))
