"""Crops where the objects are, as other microscopes might show them, and now and then a blank."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.example import Example
from segtool.images.picture import as_tensor
from segtool.tasks.objects.exposure import NOISES_IN_RANGE
from segtool.tasks.objects.teaching import BACKGROUND, MEANINGS
from segtool.tasks.parts import Numbers, per_crop
from segtool.tasks.segment.example import LabelledExample
from segtool.tasks.segment.sampler import LabelledSampler, zoomed
from segtool.tasks.value_ranges import HEADROOM

_RIVALS, _AT_AN_OBJECT = 3, 0.6
_BLANK, _NOISY, _SHADED = 0.05, 0.3, 0.3  # Shares of the crops.
_CLIPPED, _COARSEST = 0.3, 3.5
_GAMMA, _DIMMEST, _BRIGHTEST, _OFFSET, _SLOPE, _TINT = 0.3, 0.3, 2.2, 0.08, 0.25, 0.1


class ObjectBatch(NamedTuple):
    input: Tensor
    maps: Tensor
    """Inside, and depth. A whole example has its codes and its numbers here."""
    known: Tensor
    """Where each map is."""


class ObjectSampler(LabelledSampler):
    zoom = 1.6

    def __init__(self, config: Config, cache: Cache, device: torch.device) -> None:
        super().__init__(config, cache, device)
        self._meanings = torch.from_numpy(MEANINGS).to(device)

    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> ObjectBatch:
        """The maps are zoomed as the picture is, which keeps small objects in their places."""
        window = chosen["window"].unbind(1)
        x, codes = self._stock.buffer.gather(window[0], window[1], "input", "labels")
        down, across, bend, shown = chosen["shading"]
        both = torch.cat([x.permute(0, 2, 3, 1), F.embedding(codes[:, 0].int(), self._meanings)], 3)
        x, maps, known = zoomed(both.permute(0, 3, 1, 2), chosen).split([x.shape[1], 2, 2], 1)
        inside = ((chosen["rows"][..., None] >= 0) & (chosen["columns"][:, None] >= 0))[:, None]
        rows, columns = (torch.linspace(-1, 1, length, device=x.device) for length in x.shape[2:])
        x = self._relit(x * shown, chosen) + rows[:, None] * (down - bend * rows[:, None])
        x += columns * (across - bend * columns)
        x = x.add_(_noise(chances.normal(x), *chosen["noise"])).clamp_(-HEADROOM, 1 + HEADROOM)
        x = x.where(inside, self._mean).contiguous(memory_format=torch.channels_last)
        return ObjectBatch(x, maps * shown, ((known > 0.99) | (shown == 0)) & inside)

    def whole(self, example: LabelledExample, chances: Chances) -> ObjectBatch:
        assert example.target is not None
        target = as_tensor(example.target)
        marked = (target[:, :1] == BACKGROUND) | (target[:, 1:] > 0)
        return ObjectBatch(super().whole(example, chances).input, target, marked)

    def _placed(self, side: int, rng: np.random.Generator) -> tuple[Example, tuple[int, int]]:
        """Crowded pictures come more often, as the hard cases are there."""
        examples: list[Any] = self._stock.examples
        rivals = [examples[n] for n in rng.integers(len(examples), size=_RIVALS)]
        counts = np.cumsum([len(each.anchors) for each in rivals])
        example = rivals[counts.searchsorted(rng.random() * counts[-1])]
        if rng.random() < _AT_AN_OBJECT:
            return example, example.random_corner(side, rng)
        return self._anywhere(example, side, rng)

    def _lighting(self, chances: Chances) -> Numbers:
        """Contrast changes about the background, which stays where a file's range puts it."""
        blank, background = chances.happens(_BLANK), self.config.objects.background
        gamma = np.exp(chances.uniform(-_GAMMA, _GAMMA))
        gain = np.exp(np.mean(chances.uniform(*np.log([_DIMMEST, _BRIGHTEST]), 2), 1))
        offset = background - gain * abs(background) ** gamma + chances.uniform(-_OFFSET, _OFFSET)
        offset = np.where(
            blank, np.where(chances.happens(0.5), background, chances.random()), offset
        )
        slopes = (
            (blank | chances.happens(_SHADED))
            * chances.uniform(-_SLOPE, _SLOPE, 3).T
            * chances.random()
        )
        slopes[2] *= blank / 2
        offset += np.abs(slopes).sum(0) * (background < 0.25) * chances.random()
        tints = np.exp(chances.uniform(-_TINT, _TINT, self.config.model.channels))
        return {
            "terms": per_crop(gamma, 1, offset),
            "gains": (gain[:, None] * tints).astype(np.float32)[..., None, None],
            "shading": per_crop(*slopes, ~blank),
            "noise": _noise_terms(blank, chances),
        }


def _noise_terms(blank: np.ndarray, chances: Chances) -> np.ndarray:
    """A blank frame's noise is as strong as its range lets it be. It is stronger still where a
    detector's black level has cut off its lower part."""
    share = np.where(
        blank, chances.random() ** 0.3, chances.happens(_NOISY) * chances.random() ** 2
    )
    clipped = blank & chances.happens(_CLIPPED)
    grain = chances.uniform(-0.5, 1) * np.where(clipped, 1.3, np.where(blank, _COARSEST, 1))
    floor = np.where(clipped, 2.5 * chances.random() ** 2, -9)
    strength = 1.3 * share / np.where(clipped, 3.3 - floor, NOISES_IN_RANGE)
    return per_crop(strength, grain.clip(0.1), floor)


def _noise(white: Tensor, strength: Tensor, grain: Tensor, floor: Tensor) -> Tensor:
    """Blurred by a Gaussian of sigma `grain`, as by enlarging, JPEG or a denoiser."""
    places = (torch.arange(length, device=white.device) for length in white.shape[2:])
    bells = (
        ((at - at[:, None]) / grain).square_().mul_(-0.5).clamp_(min=-15).exp_() for at in places
    )
    down, across = (F.normalize(bell, dim=3) for bell in bells)
    return (down @ white @ across.mT).maximum(floor).sub_(floor.relu()).mul_(strength)
