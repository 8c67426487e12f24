"""Which of a model's layers each node of a graph came from, for reports and profiles."""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from torch import Tensor, fx, nn
from torch.fx import Node

from segtool.acceleration.patterns import is_aside
from segtool.stopwatch import Recorder, Use


def label_nodes(module: fx.GraphModule, model: nn.Module) -> None:
    """`meta["layer"]` is the name of the innermost module, and a number for each use of it."""
    names = {str(id(member)): name for name, member in model.named_modules()}
    for node in nodes_in(module):
        for key in node.meta.get("nn_module_stack", ()):
            identity, _, use = key.partition("@")
            if identity in names:
                node.meta["layer"] = names[identity], use


def nodes_in(module: fx.GraphModule) -> Iterator[Node]:
    """Those of checkpointed parts too."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            yield from part.graph.nodes


class Names:
    """For one run of a graph. It may have been captured from another module of the same class, so
    names move by as much as that of its first parameter has."""

    def __init__(self, model: nn.Module, then: str | None, anchor: Tensor | None) -> None:
        self.model, now = model, self.of_parameter(model, anchor)
        old, new = (then or "").split("."), (now or "").split(".")
        pairs = zip(reversed(old), reversed(new), strict=False)
        common = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
        self._old, self._new = old[: len(old) - common], new[: len(new) - common]
        self._modules = dict(model.named_modules())

    @staticmethod
    def of_parameter(model: nn.Module, parameter: Tensor | None) -> str | None:
        return next((name for name, each in model.named_parameters() if each is parameter), None)

    def of(self, node: Node) -> str:
        """Empty for what the model's own `forward` does."""
        parts = node.meta.get("layer", [""])[0].split(".")
        if parts[: len(self._old)] != self._old:
            return ""
        name = ".".join(self._new + parts[len(self._old) :])
        return name if name in self._modules else ""

    def module(self, node: Node) -> nn.Module:
        return self._modules[self.of(node)]


def run_recorded(module: fx.GraphModule, inputs: Any, names: Names, recorder: Recorder) -> Any:
    """Runs a graph, and charges each node to its layer."""

    def use_of(node: Node) -> Use:
        return Use(names.module(node), (interpreter, node.meta.get("layer")))

    class Recorded(fx.Interpreter):
        def run_node(self, node: Node) -> Any:
            run, chain = partial(super().run_node, node), node.meta.get("chain")
            given = self.fetch_args_kwargs_from_env(node)
            if chain is not None:
                members = [use_of(member) for member in node.meta["members"] if names.of(member)]
                return recorder.step(use_of(node), run, given, chain.summary, members)
            if not (node.op.startswith("call_") and names.of(node)) or is_aside(node):
                return run()
            return (
                run()
                if node.target is operator.getitem
                else recorder.step(use_of(node), run, given)
            )

    interpreter = Recorded(module)
    return interpreter.run(*inputs)
