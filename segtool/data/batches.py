"""Batches of random crops. Each depends only on the seed, its step and its place in the batch."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.data.cache import Cache, CacheState
from segtool.data.example import Example

_PREFETCHED = 3
_SMALLEST_SIDE = 3
_PADDING = 0.5, 0.5, 0, 0


class Sample(NamedTuple):
    """One member of a `Batch`, as (H, W, channels) arrays."""

    input: np.ndarray
    target: np.ndarray | None = None
    weight: np.ndarray | None = None
    extra: np.ndarray | None = None


class Batch(NamedTuple):
    input: Tensor
    target: Tensor
    weight: Tensor | None
    """Of the target's shape: 0 for padding and hidden values, else 1. None where all count."""
    extra: Tensor | None
    """Whatever else the task's loss needs."""

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        pinned = (t if t is None or device.type != "cuda" else t.pin_memory() for t in self)
        return Batch._make(t if t is None else t.to(device, non_blocking=True) for t in pinned)


Sampler = Callable[[list[Example], int, np.random.Generator], Sample]
"""A task's way to draw one sample for a step."""


def draw(examples: list[Example], sampler: Sampler, key: tuple[int, ...], places: range) -> Batch:
    """`places` are this process's share of the joint batch. The `key` ends in the step."""
    return stack(
        [sampler(examples, key[-1], np.random.default_rng([*key, place])) for place in places]
    )


def stream(
    cache: Cache, sampler: Sampler, seed: int, first_step: int, places: range, device: torch.device
) -> Generator[tuple[Batch, CacheState], None, None]:
    """Each step's batch, and the cache's state after it. Off the CPU, a thread works ahead."""

    def make(step: int) -> tuple[Batch, CacheState]:
        cache.advance()
        return draw(cache.examples, sampler, (seed, step), places), cache.state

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


def stack(samples: list[Sample]) -> Batch:
    """Smaller samples are padded with grey. With no target, the input is its own."""
    sizes = [sample.input.shape[:2] for sample in samples]
    size = tuple(max(_SMALLEST_SIDE, *lengths) for lengths in zip(*sizes, strict=True))
    if any(s.weight is not None or s.input.shape[:2] != size for s in samples):
        samples = [sample._replace(weight=_weight(sample)) for sample in samples]
    tensors: list[Tensor | None] = []
    for arrays, padding in zip(zip(*samples, strict=True), _PADDING, strict=True):
        if arrays[0] is None:
            tensors.append(None)
            continue
        joint = np.full((len(arrays), *size, arrays[0].shape[2]), padding, arrays[0].dtype)
        for place, array in zip(joint, arrays, strict=True):
            place[: array.shape[0], : array.shape[1]] = array
        tensors.append(torch.from_numpy(joint).permute(0, 3, 1, 2))
    x, target, weight, extra = tensors
    assert x is not None
    return Batch(x, x if target is None else target, weight, extra)


def _weight(sample: Sample) -> np.ndarray:
    shape = (sample.input if sample.target is None else sample.target).shape
    return np.broadcast_to(np.float32(1 if sample.weight is None else sample.weight), shape)
