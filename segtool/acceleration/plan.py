"""How a module runs for one kind of call, and whether that still holds."""

import inspect
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from segtool.acceleration.chain import Chain
from segtool.acceleration.rewrite import Rewrite
from segtool.acceleration.snapshot import Snapshot, hooks_of, in_use
from segtool.acceleration.tracing import trace


def asks_exact_types(module: nn.Module) -> bool:
    """Whether its code might tell its children's views from the children."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and _names_a_type(code)


@cache
def _names_a_type(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return bool({"type", "__class__"} & {*code.co_names}) or any(map(_names_a_type, inner))


class Plan:
    """`view` gives what to call for a module whose own code still runs."""

    def __init__(
        self,
        module: nn.Module,
        leaves: list[Any],
        structure: Any,
        *,
        planar: bool,
        outermost: bool,
        view: Callable[[nn.Module], nn.Module],
    ) -> None:
        traced = trace(module, leaves, structure)
        names = {member: name for name, member in module.named_modules()}
        self.left = {names[member]: reason for member, reason in traced.unread.items()}
        """Why, for each module that is left to torch or to its own code."""
        self.chains: list[Chain] = []
        self.own_code = {names[m]: view(m) for m in traced.unread if m is not module}
        """Of the modules whose code runs, and inside which there may be more to gain."""
        self._forward: Callable[..., Any] | None = None
        self._result = traced.result
        inside = {inner for member in traced.unread for inner in member.modules()}
        self._snapshot = Snapshot(member for member in names if member not in inside)
        self._hooks = hooks_of(*(member for member in names if member is not module))
        self._hooked = in_use(self._hooks)
        if traced.graph is None:
            children = () if asks_exact_types(module) else module.named_children()
            self.own_code = {name: view(child) for name, child in children}
            return
        rewrite = Rewrite(traced.graph, traced.targets, names)
        self.chains, self.left = rewrite.chains, rewrite.left | self.left
        if self.chains:
            rewrite.keep_ties(not outermost)
            if planar:
                rewrite.restore_layout()
            for name, target in traced.targets.items():
                if isinstance(target, nn.Module) and target in traced.unread:
                    traced.targets[name] = view(target)
            self._forward = fx.GraphModule(traced.targets, traced.graph).forward

    @property
    def runs(self) -> bool:
        """Otherwise the module's own code does."""
        return self._forward is not None

    def holds(self) -> bool:
        return self._snapshot.holds() and in_use(self._hooks) == self._hooked

    def run(self, leaves: list[Any]) -> Any:
        assert self._forward is not None
        outputs = self._forward(*[leaf for leaf in leaves if isinstance(leaf, Tensor)])
        return pytree.tree_unflatten(outputs, self._result)
