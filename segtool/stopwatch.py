"""Giving each stretch of a forward and backward pass to the layer that caused it.

Forward, module hooks mark where each call starts and ends. Backward, each autograd node is timed
and charged to the call that made it. No tensor is wrapped, so in-place layers work unchanged.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from segtool.ops.pauses import paused_seconds

FORWARD, BACKWARD = 0, 1
OWN_OPS, REMAINDER, LAUNCHES = "(own ops)", "(between layers)", "(launch overhead)"
_LAYER_SECONDS, _MOST_HERTZ = 0.002, 3e9
_BARE = int, float, str, type(None), ModuleType


class Clock:
    """Wall time, or CUDA events, which do not hold the GPU up until they are read."""

    def __init__(self, device: torch.device, delays: bool = True) -> None:
        """Where the whole is timed by the wall, it must not be one that `delays` the GPU."""
        self._device, self._busy_until = device, 0.0
        self._delays = delays and device.type == "cuda"

    def start(self, seconds: float = _LAYER_SECONDS) -> Any:
        """As `now`, for a stretch that Python queues within those `seconds`. A GPU is first kept
        waiting that long, so that the stretch holds its kernels and no wait for their launches."""
        now = time.perf_counter()
        if self._delays and self._busy_until < now + seconds:
            with torch.cuda.device(self._device):
                torch.cuda._sleep(int(2 * seconds * _MOST_HERTZ))
            self._busy_until = max(self._busy_until, now) + 2 * seconds
        return self.now()

    def now(self) -> Any:
        if self._device.type == "cpu":
            return time.perf_counter()
        event = torch.Event(self._device, enable_timing=True)
        event.record()
        return event, paused_seconds()

    def milliseconds(self, start: Any, end: Any) -> float:
        if self._device.type == "cpu":
            return 1000 * (end - start)
        end[0].synchronize()
        return max(start[0].elapsed_time(end[0]) - 1000 * (end[1] - start[1]), 0.0)


@dataclass(eq=False)
class Call:
    """One use of a module."""

    name: str
    module: nn.Module
    shape: tuple[int, ...] = ()
    is_leaf: bool = True
    has_ops: bool = False
    spans: list[tuple[int, Any, Any]] = field(default_factory=list)
    summary: str = ""
    replaces: dict[str, nn.Module] = field(default_factory=dict)
    """Those two are of a step that stands for several layers."""

    @property
    def label(self) -> str:
        """A container's row holds only what it does itself, such as adding a skip connection."""
        return self.name if self.is_leaf and self.name else f"{self.name} {OWN_OPS}".strip()


class Use(NamedTuple):
    """A use of a module inside a graph. All of its steps have the same `token`."""

    module: nn.Module
    token: Hashable


