"""Taking steps: on a CPU one op at a time, and on a GPU as replays of a graph."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from segtool.data import batches
from segtool.data.cache import Cache
from segtool.errors import first_line
from segtool.graphs import Graphs, graphs_on
from segtool.images.values.tensors import sent
from segtool.ops.pauses import pause
from segtool.training.step import Learner, recency
from segtool.training.timings import StepTimer

_MOST_QUEUED = 3  # Steps. The clock, and so the learning rate, must stay near the card's work.
_TOLERANCE = 0.05  # Of a step's change to the gradients' mean. Some of cuDNN's sums vary.


class Steps(Protocol):
    def restock(self) -> None:
        """Call before the first step, and after the task has studied."""

    def take(self, number: int, rate: float, timer: StepTimer, crops: int | None = None) -> None:
        """Steps are numbered from 1. It trains on the `crops` of another step, if one is given."""

    def close(self) -> None:
        """Frees its graphs, as it must before the processes part. Any further steps are eager."""


def steps_for(learner: Learner, cache: Cache, seed: int, alert: Callable[[str], None]) -> Steps:
    if learner.model.device.type == "cpu":
        return HostSteps(learner, cache, seed)
    return DeviceSteps(learner, cache, seed, alert)


class HostSteps:
    def __init__(self, learner: Learner, cache: Cache, seed: int) -> None:
        self._learner, self._cache, self._seed = learner, cache, seed
        self._places = learner.group.places(learner.task.config.train.batch)

    def restock(self) -> None:
        """Its crops come straight from the task."""

    def close(self) -> None:
        """It holds nothing."""

    def take(self, number: int, rate: float, timer: StepTimer, crops: int | None = None) -> None:
        learner, key = self._learner, (self._seed, crops or number)
        with timer.phase("data"):
            self._cache.advance()
            batch = batches.draw(self._cache.examples, learner.task.draw, key, self._places)
        learner.backpropagate(batch, recency(number), timer)
        with timer.phase("optimiser"):
            learner.optimizer.step(number, rate)


class DeviceSteps:
    """The host sends a few numbers for each step: its rate, and where and how to cut its crops.

    All else is a graph. There is one for each size of crop, as edges of every size must be learnt.
    """

    def __init__(
        self, learner: Learner, cache: Cache, seed: int, alert: Callable[[str], None]
    ) -> None:
        self._learner, self._seed, self._alert = learner, seed, alert
        self._device = device = learner.model.device
        self._sampler = learner.task.sampler(cache, self._random(0), device)
        self._generator = (
            torch.cuda.default_generators[device.index]
            if device.type == "cuda"
            else torch.Generator(device)
        )
        self._callers_state = self._generator.get_state()
        self._graphs: Graphs | None = graphs_on(device)
        self._inputs: dict[Any, _Inputs] = {}
        self._replays: dict[Any, Callable[[], None]] = {}
        self._queued: deque[torch.Event] = deque()

    def restock(self) -> None:
        self._sampler.restock()

    def close(self) -> None:
        if self._graphs:
            self._graphs.close()
        self._graphs, self._replays = None, {}
        self._generator.set_state(self._callers_state)

    def take(self, number: int, rate: float, timer: StepTimer, crops: int | None = None) -> None:
        optimizer, rng = self._learner.optimizer, self._random(crops or number)
        numbers = self._sampler.choose(crops or number, rng)
        numbers["pace"] = np.array(
            [optimizer.step_size(number, rate), *recency(number)], np.float32
        )
        shapes = tuple(array.shape for array in numbers.values())
        if shapes not in self._inputs:
            self._inputs[shapes] = _Inputs(numbers, self._device)
        given, observes = self._inputs[shapes].filled(numbers), optimizer.observes(number)
        reseed = partial(self._generator.manual_seed, int(rng.integers(1 << 62)))
        key = shapes, observes, self._learner.model.training
        reseed()
        if not self._graphs or timer.watching:
            self._work(given, observes, timer)
        elif key in self._replays:
            self._replays[key]()
        else:
            untimed = StepTimer(self._learner.model, enabled=False)
            with pause():
                self._capture(key, partial(self._work, given, observes, untimed), reseed)
        optimizer.tidy(number, rate)
        if self._device.type != "cpu":
            self._queued.append(torch.accelerator.current_stream(self._device).record_event())
            if len(self._queued) > _MOST_QUEUED:
                self._queued.popleft().synchronize()

    def _work(self, given: dict[str, Tensor], observes: bool, timer: StepTimer) -> None:
        with timer.phase("data"):
            batch = self._sampler.cut(given, self._generator)
        self._learner.backpropagate(batch, given["pace"][1:], timer)
        with timer.phase("optimiser"):
            self._learner.optimizer.update(given["pace"][0], observes)

    def _capture(self, key: Any, work: Callable[[], None], reseed: Callable[[], object]) -> None:
        """Takes the step eagerly, and then again from the same state as a graph's first replay."""
        assert self._graphs is not None
        live, group = self._learner.tensors(), self._learner.group
        before = _copies(live)
        with self._graphs.rehearsal():
            work()
        eager, fault = _copies(live), None
        try:
            replay = self._graphs.capture(work)[0]
        except RuntimeError as error:
            fault = first_line(error)
        if not group.largest(fault is not None)[0]:
            _restore(live, before)
            reseed()
            replay()
            fault = None if _agree(live, eager, before) else "its replay gave another result"
        _restore(live, eager)
        if not group.largest(fault is not None)[0]:
            self._replays[key] = replay
            return
        self._learner.model.zero_grad()
        self.close()
        self._alert(
            f"a step could not be captured as a CUDA graph ({fault or 'in another process'}), so "
            "training goes on without one, and more slowly"
        )

    def _random(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, number, self._learner.group.rank])


class _Inputs:
    """Arrays that reach the device in one copy, always at the same addresses."""

    def __init__(self, like: dict[str, np.ndarray], device: torch.device) -> None:
        self._order = sorted(like, key=lambda name: -like[name].itemsize)  # Keeps them aligned.
        sizes = [like[name].nbytes for name in self._order]
        self._bytes = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        self._tensors = {
            name: part.view(getattr(torch, like[name].dtype.name)).view(like[name].shape)
            for name, part in zip(self._order, self._bytes.split(sizes), strict=True)
        }

    def filled(self, arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        joint = np.concatenate([arrays[name].ravel().view(np.uint8) for name in self._order])
        self._bytes.copy_(sent(joint, self._bytes.device))
        return self._tensors


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _restore(live: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    for name, tensor in live.items():
        tensor.copy_(saved[name])


def _agree(ours: dict[str, Tensor], right: dict[str, Tensor], before: dict[str, Tensor]) -> bool:
    """Adam makes a whole step of the least gradient, so weights need only move about as far.

    A run that has diverged passes, to be reported as such.
    """

    def distance(a: dict[str, Tensor], b: dict[str, Tensor], start: str) -> float:
        names = [name for name in a if name.startswith(start) and a[name].is_floating_point()]
        return float(torch.cat([(a[name] - b[name]).flatten() for name in names]).norm())

    moved, due = (distance(after, before, "model.") for after in (ours, right))
    error, change = (distance(other, right, "optimizer.mean.") for other in (ours, before))
    return not np.isfinite(change) or (due / 2 <= moved <= 2 * due and error <= _TOLERANCE * change)
