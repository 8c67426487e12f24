"""Taking steps: on a CPU one op at a time, and on a GPU as replays of a graph."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.data.chances import Chances
from segtool.errors import first_line
from segtool.graphs import Graphs, graphs_on
from segtool.images.values.tensors import sent
from segtool.ops.pauses import pause
from segtool.tasks.parts import Numbers, Sampler
from segtool.training.step import Learner, recency
from segtool.training.timings import StepTimer

_GPU_STEPS_PER_ADVANCE = 16  # Of the cache. Or a few decoders could not keep up.
_MOST_QUEUED = 3  # Steps. The clock, and so the learning rate, must stay near the card's work.
_TOLERANCE = 0.05  # Of a step's change to the gradients' mean. Some of cuDNN's sums vary.


class Steps:
    """The host works out a few numbers for each step: its rate, and where and how to cut its crops.

    On a GPU all else is a graph. There is one for each size of crop, as edges of every size must be
    learnt.
    """

    def __init__(
        self, learner: Learner, sampler: Sampler, seed: int, alert: Callable[[str], None]
    ) -> None:
        self._learner, self._sampler, self._seed, self._alert = learner, sampler, seed, alert
        self._device, group = learner.model.device, learner.group
        crops = seed, sampler.config.train.batch, self._device
        self._chances = Chances(*crops, group.rank, group.size)
        self._callers_state = self._chances.generators[0].get_state()
        self._graphs: Graphs | None = graphs_on(self._device)
        self._inputs: dict[Any, _Inputs] = {}
        self._replays: dict[Any, Callable[[], None]] = {}
        self._queued: deque[torch.Event] = deque()
        self._renew(0)

    def close(self) -> None:
        """Frees its graphs, as it must before the processes part. Any further steps are eager."""
        if self._graphs:
            self._graphs.close()
        self._graphs, self._replays = None, {}
        self._chances.generators[0].set_state(self._callers_state)

    def spare_batch(self, number: int) -> Any:
        """One that no step gets."""
        chosen = self._sampler.choose(number, self._chances.start(0, number + 1))
        return self._sampler.cut(self._sent(chosen), self._chances)

    def take(self, number: int, rate: float, timer: StepTimer, like: int | None = None) -> None:
        """Steps are numbered from 1. Its crops may be sized `like` those of another step."""
        choose = partial(self._choose, number, rate, number if like is None else like)
        observes = self._learner.optimizer.observes(number)
        if not self._graphs or timer.watching:
            self._work(lambda: self._sent(choose()), observes, timer)
        else:
            self._replay(choose(), observes)
        self._learner.optimizer.tidy(number, rate)
        if self._device.type != "cpu":
            self._queued.append(torch.accelerator.current_stream(self._device).record_event())
            if len(self._queued) > _MOST_QUEUED:
                self._queued.popleft().synchronize()

    def _choose(self, number: int, rate: float, like: int) -> Numbers:
        if self._device.type == "cpu" or number % _GPU_STEPS_PER_ADVANCE == 0:
            self._sampler.cache.advance()
        self._renew(number)
        pace = self._learner.optimizer.step_size(number, rate), *recency(number)
        return self._sampler.choose(like, self._chances.start(number)) | {
            "pace": np.array(pace, np.float32)
        }

    def _renew(self, number: int) -> None:
        self._sampler.renew([self._seed, number, self._learner.group.rank])

    def _sent(self, numbers: Numbers) -> dict[str, Tensor]:
        return {name: sent(array, self._device) for name, array in numbers.items()}

    def _work(
        self, inputs: Callable[[], dict[str, Tensor]], observes: bool, timer: StepTimer
    ) -> None:
        with timer.phase("data"):
            batch = self._sampler.cut(given := inputs(), self._chances)
        self._learner.backpropagate(batch, given["pace"][1:], timer)
        with timer.phase("optimiser"):
            self._learner.optimizer.update(given["pace"][0], observes)

    def _replay(self, numbers: Numbers, observes: bool) -> None:
        shapes = tuple(array.shape for array in numbers.values())
        if shapes not in self._inputs:
            self._inputs[shapes] = _Inputs(numbers, self._device)
        given, model = self._inputs[shapes].filled(numbers), self._learner.model
        if replay := self._replays.get(key := (shapes, observes, model.training)):
            return replay()
        with pause():
            untimed = StepTimer(model, enabled=False)
            return self._capture(key, partial(self._work, lambda: given, observes, untimed))

    def _capture(self, key: Any, work: Callable[[], None]) -> None:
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
            self._chances.rewind_noise()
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
