"""What modules' Python code could read or write, to tell later whether any of it has changed."""

from collections.abc import Iterable
from itertools import chain
from operator import is_
from typing import Any

from torch import nn

from segtool.stopwatch import Recorder

_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_BOOKKEEPING = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}


def hooks_of(*modules: nn.Module) -> list[dict[int, Any]]:
    return [vars(module)[name] for module in modules for name in _HOOKS]


def in_use(tables: list[dict[int, Any]]) -> set[int]:
    """The profiler's hooks do not count, as it is to time what would run without it."""
    return {
        id(table)
        for table in filter(None, tables)
        for hook in table.values()
        if not isinstance(getattr(hook, "__self__", None), Recorder)
    }


def has_hooks(module: nn.Module) -> bool:
    return bool(in_use(hooks_of(module)))


class Snapshot:
    """Of modules' attributes, and of what their own lists and dicts hold."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._holders: list[Any] = []
        for attributes in map(vars, modules):
            own = (value for name, value in attributes.items() if name not in _BOOKKEEPING)
            self._holders += [attributes, *(v for v in own if isinstance(v, dict | list))]
        self._copies = [holder.copy() for holder in self._holders]
        self._live = [h.values() if isinstance(h, dict) else h for h in self._holders]
        self._lengths, self._values = [*map(len, self._live)], [*chain(*self._live)]

    def holds(self) -> bool:
        """It runs before each call, so its loops are all in C."""
        same = map(is_, chain(*self._live), self._values)
        return [*map(len, self._live)] == self._lengths and all(same)

    def restore(self) -> None:
        for now, then in zip(self._holders, self._copies, strict=True):
            now.clear()
            now.update(then) if isinstance(now, dict) else now.extend(then)
