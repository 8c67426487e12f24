"""Calling a model through Dynamo."""

import logging
import os
from collections import deque
from collections.abc import Callable
from itertools import count
from random import Random
from types import FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np
import torch._dynamo
from torch import nn
from torch._dynamo.exc import SkipFrame

from segtool.acceleration.backend import Pass, current_pass, fuse_graph

_SETTINGS = {
    # Dynamo's short cuts would miss a hook that is added later, or a weight's new type.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    # Its stand-ins for these differ from the real thing.
    "capture_autograd_function": False,
    "rewrite_assert_with_torch_assert": False,
    "use_numpy_random_stream": True,
    # What it cannot follow runs as it is, and raises the model's own errors.
    "suppress_errors": True,
    "allow_unspec_int_on_nn_module": True,
    "recompile_limit": 24,
}
_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_MISREAD = Random, GeneratorType, deque
_serial = count()


class Capture:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.latest: Pass | None = None
        self._start_afresh()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(kind.forward is not forward for kind, forward in self._forwards):
            self._start_afresh()  # Dynamo takes it that torch's classes never change.
        model, last, learning = self._model, self.latest, torch.is_grad_enabled()
        was_whole = last is not None and any(graph.is_whole for graph, _ in last.graphs)
        opened = [] if was_whole else self._open_sequentials()
        forward = self._sequence(model) if type(model) is nn.Sequential else type(model).forward
        self.latest = Pass(model, self._entry.__code__)
        token = current_pass.set(self.latest)
        try:
            with torch._dynamo.config.patch(_SETTINGS):
                return self._compiled(forward, model, args, kwargs)
        except BaseException:
            torch.set_grad_enabled(learning)  # A graph may have failed inside `no_grad`.
            self._start_afresh()  # Dynamo never tries code again on which it has failed.
            raise
        finally:
            current_pass.reset(token)
            for module in opened:
                vars(module).pop("_compiled_call_impl", None)

    def _start_afresh(self) -> None:
        self._entry = _function("forward, model, args, kwargs", "forward(model, *args, **kwargs)")
        self._compiled = torch.compile(
            self._entry, backend=fuse_graph, options={"guard_filter_fn": _vetted}
        )
        kinds: set[Any] = {*map(type, self._model.modules())}
        self._forwards = [(kind, kind.forward) for kind in kinds]
        self._sequences: dict[tuple[nn.Module, int], Callable[..., Any]] = {}

    def _open_sequentials(self) -> list[nn.Module]:
        """Dynamo gives up on a loop that it cannot follow to the end, and starts no graph in
        torch's own code. So for this call, a plain `Sequential` is a function with no loop."""
        opened: list[nn.Module] = []
        for module in [*self._model.modules()][1:]:
            own = vars(module)
            if type(module) is not nn.Sequential or "_compiled_call_impl" in own:
                continue
            if "forward" not in own and not any(own[name] for name in _HOOKS):
                own["_compiled_call_impl"] = MethodType(self._sequence(module), module)
                opened.append(module)
        return opened

    def _sequence(self, module: nn.Sequential) -> Callable[..., Any]:
        if (key := (module, len(module))) not in self._sequences:
            steps = "".join(f"input = self[{i}](input); " for i in range(len(module)))
            self._sequences[key] = _function("self, input", "input", steps)
        return self._sequences[key]


def _function(arguments: str, result: str, steps: str = "") -> FunctionType:
    """Dynamo keeps its graphs, and what it has learnt of the shapes, with the code and its name."""
    scope: dict[str, Any] = {"__name__": __name__}
    name = f"forward_{next(_serial)}"
    exec(f"def {name}({arguments}): {steps}return {result}", scope)
    return scope[name]


def _vetted(guards: list[Any]) -> list[bool]:
    """Keeps every guard. Code that uses an object whose state Dynamo loses runs as it is."""
    for guard in guards:
        if isinstance(guard.value, _MISREAD) or "___from_numpy" in guard.name or guard.value is np:
            raise SkipFrame(f"{guard.name} has a state of its own")
    return [True] * len(guards)


def _is_wanted(_: logging.LogRecord) -> bool:
    """Dynamo's advice is for those who called `torch.compile` themselves."""
    return current_pass.get() is None or "TORCH_LOGS" in os.environ


for _name in "torch", "torch._dynamo":
    for _handler in logging.getLogger(_name).handlers:
        _handler.addFilter(_is_wanted)
