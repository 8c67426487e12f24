"""Reading a module's `forward` with torch.fx, and noticing where the graph would not be the same.

fx runs the code once on stand-ins, and records only what is done to those. A module whose code does
anything else must run that code. So must each module around it, which could read what it changes,
unless that is a mere Sequential.
"""

import builtins
import gc
import operator
import random
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.autograd.function import BackwardCFunction
from torch.utils import _pytree as pytree

from segtool.acceleration.patterns import NEED_STRIDES
from segtool.acceleration.snapshot import Snapshot, has_hooks
from segtool.errors import first_line

_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
_ONE_AT_A_TIME = threading.RLock()  # While it reads, fx changes nn.Module for the whole process.


@dataclass
class Trace:
    graph: fx.Graph | None
    """From the tensors among the arguments to the flattened result. None if there is none."""
    targets: dict[str, Any]
    """The module or tensor that each of the graph's names stands for."""
    result: Any
    """The result's structure."""
    unread: dict[nn.Module, str]
    """The modules that must run their own code, and why."""


def trace(root: nn.Module, leaves: list[Any], structure: Any) -> Trace:
    """For a call whose flattened (args, kwargs) are these. Only tensors are left free."""
    unread: dict[nn.Module, str] = {}
    with _ONE_AT_A_TIME:
        while root not in unread:
            tracer = _Tracer(root, unread)
            if graph := tracer.read(leaves, structure):
                return Trace(graph, tracer.targets, tracer.result, unread)
            assert tracer.fault is not None
            culprit, reason = tracer.fault
            unread[root if culprit in unread else culprit] = reason
    return Trace(None, {}, None, {root: unread[root]})


class _Proxy(fx.Proxy):
    """fx itself records `a += b` as `a = a + b`, which other names for `a` would not see."""

    def __getattr__(self, name: str) -> Any:
        return _Attribute(self, name)


class _Attribute(fx.proxy.Attribute, _Proxy):
    pass


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: a.tracer.create_proxy("call_function", _update, (a, b, name), {})


def _update(target: Any, other: Any, name: str) -> Any:
    return getattr(operator, name)(target, other)


for _name in "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior":
    setattr(_Proxy, f"__{_name}__", _in_place(_name))


