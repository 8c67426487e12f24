"""A second face for a module: all of its state, shared, behind a `forward` that runs a `Plan`."""

import copy
import inspect
import operator
import sys
from collections.abc import Iterator, MutableMapping
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils import _pytree as pytree

from segtool.acceleration.plan import Plan, asks_exact_types
from segtool.acceleration.report import Report
from segtool.ops.cpu.native import kernels
from segtool.ops.geometry import is_channels_last
from segtool.ops.records import conv_dtype
from segtool.ops.registry import is_transformed

Model = TypeVar("Model", bound=nn.Module)

# A module that needs more plans than this changes too often to gain by them.
_MOST_PLANS = 24
_CONSTANTS = bool, int, float, str, type(None)


def accelerate(model: Model, *, quiet: bool = False) -> Model:
    """The same model, on the fused kernels wherever they are faster. Says what it left alone.

    The two share their weights, mode, hooks and attributes, and `model` itself runs as before.
    """
    kernels()
    fast = _view(getattr(model, "_viewed", model), outermost=True)
    if not quiet:
        print(report(fast), file=sys.stderr)
    return cast(Model, fast)


def report(model: nn.Module) -> Report:
    """From each view's latest plan or, before any call, one for its arguments with no default."""
    found = Report()
    if not isinstance(model, _View) and (reason := _why_no_view(model)):
        found.left[""] = reason
    _add(found, model, "")
    return found


def _add(found: Report, module: nn.Module, prefix: str) -> None:
    def named(name: str) -> str:
        return f"{prefix}.{name}".strip(".").replace(". #", " #")

    if not isinstance(module, _View):
        return
    if reason := module._runner.why_stock():
        found.left[prefix] = reason
        return
    inner = dict(module._modules)
    if not isinstance(module, nn.ModuleList | nn.ModuleDict):
        plan = module._runner.latest or module._runner.guess()
        inner = plan.own_code
        found.chains |= {chain: [*map(named, chain.replaces)] for chain in plan.chains}
        if not isinstance(module, nn.Conv2d):
            found.rows |= {chain: named(chain.name) for chain in plan.chains}
        found.left |= {named(name): reason for name, reason in plan.left.items()}
    for name, child in inner.items():
        _add(found, child, named(name))


class _Runner:
    def __init__(self, module: nn.Module, outermost: bool) -> None:
        self.latest: Plan | None = None
        self._module, self._outermost = module, outermost
        self._plans: list[tuple[Any, Plan]] = []
        self._views: dict[tuple[nn.Module, type], nn.Module] = {}
        self._conv = next(m for m in module.modules() if isinstance(m, nn.Conv2d))
        self._lazy = [m for m in module.modules() if any(map(is_lazy, m.parameters(False)))]

    def view(self, member: Any) -> Any:
        if not isinstance(member, nn.Module):
            return member
        if (key := (member, type(member))) not in self._views:
            self._views[key] = _view(member, outermost=False)
        return self._views[key]

    def why_stock(self) -> str | None:
        self._lazy = [m for m in self._lazy if any(map(is_lazy, m.parameters(False)))]
        if self._lazy:
            return "its lazy layers are fused after their first call"
        weight = next(self._conv.parameters())
        if conv_dtype(weight) is None:
            return "only float32 is fused on a CPU, and only 16-bit floats or autocast on a GPU"
        return None

    def plan_for(self, leaves: list[Any], structure: Any) -> Plan | None:
        if not all(isinstance(leaf, (Tensor, *_CONSTANTS)) for leaf in leaves):
            return None
        images = [next(self._conv.parameters()), *(t for t in leaves if isinstance(t, Tensor))]
        planar = not any(is_channels_last(t) and not t.is_contiguous() for t in images)
        constants = [Tensor if isinstance(leaf, Tensor) else (type(leaf), leaf) for leaf in leaves]
        key = torch.is_grad_enabled(), planar, structure, constants
        for known, plan in reversed(self._plans):
            if known == key and plan.holds():
                break
        else:
            if len(self._plans) == _MOST_PLANS:
                return None
            options: Any = {"planar": planar, "outermost": self._outermost, "view": self.view}
            self._plans.append((key, plan := Plan(self._module, leaves, structure, **options)))
        self.latest = plan
        return plan

    def guess(self) -> Plan:
        given = inspect.signature(self._module.forward).parameters.values()
        needed = [p for p in given if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
        plan = self.plan_for(*pytree.tree_flatten(((torch.empty(0),) * max(len(needed), 1), {})))
        assert plan is not None
        return plan


class _View(nn.Module):
    """Comes before the module's own class in the view's."""

    _viewed: nn.Module
    _runner: _Runner

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.__bases__[1](*args, **kwargs)  # As a Sequential does for a slice of itself.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_transformed() or self._runner.why_stock():
            return self._viewed.forward(*args, **kwargs)
        leaves, structure = pytree.tree_flatten((args, kwargs))
        plan = self._runner.plan_for(leaves, structure)
        if plan and plan.runs:
            return plan.run(leaves)
        if (plan and not plan.own_code) or asks_exact_types(self._viewed):
            return self._viewed.forward(*args, **kwargs)
        return super().forward(*args, **kwargs)

    @property
    def _modules(self) -> Any:
        return _Members(self._viewed._modules, self._runner)

    @_modules.setter
    def _modules(self, modules: Any) -> None:
        self._viewed._modules = modules

    def __getattr__(self, name: str) -> Any:
        return self._runner.view(super().__getattr__(name))

    def named_children(self) -> Any:
        """Code that walks a model often asks for each layer's exact type."""
        return self._viewed.named_children()

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        return self._viewed.named_modules(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As the stock model, so that the file opens without segtool."""
        return operator.getitem, ((self._viewed,), 0)

    def __deepcopy__(self, memo: Any) -> nn.Module:
        return _view(copy.deepcopy(self._viewed, memo), self._runner._outermost)

    def _replicate_for_data_parallel(self) -> nn.Module:
        return self._viewed._replicate_for_data_parallel()


class _Members(MutableMapping[str, Any]):
    """A module's children, each as its view."""

    def __init__(self, modules: dict[str, Any], runner: _Runner) -> None:
        self._modules, self._runner = modules, runner

    def __getitem__(self, name: str) -> Any:
        return self._runner.view(self._modules[name])

    def __setitem__(self, name: str, module: Any) -> None:
        self._modules[name] = module

    def __delitem__(self, name: str) -> None:
        del self._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


def _view(module: nn.Module, outermost: bool) -> nn.Module:
    """The module itself, where there is nothing to gain."""
    if isinstance(module, _View) or _why_no_view(module):
        return module
    kind: Any = type(module)
    view: Any = object.__new__(_view_class(kind))
    object.__setattr__(view, "__dict__", vars(module))
    view_class = type(view)
    view_class._viewed.__set__(view, module)
    view_class._runner.__set__(view, _Runner(module, outermost))
    return view


def _why_no_view(module: nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript"
    if type(module).__module__.startswith("segtool."):
        return "it is segtool's own"
    if "forward" in vars(module):
        return "its forward has been replaced"
    if type(module) is nn.LazyConv2d:
        return "it is lazy"
    if not any(type(m) in (nn.Conv2d, nn.LazyConv2d) for m in module.modules()):
        return "it has no plain nn.Conv2d"
    return None


@cache
def _view_class(kind: type) -> type:
    """Its own two fields are slots, as its dict is the module's."""
    return type(kind.__name__, (_View, kind), {"__slots__": ("_viewed", "_runner")})
