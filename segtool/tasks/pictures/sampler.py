"""Crops of pictures and of their targets."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.crop_buffer import (
    SMALLEST_SIDE,
    Area,
    CropBuffer,
    Layer,
    Layers,
    trimmed,
    turned_steps,
)
from segtool.data.example import Example
from segtool.data.stocking import Stock
from segtool.devices import CPU
from segtool.images.picture import JPEG_BLOCK
from segtool.tasks.parts import Numbers, Sampler

GREY = 0.5

Sizes = tuple[int, tuple[int, int], int]
"""A crop's side, the size of the largest picture, and how many turns there are to choose from."""


class PictureBatch(NamedTuple):
    input: Tensor
    target: Tensor
    weight: Tensor | None
    """Of the target's shape: 0 for padding and hidden values, else 1. None where all count."""
    floor: Tensor | float = 0.0
    """For each crop, an error too small to chase."""


class PictureSampler(Sampler):
    turns = 8
    """How many flips and rotations a crop may get."""
    targets = False

    def __init__(self, config: Config, cache: Cache, device: torch.device) -> None:
        super().__init__(config, cache, device)
        crops = config.train.batch, config.train.crop
        self._layers = layers_for(config, self.targets)
        self.stock = Stock(cache, self._layers, read, crops, device, self.fixed())

    def fixed(self) -> list[Example]:
        """Pictures of its own to cut from."""
        return []

    def renew(self, seed: list[int]) -> None:
        self.stock.renew(self.config.train.batch * self.config.train.crop**2, seed)

    def choose(self, step: int, chances: Chances) -> Numbers:
        return self.choose_from(chances.among(self.stock.examples), step, chances)

    def choose_from(self, examples: list[Example], step: int, chances: Chances) -> Numbers:
        sizes = side_at(step, self.config), self.cache.largest, self.turns
        return self.placed(self.stock.buffer, examples, sizes, chances)

    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> PictureBatch:
        return self.gathered(self.stock.buffer, chosen, chances)

    def whole(self, example: Example, chances: Chances) -> PictureBatch:
        buffer = CropBuffer(self._layers, read, math.prod(example.size), CPU)
        chosen = self.placed(buffer, [example], all_of(example.size), chances, True)
        return self.gathered(buffer, as_tensors(chosen), chances)

    def placed(
        self,
        buffer: CropBuffer,
        examples: list[Example],
        sizes: Sizes,
        chances: Chances,
        typical: bool = False,
    ) -> Numbers:
        """Validation wants what is `typical`, where training wants variety."""
        return random_crops(buffer, examples, passes_of(examples, chances), sizes, chances)

    def gathered(
        self, buffer: CropBuffer, chosen: dict[str, Tensor], chances: Chances
    ) -> PictureBatch:
        names = [name for name in self._layers if name not in buffer.unused]
        found = buffer.gather(chosen["rows"], chosen["columns"], *names)
        weight = found.pop().float() if "weight" in names else None
        return PictureBatch(found[0], found[-1], weight)


def layers_for(config: Config, targets: bool) -> dict[str, Layer]:
    inputs, outputs = config.model.channels, config.model.output_channels
    layers = {"input": Layer(inputs, GREY)} | ({"target": Layer(outputs, GREY)} if targets else {})
    return layers | {"weight": Layer(outputs, 0, torch.bool)}


def read(example: Example, number: int, area: Area) -> Layers:
    conversion, (source, result) = example.conversion, example.conversion.passes[number]
    layers = {"input": conversion.enter(example.input[area], source)}
    if example.target is not None:
        layers["target"] = conversion.enter(example.target[area], result)
    if example.shown is not None:
        layers["weight"] = result.of(example.shown[area])
    return layers


def side_at(step: int, config: Config) -> int:
    """Edges differ with the size modulo the grid, so steps take turns at every remainder."""
    largest = config.train.crop
    return largest - step % min(config.model.grid, largest // 2)


def all_of(size: tuple[int, int]) -> Sizes:
    return max(*size, SMALLEST_SIDE), size, 1


def passes_of(examples: list[Example], chances: Chances) -> np.ndarray:
    return chances.below([len(example.conversion.passes) for example in examples])


def random_crops(
    buffer: CropBuffer,
    pictures: Sequence[Any],
    passes: np.ndarray,
    sizes: Sizes,
    chances: Chances,
    on_grid: np.ndarray | None = None,
) -> Numbers:
    """Crops that are `on_grid` are not turned, and start where a JPEG's blocks do."""
    (side, largest, count), lengths = sizes, np.array([each.size for each in pictures])
    side = min(side, max(*largest, SMALLEST_SIDE))
    turns, corners = chances.below(count), chances.below(np.maximum(lengths - side, 0) + 1)
    if on_grid is not None:
        turns, corners = turns * ~on_grid, corners - corners % JPEG_BLOCK * on_grid[:, None]
    steps = turned_steps(np.minimum(lengths, side), side, turns)
    places = np.where(steps < 0, -1, corners[..., None] + steps)
    lines = buffer.lines(pictures, passes, places, turns)
    return trimmed(lines, largest if count == 1 else [side] * 2)


def as_tensors(chosen: Numbers) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in chosen.items()}
