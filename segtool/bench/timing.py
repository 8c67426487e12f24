"""Timing contenders in turn, so that a busy moment slows them all alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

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
    best_ms: float = 0.0

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, middle, high = np.percentile(samples, [25, 50, 75]).tolist()
        return cls(middle, high - low, min(samples))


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
    calls = 1 if device.type == "cpu" else 5  # Queued launches hide each other's latency.
    timed = {key: _timed(run, device, calls) for key, run in contenders.items()}
    return {key: Timing.of(times) for key, times in take_turns(timed, seconds).items()}


def race_in_cycles(
    contenders: Mapping[Key, Callable[[], object]], device: torch.device, seconds: float, cycle: int
) -> dict[Key, Timing]:
    """For work that repeats only after `cycle` calls. The spread is that of its parts."""
    timed = {key: _timed(run, device, cycle // _FEWEST_ROUNDS) for key, run in contenders.items()}
    timings = {}
    for key, times in take_turns(timed, seconds).items():
        means = sliding_window_view(times, _FEWEST_ROUNDS).mean(1)
        timings[key] = Timing(float(np.median(means)), Timing.of(times).spread_ms)
    return timings


def _timed(run: Callable[[], object], device: torch.device, calls: int) -> Callable[[], float]:
    clock = Clock(device)

    def measure() -> float:
        synchronize(device)
        start = clock.now()
        for _ in range(calls):
            run()
        return clock.milliseconds(start, clock.now()) / calls

    return measure
