"""Batches of random crops. Each depends only on the seed, its step and its place in the batch."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.model.config import Config, NoiseConfig
from segtool.training.dataset import Example
from segtool.training.pool import Pool, PoolState, random_crop

_PREFETCHED = 3


class Batch(NamedTuple):
    input: Tensor
    target: Tensor
    weight: Tensor | None
    """(N, 1, H, W): 0 for padding and hidden pixels, else 1. None where all count."""
    choices: Tensor | None = None
    """For random neighbours: a number below 8 for each 2x2 window."""

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        pinned = (t if t is None or device.type != "cuda" else t.pin_memory() for t in self)
        return Batch._make(t if t is None else t.to(device, non_blocking=True) for t in pinned)


def draw(examples: list[Example], config: Config, key: tuple[int, ...], places: range) -> Batch:
    """`places` are this process's share of the joint batch."""
    side, samples = config.train.crop, []
    for place in places:
        rng = np.random.default_rng([*key, place])
        example = random_crop(examples[int(rng.random() * len(examples))], side, rng)
        turn = int(rng.random() * 8)
        if config.train.task == "pairs":
            turn = 0  # What a pair teaches, such as a blur's direction, may not survive a turn.
        arrays = [_turned(array, turn) for array in _arrays(example, config.model.channels, rng)]
        samples.append((*arrays, rng))
    return _stack(samples, config)


def whole(example: Example, config: Config, number: int) -> Batch:
    """One validation picture, with the same noise every time."""
    rng = np.random.default_rng(number)
    return _stack([(*_arrays(example, config.model.channels, rng), rng)], config)


def stream(
    pool: Pool, config: Config, seed: int, first_step: int, places: range, device: torch.device
) -> Generator[tuple[Batch, PoolState], None, None]:
    """Each step's batch, and the pool's state after it. Off the CPU, a thread works ahead."""

    def make(step: int) -> tuple[Batch, PoolState]:
        pool.advance()
        return draw(pool.examples, config, (seed, step), places), pool.state

    step = first_step
    while device.type == "cpu":
        yield make(step)
        step += 1
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(make, step + i) for i in range(_PREFETCHED))
        while True:
            batch, state = coming.popleft().result()
            coming.append(thread.submit(make, step + _PREFETCHED))
            yield batch.to(device), state
            step += 1


def _arrays(example: Example, channels: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Input and target in 0..1, and which pixels are visible."""
    picture, target = example.picture, example.target or example.picture
    plane = int(rng.random() * 3)  # A grey model sees a colour picture one plane at a time.

    def scaled(pixels: np.ndarray, white: int) -> np.ndarray:
        pixels = pixels[..., plane : plane + 1] if pixels.shape[2] > channels else pixels
        return np.divide(pixels, white, dtype=np.float32)

    x = scaled(picture.pixels, example.white)
    y = scaled(target.pixels, example.target_white) if example.target else x
    visible = np.ones((*picture.size, 1), bool)
    for alpha in picture.alpha, target.alpha:
        if alpha is not None:
            visible &= alpha[..., None] > 0
    return [x, y, visible]


def _turned(array: np.ndarray, turn: int) -> np.ndarray:
    array = array.swapaxes(0, 1) if turn & 4 else array
    return array[:: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]


def _stack(samples: list[tuple[Any, ...]], config: Config) -> Batch:
    """Samples are (input, target, visible, generator). Smaller ones are padded with grey."""
    height, width = (max(3, *(sample[0].shape[axis] for sample in samples)) for axis in (0, 1))
    x = np.full((len(samples), height, width, config.model.channels), 0.5, np.float32)
    y = x.copy() if config.train.task in ("denoise", "pairs") else x
    weight = np.zeros((len(samples), height, width, 1), np.float32)
    choices = None
    for i, (pixels, target, visible, rng) in enumerate(samples):
        area = i, slice(pixels.shape[0]), slice(pixels.shape[1])
        x[area] = _noisy(pixels, config.noise, rng) if config.train.task == "denoise" else pixels
        weight[area] = visible
        if y is not x:
            y[area] = target
    if config.train.task == "self-denoise" and config.train.neighbours == "random":
        cells = height // 2, width // 2, 1
        choices = np.stack([sample[3].integers(8, size=cells) for sample in samples])
    arrays = x, y, None if weight.all() else weight, choices
    return Batch._make(a if a is None else torch.from_numpy(a).permute(0, 3, 1, 2) for a in arrays)


def _noisy(clean: np.ndarray, noise: NoiseConfig, rng: np.random.Generator) -> np.ndarray:
    if noise.kind == "poisson":
        noisy = rng.poisson(clean * noise.photons) / noise.photons
    else:
        sigma = (noise.sigma[0] + rng.random() * (noise.sigma[-1] - noise.sigma[0])) / 255
        noisy = clean + sigma * rng.standard_normal(clean.shape, np.float32)
    # Real files are clipped and the papers' test noise is not, so the model meets both.
    return noisy.clip(0, max(1, clean.max())) if rng.random() < 0.5 else noisy
