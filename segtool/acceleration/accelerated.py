"""A second face for a module: all of its state, shared, behind a `forward` that is captured."""

import copy
import operator
import sys
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from segtool.acceleration.report import Report
from segtool.ops.cpu.native import kernels
from segtool.ops.records import conv_dtype
from segtool.ops.registry import is_transformed

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, quiet: bool = False) -> Model:
    """The same model, on the fused kernels wherever they are faster.

    Args:
        model: Any module. It runs as before.
        quiet: Otherwise the first call says on stderr what was fused, and what was left alone.

    Returns:
        An instance of `model`'s class that shares its weights, mode, hooks and attributes.
    """
    kernels()
    model = cast(Model, original(model))
    if not _why_never(model):
        return cast(Model, _accelerated(model, quiet))
    if not quiet:
        print(report(model), file=sys.stderr)
    return model


def original(model: nn.Module) -> nn.Module:
    """The model that `accelerate` was given."""
    return model._segtool.model if isinstance(model, _Accelerated) else model


def report(model: nn.Module) -> Report:
    """Of the latest call."""
    if not isinstance(model, _Accelerated):
        return Report(left={"": _why_never(model) or "it is not accelerated"})
    state = model._segtool
    if reason := state.why_stock():
        return Report(left={"": reason})
    return Report.of(state.capture.latest) if state.capture.latest else Report()


def captured_modules(model: nn.Module) -> set[nn.Module]:
    """Those in which a hook might change what is captured: all but the layers with weights that
    ran outside the latest call's graphs."""
    members = model, *(child for module in model.modules() for child in module.children())
    captured: set[nn.Module] = set()
    for outer in members:
        if isinstance(outer, _Accelerated) and not outer._segtool.why_stock():
            seen = report(outer).seen
            inner = [*outer.modules()][1:]
            captured |= {m for m in inner if m in seen or m._modules or not m._parameters}
    return captured


class _State:
    def __init__(self, model: nn.Module, quiet: bool) -> None:
        from segtool.acceleration.capture import Capture  # Dynamo takes a second to import.

        self.model, self.capture, self._owes_report = model, Capture(model), not quiet
        self._lazy = [m for m in model.modules() if any(map(is_lazy, m.parameters(False)))]

    def why_stock(self) -> str | None:
        self._lazy = [m for m in self._lazy if any(map(is_lazy, m.parameters(False)))]
        if self._lazy:
            return "its lazy layers are fused after their first call"
        if nn.modules.module._has_any_global_hook():
            return "a hook is registered for all modules"
        convs = (m for m in self.model.modules() if isinstance(m, nn.Conv2d))
        weight = next((p for conv in convs for p in conv.parameters()), None)
        if weight is None or conv_dtype(weight) is None:
            return "only float32 is fused on a CPU, and only 16-bit floats or autocast on a GPU"
        return None

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if reason := self.why_stock():
            result = type(self.model).forward(self.model, *args, **kwargs)
        else:
            result = self.capture(args, kwargs)
        if self._owes_report and (call := self.capture.latest or reason):
            self._owes_report = False
            said = Report(left={"": call}) if isinstance(call, str) else Report.of(call)
            print(said, file=sys.stderr)
        return result


class _Accelerated(nn.Module):
    """Comes before the module's own class."""

    _segtool: _State

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.__bases__[1](*args, **kwargs)  # As a Sequential does for a slice of itself.

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        """Code that walks a model often asks for each layer's exact type."""
        return self._segtool.model.named_modules(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As the stock model, so that the file opens without segtool."""
        return operator.getitem, ((self._segtool.model,), 0)

    def __copy__(self) -> nn.Module:
        return _accelerated(copy.copy(self._segtool.model), quiet=True)

    def __deepcopy__(self, memo: Any) -> nn.Module:
        return _accelerated(copy.deepcopy(self._segtool.model, memo), quiet=True)

    def _replicate_for_data_parallel(self) -> nn.Module:
        return self._segtool.model._replicate_for_data_parallel()


def _accelerated(model: nn.Module, quiet: bool) -> nn.Module:
    kind: Any = type(model)
    fast: Any = object.__new__(_accelerated_class(kind))
    object.__setattr__(fast, "__dict__", vars(model))
    object.__setattr__(fast, "_segtool", _State(model, quiet))
    return fast


@cache
def _accelerated_class(kind: Any) -> type:
    """Its own field is a slot, as its dict is the model's."""

    @wraps(kind.forward)
    def forward(self: _Accelerated, *args: Any, **kwargs: Any) -> Any:
        if is_transformed():
            return kind.forward(self, *args, **kwargs)
        return self._segtool.run(args, kwargs)

    members = {"__slots__": ("_segtool",), "forward": forward}
    return type(kind.__name__, (_Accelerated, kind), members)


def _why_never(model: nn.Module) -> str | None:
    if isinstance(model, torch.jit.ScriptModule):
        return "it is TorchScript"
    if type(model).__module__.startswith("segtool."):
        return "it is segtool's own"
    if "forward" in vars(model):
        return "its forward has been replaced"
    if isinstance(model, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy"
    if not any(isinstance(m, nn.Conv2d) for m in model.modules()):
        return "it has no nn.Conv2d"
    return None
