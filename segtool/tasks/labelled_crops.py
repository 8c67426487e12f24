"""A segmenter's training crops: placed where the labels are, and varied as new pictures will be."""

import math
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from segtool.config.sections import Config, ModelConfig
from segtool.data.batches import Sample
from segtool.data.example import Example, turned
from segtool.images.picture import as_tensor, as_values, stored_as

_RARE, _TRIES = 0.3, 30  # The share of crops that seek out a class, and how many pictures they try.
_PLAIN = 0.2  # The share that keep their size, and their brightness: classes may differ by those.
_ZOOM, _LIGHT, _TINT = 1.4, 0.25, 0.05
_METHODS: list[dict[str, Any]] = [  # From soft to sharp.
    {"mode": "bilinear", "antialias": True},
    {"mode": "bilinear"},
    {"mode": "nearest-exact"},
]
_OVERHANG = 0.15  # Of a crop. Otherwise a picture's edges would seldom be in one.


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


def draw(examples: list[Example], config: Config, rng: np.random.Generator) -> Sample:
    """At the network's working size."""
    shape, turns = config.model, config.masks.turns
    step = shape.shrink / shape.cached_shrink
    # Left as it is, a crop is shrunk just as the network will do it. Zooming must not only blur.
    method: dict[str, Any] = {"mode": "bilinear"}
    if rng.random() >= _PLAIN:
        method = _METHODS[int(rng.random() * 2) + (step == 1)]
        step *= _ZOOM ** rng.uniform(-1, 1)
    crop = _placed(examples, round(config.train.crop * step), config.masks.shares, rng)
    assert crop.target is not None
    size = [max(min(round(length / step), config.train.crop), 1) for length in crop.size]
    x = as_values(F.interpolate(as_tensor(entered(crop, config)), size, **method))
    labels = crop.target
    for axis, (new, old) in enumerate(zip(size, crop.size, strict=True)):
        labels = labels.take(
            ((np.arange(new) + rng.uniform(0.3, 0.7)) * old / new).astype(int), axis
        )
    turn = turns[int(rng.random() * len(turns))]
    x = x if rng.random() < _PLAIN else _relit(x, shape, rng)
    return Sample(turned(x, turn), turned(labels, turn))


def _placed(
    examples: list[Example], side: int, shares: list[float], rng: np.random.Generator
) -> Example:
    example = examples[int(rng.random() * len(examples))]
    if rng.random() < _RARE:
        wanted = 1 + rng.choice(len(shares), p=(need := np.power(shares, -0.5)) / need.sum())
        for number in rng.integers(len(examples), size=_TRIES):
            if len(places := (other := examples[number]).anchors_of(wanted)):
                return other._replace(anchors=places).random_crop(side, rng)
    top, left = (
        max(min(int(rng.uniform(-_OVERHANG * side, max(room, 0) + _OVERHANG * side)), room), 0)
        for room in (length - side for length in example.size)
    )
    crop = example.crop(slice(top, top + side), slice(left, left + side))
    return (
        crop if crop.anchors is not None and len(crop.anchors) else example.random_crop(side, rng)
    )


def _relit(x: np.ndarray, shape: ModelConfig, rng: np.random.Generator) -> np.ndarray:
    """Faint contrast would drown in a change of exposure, so it gets less of one."""
    mean = fmean(shape.means or [0.5])
    strength = min(2 * fmean(shape.spreads or [0.25]) / max(abs(mean), 1e-6), 1)
    gamma, gain, contrast = np.exp(
        rng.uniform(-_LIGHT, _LIGHT, 3) * [strength, strength, 0.5]
    ).tolist()
    gains = gain * np.exp(strength * rng.uniform(-_TINT, _TINT, x.shape[2]))
    rows = torch.from_numpy(x).flatten(1) * contrast + (1 - contrast) * mean
    rows = (rows.abs() + 1e-6).log_().mul_(gamma).exp_().copysign_(rows)
    return (rows.numpy() * np.tile(gains.astype(np.float32), x.shape[1])).reshape(x.shape)
