"""Timing on a machine that may be busy."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from segtool.bench.timing import Key, Sample, take_turns
from segtool.cores import WINDOW_SECONDS, Neighbours, on_free_cores

_STEADY = 0.15
_LONGER = 1, 2, 4  # How long each try is.
_SHORTEST_SECONDS = 0.1  # Whoever asks for less wants no more than a glance.


@contextmanager
def undisturbed(device: torch.device) -> Iterator[list[str]]:
    """Keeps to the cores that are free now. Gives a list of warnings, to be added to."""
    neighbours, most = Neighbours(), torch.get_num_threads()
    time.sleep(WINDOW_SECONDS * (device.type == "cpu"))
    with on_free_cores(device, neighbours=neighbours):
        threads, busy = torch.get_num_threads(), neighbours.busy_cores()
        said = f"other programs keep {busy:.1f} cores busy, so "
        if threads < most:
            yield [f"{said}this has --threads {threads}"]
        else:
            yield [f"{said}these times are too long"] * neighbours.crowd(threads)


def until_steady(
    contenders: Mapping[Key, Callable[[], Sample]],
    seconds: float,
    unsteadiness: Callable[[dict[Key, list[Sample]]], float],
    warnings: list[str],
) -> dict[Key, list[Sample]]:
    """The first try that is steady, or else the steadiest, with a warning."""
    tries = []
    for times in _LONGER if seconds >= _SHORTEST_SECONDS else _LONGER[:1]:
        samples = take_turns(contenders, times * seconds, fewest=3 * times)
        if (share := unsteadiness(samples)) <= _STEADY:
            return samples
        tries.append((share, samples))
    share, samples = min(tries, key=lambda each: each[0])
    warnings.append(
        f"times swing by {share:.0%} from pass to pass, so these figures are rough: close other "
        "programs, or give more --seconds"
    )
    return samples
