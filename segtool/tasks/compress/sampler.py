"""Crops as the codec would see them, both to round and to keep exactly."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.codec.context import GROUP
from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.crop_buffer import Area, CropBuffer, Layer, Layers, turned_steps
from segtool.data.example import Example
from segtool.data.stocking import Stock
from segtool.devices import CPU
from segtool.tasks.parts import Numbers, Sampler, per_crop

_LAYERS = {"input": Layer(GROUP), "ranks": Layer(GROUP, dtype=torch.int32)}
_STEPS, _TYPICAL_STEPS = (3.0, 64.0), 16.0  # In a range: from about 28 dB to 46 on a photograph.
_COARSENED, _COARSEST = 0.15, 9  # The share of crops that are as `--max-error` leaves them.
_SMALLEST_SIDE = 16


class Group(NamedTuple):
    """What the codec would find out about the channels of one pass."""

    axes: np.ndarray
    tops: list[int]
    follows: list[int]


@dataclass(eq=False)
class CodecExample(Example):
    """Its target is its ranks."""

    groups: list[Group]


class CodecBatch(NamedTuple):
    picture: Tensor
    """Along its colour axes, and in steps."""
    steps: Tensor
    """How many span its range."""
    axes: Tensor
    ranks: Tensor
    tops: Tensor
    follows: Tensor
    present: Tensor
    """(crops, channels): 0 for a channel that the picture lacks."""
    raw_bits: Tensor
    """Of a value in its file."""


class CodecSampler(Sampler):
    def __init__(self, config: Config, cache: Cache, device: torch.device) -> None:
        super().__init__(config, cache, device)
        self._side = max(config.train.crop, _SMALLEST_SIDE)
        self.stock = Stock(cache, _LAYERS, _read, (config.train.batch, self._side), device)

    def renew(self, seed: list[int]) -> None:
        self.stock.renew(self.config.train.batch * self._side**2, seed)

    def choose(self, step: int, chances: Chances) -> Numbers:
        examples: list[Any] = chances.among(self.stock.examples)
        passes = chances.below([len(example.groups) for example in examples])
        sizes, turns = np.array([example.size for example in examples]), chances.below(8)
        corners = chances.below(np.maximum(sizes - self._side, 0) + 1)
        along = turned_steps(np.full_like(sizes, self._side), self._side, turns)
        places = _mirrored(corners[..., None] + along, sizes[..., None])
        lines = self.stock.buffer.lines(examples, passes, places, turns)
        steps = np.exp(chances.uniform(*np.log(_STEPS)))
        by = np.where(chances.happens(_COARSENED), 2 + chances.below(_COARSEST - 1), 1)
        facts = _facts(examples, passes, steps, by, min(self.cache.channels, GROUP))
        return {"rows": lines[:, 0], "columns": lines[:, 1]} | facts

    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> CodecBatch:
        return _gathered(self.stock.buffer, chosen)

    def whole(self, example: CodecExample, chances: Chances) -> CodecBatch:
        buffer, first = CropBuffer(_LAYERS, _read, math.prod(example.size), CPU), np.zeros(1, int)
        height, width = (max(length, _SMALLEST_SIDE) for length in example.size)
        places = _mirrored(np.arange(max(height, width)), np.array([example.size])[..., None])
        lines = buffer.lines([example], first, places, first)
        facts = _facts(
            [example], first, first + _TYPICAL_STEPS, first + 1, len(example.groups[0].tops)
        )
        chosen = {"rows": lines[:, 0, :height], "columns": lines[:, 1, :width]} | facts
        return _gathered(buffer, {name: torch.from_numpy(a) for name, a in chosen.items()})


def _read(example: CodecExample, number: int, area: Area) -> Layers:
    source = example.conversion.passes[number].source
    assert example.target is not None
    layers = example.conversion.enter(example.input[area], source), source.of(example.target[area])
    room = (0, 0), (0, 0), (0, GROUP - (source.stop - source.start))
    return {name: np.pad(a, room) for name, a in zip(_LAYERS, layers, strict=True)}


def _mirrored(places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A picture that is smaller than the crop is reflected to fill it."""
    return np.asarray(np.minimum(places % (2 * lengths), ~places % (2 * lengths)))


def _facts(
    examples: list[CodecExample],
    passes: np.ndarray,
    steps: np.ndarray,
    by: np.ndarray,
    channels: int,
) -> Numbers:
    axes = np.zeros((len(examples), GROUP, GROUP), np.float32)
    numbers = np.zeros((3, len(examples), GROUP), np.int32)
    for i, (example, number) in enumerate(zip(examples, passes.tolist(), strict=True)):
        group = example.groups[number]
        count = len(group.tops)
        axes[i, :count, :count] = group.axes
        numbers[:, i, :count] = group.tops, group.follows, [1] * count
    raw_bits = np.array([8 * np.dtype(each.conversion.dtype).itemsize for each in examples])
    return {
        "axes": axes[:, :channels, :channels].copy(),
        "numbers": numbers[..., :channels].copy(),
        "terms": per_crop(steps, by, raw_bits),
    }


def _gathered(buffer: CropBuffer, chosen: dict[str, Tensor]) -> CodecBatch:
    axes, (tops, follows, present) = chosen["axes"], chosen["numbers"]
    steps, by, raw_bits = chosen["terms"]
    found = buffer.gather(chosen["rows"], chosen["columns"], *_LAYERS)
    x, ranks = (layer[:, : len(axes[0])].contiguous() for layer in found)
    picture = (axes @ x.flatten(2)).view_as(x) * steps
    ranks, tops = ((t + by.int() // 2) // by.int() for t in (ranks, tops[..., None, None]))
    rest = tops.flatten(1), follows, present.float(), raw_bits.flatten()
    return CodecBatch(picture, steps, axes, ranks, *rest)
