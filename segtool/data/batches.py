"""Batches of random crops. Each depends only on the seed, its step and its place in the batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.data.example import Example

SMALLEST_SIDE = 3
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # That of `PCG64.jumped`: the period over phi.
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
        return Batch._make(t if t is None else t.to(device) for t in self)


Sampler = Callable[[list[Example], int, np.random.Generator], Sample]
"""A task's way to draw one sample for a step."""


def draw(examples: list[Example], sampler: Sampler, key: tuple[int, ...], places: range) -> Batch:
    """`places` are this process's share of the joint batch. The `key` ends in the step."""
    bits = np.random.PCG64(key)  # Seeding one for each place would take a sixth of the time.
    rng, start, samples = np.random.Generator(bits), bits.state, []
    for place in places:
        bits.state = start
        bits.advance(place * _JUMP)
        samples.append(sampler(examples, key[-1], rng))
    return stack(samples)


def stack(samples: list[Sample]) -> Batch:
    """Smaller samples are padded with grey. With no target, the input is its own."""
    sizes = [sample.input.shape[:2] for sample in samples]
    size = tuple(max(SMALLEST_SIDE, *lengths) for lengths in zip(*sizes, strict=True))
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