class _Tracer(fx.Tracer):
    def __init__(self, module: nn.Module, unread: dict[nn.Module, str]) -> None:
        super().__init__()
        self.targets: dict[str, Any] = {}
        self.result: Any = None
        self.fault: tuple[nn.Module, str] | None = None
        self._module, self._unread, self._stack = module, unread, list[nn.Module]()
        self._members = set(module.modules())
        self._own = {
            id(value)
            for member in self._members
            for group in (vars(member), member._parameters, member._buffers)
            for value in group.values()
        }
        self._made: list[weakref.ref[Any]] = []
        self._thread, self._modes = threading.get_ident(), _modes()

    def read(self, leaves: list[Any], structure: Any) -> fx.Graph | None:
        """Leaves the model as it was, whatever its code did."""

        def whole() -> Any:
            given = [
                self.create_proxy("placeholder", f"x{i}", (), {})
                if isinstance(leaf, Tensor)
                else leaf
                for i, leaf in enumerate(leaves)
            ]
            args, kwargs = pytree.tree_unflatten(given, structure)
            result = self.call_module(self._module, self._module.forward, args, kwargs)
            after, still = pytree.tree_flatten((args, kwargs))
            if still != structure or not all(map(operator.is_, after, given)):
                self._refuse("it changes its arguments")
            outputs, self.result = pytree.tree_flatten(result)
            return outputs

        snapshot, graph = Snapshot(self._members), None
        with ExitStack() as stack:
            stack.enter_context(patch.object(torch, "is_tensor", self._asking(torch.is_tensor)))
            stack.enter_context(patch.object(BackwardCFunction, "__init__", self._new_context))
            self._patches, self._patched = stack, set[int]()
            try:
                graph = self.trace(whole)
            except Exception as error:  # This runs the user's own code.
                self._note(f"fx cannot follow it: {first_line(error)}")
        if not snapshot.holds():
            snapshot.restore()
            self._note("it changes an attribute")
        if not self.fault and self._any_kept():
            gc.collect()
            if self._any_kept():
                self._note("it keeps a tensor for later")
        return None if self.fault else graph

    def _any_kept(self) -> bool:
        return any(made() is not None for made in self._made)

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        m = getattr(m, "_viewed", m)
        if m is not self._module and (m in self._unread or has_hooks(m)):
            if any(type(outer) is not nn.Sequential for outer in self._stack):
                self._refuse("it calls a module that has hooks")
            self._unread.setdefault(m, "it has hooks")
        if m in self._unread or _is_closed(m):
            if m not in self._members and (any(m._parameters) or any(m._buffers) or m._modules):
                self._refuse("it calls a module that is not one of its own")
            return self.create_proxy("call_module", self._name(m), args, kwargs)
        self._stack.append(m)
        self._watch_isinstance(getattr(m.forward, "__globals__", {}))
        chance = _chance()
        try:
            result = m.forward(*args, **kwargs)
            if _chance() != chance or any(isinstance(v, _GENERATORS) for v in vars(m).values()):
                self._refuse("it draws random numbers")
            return result
        except Exception as error:
            self._note(f"fx cannot follow it: {first_line(error)}")
            raise
        finally:
            self._stack.pop()
            _set_chance(chance)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if isinstance(attr_val, Tensor) and threading.get_ident() == self._thread:
            return self.proxy(self.create_arg(attr_val))
        return attr_val

    def create_arg(self, a: Any) -> Any:
        if not isinstance(a, Tensor):
            return fx.proxy.TracerBase.create_arg(self, a)
        if id(a) not in self._own:
            self._refuse("it makes a tensor of its own")
        return self.create_node("get_attr", self._name(a), (), {})

    def create_node(self, kind: str, target: Any, args: Any, *rest: Any, **named: Any) -> fx.Node:
        writes = target is _update or (kind == "call_method" and target.endswith("_"))
        if writes and getattr(args[0], "target", None) in NEED_STRIDES:
            self._refuse("it writes through a view")  # Which would be a view of a copy.
        if _modes() != self._modes:
            self._refuse("it changes the gradient mode, autocast or checkpointing")
        return super().create_node(kind, target, args, *rest, **named)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        self._made.append(weakref.ref(proxy := _Proxy(node, self)))
        return proxy

    def to_bool(self, obj: fx.Proxy) -> NoReturn:
        self._refuse("it branches on a tensor or its size")

    def iter(self, obj: fx.Proxy) -> NoReturn:
        self._refuse("it loops over a tensor or its size")

    def _name(self, target: Any) -> str:
        self.targets[name := f"own{len(self.targets)}"] = target
        return name

    def _note(self, reason: str) -> None:
        own = (m for m in self._stack if type(m) is not nn.Sequential and m in self._members)
        self.fault = self.fault or (next(own, self._module), reason)

    def _refuse(self, reason: str) -> NoReturn:
        """Noted as well as raised, since the model's code may catch it."""
        self._note(reason)
        raise fx.proxy.TraceError(reason)

    def _asking(self, about_type: Callable[..., bool]) -> Callable[..., bool]:
        def ask(value: Any, *types: Any) -> bool:
            if isinstance(value, _Proxy):
                self._refuse("it asks for a value's type")
            return about_type(value, *types)

        return ask

    def _watch_isinstance(self, names: dict[str, Any]) -> None:
        if id(names) not in self._patched and not names.get("__name__", "").startswith("torch."):
            self._patched.add(id(names))
            names["isinstance"] = self._asking(builtins.isinstance)
            self._patches.callback(names.pop, "isinstance")

    def _new_context(self) -> None:
        if threading.get_ident() == self._thread:
            self._refuse("it has a gradient of its own")


def _is_stock(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.") and not isinstance(module, nn.Sequential)


def _is_closed(module: nn.Module) -> bool:
    """Whether it is one node, whatever is inside."""
    is_compiled = isinstance(module, torch.jit.ScriptModule) or module._compiled_call_impl
    return bool(_is_stock(module) or type(module).__module__.startswith("segtool.") or is_compiled)


def _modes() -> tuple[Any, ...]:
    saving = torch._C._autograd._top_saved_tensors_default_hooks(True)
    casts = [torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in ("cpu", "cuda")]
    return torch.is_grad_enabled(), casts, saving


def _chance() -> tuple[Any, ...]:
    kind, keys, *rest = np.random.get_state()
    return random.getstate(), (kind, [*keys], *rest), torch.get_rng_state().numpy().tobytes()


def _set_chance(chance: tuple[Any, ...]) -> None:
    random.setstate(chance[0])
    np.random.set_state(chance[1])
    torch.set_rng_state(torch.frombuffer(bytearray(chance[2]), dtype=torch.uint8))
