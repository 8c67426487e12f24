"""A step's random numbers."""

from collections.abc import Sequence
from typing import Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from segtool.devices import CPU

Item = TypeVar("Item")


class Chances:
    """Each draw has a row for each crop, which depends only on the seed, the step and the crop's
    place in the joint batch. That makes resuming exact, and several processes equal to one.

    A GPU's noise is the exception: it comes from the one generator that a graph can replay.
    """

    def __init__(
        self, seed: int, crops: int = 1, device: torch.device = CPU, rank: int = 0, size: int = 1
    ) -> None:
        self._seed, self._joint = seed, crops * size
        self._own = slice(rank * crops, (rank + 1) * crops)
        if device.type == "cuda":
            self.generators = [torch.cuda.default_generators[device.index]]
        else:
            self.generators = [torch.Generator(device) for _ in range(crops)]

    def start(self, *step: int) -> Self:
        self._rng = np.random.default_rng([self._seed, *step])
        self._seeds = self.below(1 << 52).tolist()
        self.rewind_noise()
        return self

    def rewind_noise(self) -> None:
        for generator, seed in zip(self.generators, self._seeds, strict=False):
            generator.manual_seed(seed)

    def random(self, *shape: int) -> np.ndarray:
        return self._rng.random((self._joint, *shape))[self._own]

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return low + (high - low) * self.random(*shape)

    def happens(self, share: ArrayLike) -> np.ndarray:
        """True for about that share of the crops. There may be a share for each."""
        return self.random() < np.asarray(share)

    def below(self, limits: ArrayLike) -> np.ndarray:
        """Whole numbers from 0. There may be one limit, or a row of them for each crop."""
        limits = np.asarray(limits)
        return (self.random(*limits.shape[1:]) * limits).astype(np.int64)

    def among(self, items: Sequence[Item]) -> list[Item]:
        return [items[number] for number in self.below(len(items)).tolist()]

    def each(self) -> list[np.random.Generator]:
        """For choices that take a different number of draws for each crop."""
        return [*map(np.random.default_rng, self.below(1 << 52).tolist())]

    def normal(self, like: Tensor) -> Tensor:
        """On the device, in channels_last."""
        noise = like.new_empty(like.permute(0, 2, 3, 1).shape)
        for part, generator in zip(noise.chunk(len(self.generators)), self.generators, strict=True):
            part.normal_(generator=generator)
        return noise.permute(0, 3, 1, 2)

    def poisson(self, rates: Tensor) -> Tensor:
        return torch.cat([*map(torch.poisson, rates.chunk(len(self.generators)), self.generators)])