class Recorder:
    """Records the passes that `model` makes inside a `with` block.

    The modules in `captured` get no hooks: they run inside graphs, which report each `step`.
    """

    active: ClassVar[ContextVar["Recorder | None"]] = ContextVar("recorder", default=None)

    def __init__(
        self, model: nn.Module, clock: Clock, captured: Collection[nn.Module] = ()
    ) -> None:
        self._clock = clock
        named = {module: name for name, module in model.named_modules()}
        self._modules = [module for module in named if module not in captured]
        self._hooks: Any = self._enter, self._leave
        if captured:
            self._hooks = [*map(torch.compiler.disable, self._hooks)]
        # An accelerated module and its original are two objects with one dict.
        self._names = {id(vars(module)): name for module, name in named.items()}
        self.calls: list[Call] = []
        self.running: tuple[Call, int] | None = None
        """The call, and the direction, that is being charged at this moment."""
        self._started: Any = None
        self._stack: list[Call] = []
        self._uses = Counter[str]()
        self._steps: dict[Use, Call] = {}
        self._claims: list[tuple[Call, Any]] = []
        self._handles: list[Any] = []

    def __enter__(self) -> Self:
        for module in self._modules:  # TorchScript's own methods refuse, but Python's calls obey.
            self._handles += [
                nn.Module.register_forward_pre_hook(
                    module, self._hooks[0], prepend=True, with_kwargs=True
                ),
                nn.Module.register_forward_hook(module, self._hooks[1]),
            ]
        self._token = self.active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.active.reset(self._token)
        while self._handles:
            self._handles.pop().remove()

    def layers(self) -> dict[str, Call]:
        """In order of finishing. A container that only passes tensors along is left out."""
        return {call.label: call for call in self.calls if call.is_leaf or call.has_ops}

    def milliseconds(self, labels: Iterable[str] = ()) -> dict[str, list[float]]:
        """Forward and backward for each layer, or each of `labels`, summed over the passes."""
        times = {label: [0.0, 0.0] for label in labels or self.layers()}
        for call in dict.fromkeys(self.calls):
            for direction, start, end in call.spans if call.label in times else ():
                times[call.label][direction] += self._clock.milliseconds(start, end)
        return times

    def step(
        self,
        use: Use,
        run: Callable[[], Any],
        given: Any,
        summary: str = "",
        members: Sequence[Use] = (),
    ) -> Any:
        """Charges `run` to that use. With a `summary`, it has a row of its own, which stands for
        the layers among `members`."""
        self._pause(given)
        layers = [call for call in map(self._call_for, members) if call.is_leaf]
        call = self._call_for(use)
        if summary:
            name = call.name if call.is_leaf else self._numbered(f"{call.name} {summary}".strip())
            replaces = {layer.name: layer.module for layer in layers}
            call = Call(name, call.module, summary=summary, replaces=replaces)
        self._stack.append(call)
        self._start(call, FORWARD)
        self._leave(use.module, given, result := run())
        return result

    def _call_for(self, use: Use) -> Call:
        if use not in self._steps:
            name = self._numbered(self._names[id(vars(use.module))])
            self._steps[use] = Call(name, use.module, is_leaf=not use.module._modules)
        return self._steps[use]

    def _numbered(self, name: str) -> str:
        self._uses[name] += 1
        return f"{name} #{self._uses[name]}" if self._uses[name] > 1 else name

    def _start(self, call: Call, direction: int) -> None:
        self.running, self._started = (call, direction), self._clock.start()

    def _stop(self, *_: object) -> None:
        if self.running:
            call, direction = self.running
            call.spans.append((direction, self._started, self._clock.now()))
            self.running = None

    def _pause(self, given: Any) -> None:
        """The caller made what is `given` to the layer that it is about to call."""
        self._stop()
        if self._stack:
            self._stack[-1].is_leaf = False
            self._claim(self._stack[-1], given)
        else:
            self._uses.clear()
            self._steps.clear()

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._pause((args, kwargs))
        self._stack.append(Call(self._numbered(self._names[id(vars(module))]), module))
        self._start(self._stack[-1], FORWARD)

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self._stop()
        call = self._stack.pop()
        call.shape = next((tuple(tensor.shape) for tensor in tensors_in(output)), ())
        self.calls.append(call)
        self._claim(call, output)
        if self._stack:
            self._start(self._stack[-1], FORWARD)
        else:
            self._watch_backward()

    def _claim(self, call: Call, values: Any) -> None:
        self._claims += [(call, tensor.grad_fn) for tensor in tensors_in(values)]

    def _watch_backward(self) -> None:
        """A node belongs to the first claim from which it can be reached."""
        owned, seen = defaultdict(list), {None}
        for call, root in self._claims:
            pending = [root]
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    owned[call].append(node)
                    pending += [earlier for earlier, _ in node.next_functions]
        self._claims.clear()
        for call, nodes in owned.items():
            call.has_ops = True
            for node in nodes:
                self._handles += [
                    node.register_prehook(lambda _, call=call: self._start(call, BACKWARD)),
                    node.register_hook(self._stop),
                ]


def tensors_in(value: Any, seen: set[int] | None = None) -> list[Tensor]:
    """Those in any nest of containers, and in the fields of any object that is mere data."""
    if isinstance(value, Tensor):
        return [value]
    seen = set() if seen is None else seen
    if callable(value) or isinstance(value, _BARE) or id(value) in seen:
        return []
    seen.add(id(value))
    if isinstance(value, Mapping):
        parts = [*value.values()]
    elif isinstance(value, list | tuple | set):
        parts = [*value]
    else:
        slots = (getattr(value, name, None) for name in getattr(value, "__slots__", ()))
        parts = [*getattr(value, "__dict__", {}).values(), *slots]
    return [tensor for part in parts for tensor in tensors_in(part, seen)]
