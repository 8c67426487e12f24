"""Where the time of real training steps goes."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

from segtool.model.network import Network
from segtool.stopwatch import Clock, Recorder

_LAYERS_EVERY = 16  # Hooks on every layer cost a few per cent of a step, so few steps get them.
_GPU_EVERY = 256  # A step that is timed is not replayed, and takes many times as long.
_PHASE_SECONDS = 0.05
_KEPT = 2000


@dataclass(frozen=True)
class StepTimes:
    """Medians."""

    phases_ms: dict[str, float]
    layers: list[dict[str, Any]]


class StepTimer:
    def __init__(self, model: Network, enabled: bool) -> None:
        self._model, self._enabled, self._clock = model, enabled, Clock(model.device)
        self._marks: list[tuple[str, Any, Any]] = []
        self._recorders: list[Recorder] = []
        self._steps, self._replays = 0, model.device.type == "cuda"
        self.watching = enabled
        """Whether this step's phases are timed."""
        self._phases: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._layers: dict[str, deque[list[float]]] = defaultdict(lambda: deque(maxlen=_KEPT))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = self._clock.start(_PHASE_SECONDS) if self.watching else None
        yield
        if self.watching:
            self._marks.append((name, start, self._clock.now()))

    @contextmanager
    def layers(self) -> Iterator[None]:
        """Goes around each step."""
        self._steps += 1
        every = _GPU_EVERY if self._replays else _LAYERS_EVERY
        due = self._enabled and (self._steps <= 3 or self._steps % every == 0)
        self.watching = due if self._replays else self._enabled
        if not due:
            yield
            return
        with Recorder(self._model, self._clock) as recorder:
            yield
        self._recorders.append(recorder)

    def collect(self) -> None:
        """Reads the clock's marks, which waits for the GPU."""
        for name, start, end in self._marks:
            self._phases[name].append(self._clock.milliseconds(start, end))
        for recorder in self._recorders:
            for name, times in recorder.milliseconds().items():
                self._layers[name].append(times)
        self._marks, self._recorders = [], []

    def take_shares(self) -> dict[str, float]:
        """Each phase's share of the time since this was last called."""
        self.collect()
        totals = {name: sum(times) for name, times in self._phases.items()}
        self._phases.clear()
        return {name: total / sum(totals.values()) for name, total in totals.items()}

    def summary(self) -> StepTimes | None:
        self.collect()
        if not self._phases:
            return None
        layers = []
        for name, samples in self._layers.items():
            forward, backward = map(median, zip(*samples, strict=True))
            layers.append({"name": name, "forward_ms": forward, "backward_ms": backward})
        return StepTimes({name: median(times) for name, times in self._phases.items()}, layers)
