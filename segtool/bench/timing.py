"""Timing contenders in turn, so that a busy moment slows them all alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from segtool.devices import synchronize
from segtool.stopwatch import Clock

Key = TypeVar("Key")
Sample = TypeVar("Sample")

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200


class Timing(NamedTuple):
    ms: float
    """The median."""
    spread_ms: float
    """The range of the middle half."""

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, middle, high = np.percentile(samples, [25, 50, 75]).tolist()
        return cls(middle, high - low)


def take_turns(
    contenders: Mapping[Key, Callable[[], Sample]], seconds: float, fewest: int = _FEWEST_ROUNDS
) -> dict[Key, list[Sample]]:
    """One round to warm up, then rounds until `seconds` have passed."""
    for run in contenders.values():
        run()
    samples: dict[Key, list[Sample]] = {key: [] for key in contenders}
    order, end = list(contenders), time.monotonic() + seconds
    rng = np.random.default_rng(0)
    for done in range(_MOST_ROUNDS):
        if done >= fewest and time.monotonic() > end:
            break
        # Shuffled, as each inherits the caches of the one before.
        for i in rng.permutation(len(order)):
            samples[order[i]].append(contenders[order[i]]())
    return samples


def race(
    contenders: Mapping[Key, Callable[[], object]], device: torch.device, seconds: float
) -> dict[Key, Timing]:
    clock = Clock(device)
    calls = 1 if device.type == "cpu" else 5  # Queued launches hide each other's latency.

    def timed(run: Callable[[], object]) -> Callable[[], float]:
        def measure() -> float:
            synchronize(device)
            start = clock.now()
            for _ in range(calls):
                run()
            return clock.milliseconds(start, clock.now()) / calls

        return measure

    samples = take_turns({key: timed(run) for key, run in contenders.items()}, seconds)
    return {key: Timing.of(times) for key, times in samples.items()}
