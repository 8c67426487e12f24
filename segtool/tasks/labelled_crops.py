"""A segmenter's training crops: placed where the labels are, and varied as new pictures will be."""

import math
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.config.architecture import Architecture
from segtool.config.tables import Config
from segtool.data.batches import Sample
from segtool.data.example import Example, turned
from segtool.images.picture import as_tensor, as_values, stored_as

_RARE, _TRIES = 0.3, 30  # The share of crops that seek out a class, and how many pictures they try.
_PLAIN = 0.2  # The share that keep their size, and their brightness: classes may differ by those.
ZOOM, _LIGHT, _TINT = 1.4, 0.25, 0.05
SMOOTH, BILINEAR, NEAREST = range(3)
_METHODS: list[dict[str, Any]] = [  # From soft to sharp.
    {"mode": "bilinear", "antialias": True},
    {"mode": "bilinear"},
    {"mode": "nearest-exact"},
]
_OVERHANG = 0.15  # Of a crop. Otherwise a picture's edges would seldom be in one.


class CropPlan(NamedTuple):
    """All that is random about a crop. Pairs are for rows and columns."""

    example: Any
    """Its number."""
    corner: Any
    span: Any
    size: Any
    """What the span is zoomed to."""
    method: Any
    offset: Any
    """Within a zoomed pixel, of the place that gives its label."""
    turn: Any
    gamma: Any
    contrast: Any
    gains: Any


def reduced(pixels: np.ndarray, labels: np.ndarray, by: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's mean, and its middle's label."""
    if by == 1:
        return pixels, labels
    starts = [np.arange(0, length, by) for length in labels.shape]
    kind, sums = np.result_type(pixels, np.float32), pixels
    for axis, length in enumerate(labels.shape):
        sums = np.add.reduceat(sums, starts[axis], axis, kind)
        sums /= np.expand_dims(np.diff(starts[axis], append=length), (1 - axis, 2))
        labels = labels.take(starts[axis] + by // 2, axis, mode="clip")
    return stored_as(sums, pixels.dtype), labels


def anchors(labels: np.ndarray) -> np.ndarray:
    """For `Example.anchors`: of each class, about the square root of its pixels."""
    rng, flat, parts = np.random.default_rng(0), labels.ravel(), []
    for label in np.flatnonzero(np.bincount(flat)[1:]) + 1:
        places = np.flatnonzero(flat == label)
        parts.append(rng.choice(places, math.isqrt(len(places))))
    places = np.concatenate(parts)
    return np.column_stack([*np.unravel_index(places, labels.shape), flat[places]]).astype(np.int32)


def entered(example: Example, config: Config) -> np.ndarray:
    """Its values, with the network's channels."""
    x = example.conversion.enter(example.input, example.conversion.passes[0].source)
    if (channels := config.model.channels) == x.shape[2]:
        return x
    return x.mean(2, keepdims=True) if channels == 1 else x.repeat(channels, 2)


def plan(examples: list[Example], config: Config, rng: np.random.Generator) -> CropPlan:
    shape, turns, largest = config.model, config.masks.turns, config.train.crop
    step = shape.shrink / shape.cached_shrink
    # Left as it is, a crop is shrunk just as the network will do it. Zooming must not only blur.
    method = BILINEAR
    if rng.random() >= _PLAIN:
        method = int(rng.random() * 2) + (step == 1)
        step *= ZOOM ** rng.uniform(-1, 1)
    side = round(largest * step)
    number, corner = _placed(examples, side, config.masks.shares, rng)
    span = [min(side, length) for length in examples[number].size]
    size = [max(min(round(length / step), largest), 1) for length in span]
    offset, turn = rng.uniform(0.3, 0.7, 2), turns[int(rng.random() * len(turns))]
    light = (1, 1, np.ones(shape.channels)) if rng.random() < _PLAIN else _lighting(shape, rng)
    return CropPlan(number, corner, span, size, method, offset, turn, *light)


def draw(examples: list[Example], config: Config, rng: np.random.Generator) -> Sample:
    """At the network's working size."""
    chosen = plan(examples, config, rng)
    crop = examples[chosen.example]._replace(anchors=None).square(chosen.corner, max(chosen.span))
    assert crop.target is not None
    whole = as_tensor(entered(crop, config))
    x, labels = as_values(F.interpolate(whole, chosen.size, **_METHODS[chosen.method])), crop.target
    for axis, (new, old) in enumerate(zip(chosen.size, crop.size, strict=True)):
        labels = labels.take(((np.arange(new) + chosen.offset[axis]) * old / new).astype(int), axis)
    if chosen.contrast != 1:
        rows = relit(torch.from_numpy(x).flatten(1), chosen.gamma, chosen.contrast, config.model)
        x = (rows.numpy() * np.tile(chosen.gains.astype(np.float32), x.shape[1])).reshape(x.shape)
    return Sample(turned(x, chosen.turn), turned(labels, chosen.turn))


def relit(
    x: Tensor, gamma: Tensor | float, contrast: Tensor | float, shape: Architecture
) -> Tensor:
    x = x * contrast + (1 - contrast) * fmean(shape.means or [0.5])
    return (x.abs() + 1e-6).log_().mul_(gamma).exp_().copysign_(x)


def _placed(
    examples: list[Example], side: int, shares: list[float], rng: np.random.Generator
) -> tuple[int, tuple[int, int]]:
    """An example's number, and a crop's corner in it."""
    example = examples[chosen := int(rng.random() * len(examples))]
    if rng.random() < _RARE:
        wanted = 1 + rng.choice(len(shares), p=(need := np.power(shares, -0.5)) / need.sum())
        for number in rng.integers(len(examples), size=_TRIES):
            if len(places := (other := examples[number]).anchors_of(wanted)):
                return int(number), other._replace(anchors=places).random_corner(side, rng)
    top, left = (
        max(min(int(rng.uniform(-_OVERHANG * side, max(room, 0) + _OVERHANG * side)), room), 0)
        for room in (length - side for length in example.size)
    )
    held = example.square((top, left), side).anchors
    return chosen, (top, left) if held is not None and len(held) else example.random_corner(
        side, rng
    )


def _lighting(shape: Architecture, rng: np.random.Generator) -> tuple[float, float, np.ndarray]:
    """Faint contrast would drown in a change of exposure, so it gets less of one."""
    mean = fmean(shape.means or [0.5])
    strength = min(2 * fmean(shape.spreads or [0.25]) / max(abs(mean), 1e-6), 1)
    gamma, gain, contrast = np.exp(
        rng.uniform(-_LIGHT, _LIGHT, 3) * [strength, strength, 0.5]
    ).tolist()
    return gamma, contrast, gain * np.exp(strength * rng.uniform(-_TINT, _TINT, shape.channels))
