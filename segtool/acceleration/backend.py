"""What Dynamo calls with each graph, also as `torch.compile(model, backend="segtool")`."""

import contextlib
import dis
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._dynamo.exc import SkipFrame
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.utils.checkpoint import checkpoint

from segtool.acceleration.layout import restore_layout
from segtool.acceleration.naming import Names, label_nodes, run_recorded
from segtool.acceleration.rewrite import fuse, keep_ties
from segtool.ops.cpu.native import kernels
from segtool.stopwatch import Recorder


@dataclass
class Pass:
    """One call of an accelerated model."""

    model: nn.Module
    outermost: Any
    """The code that Dynamo enters first."""
    graphs: list[tuple["Graph", Tensor | None]] = field(default_factory=list)
    """Those that ran, each with the first parameter that it was given."""


current_pass: ContextVar[Pass | None] = ContextVar("current_pass", default=None)


class Graph:
    """A captured graph, fused. Modules of one class may share it."""

    def __init__(self, module: fx.GraphModule, inputs: list[Any]) -> None:
        now, code = current_pass.get(), InstructionTranslator.current_tx().f_code
        is_inner = now is not None and code is not now.outermost
        self.is_whole = not (
            is_inner or getattr(module.compile_subgraph_reason, "graph_break", False)
        )
        self.module = module
        self._anchor = next((i for i, x in enumerate(inputs) if isinstance(x, nn.Parameter)), None)
        self.anchor_name = None
        if now is not None:
            label_nodes(module, now.model)
            self.anchor_name = Names.of_parameter(now.model, self._anchor_in(inputs))
        _rewrite(module, output_is_pooled=not self.is_whole)

    def __call__(self, *inputs: Any) -> Any:
        if (now := current_pass.get()) is not None:
            now.graphs.append((self, anchor := self._anchor_in(inputs)))
            if recorder := Recorder.active.get():
                names = Names(now.model, self.anchor_name, anchor)
                return run_recorded(self.module, inputs, names, recorder)
        return self.module.forward(*inputs)

    def _anchor_in(self, inputs: Any) -> Tensor | None:
        return None if self._anchor is None else inputs[self._anchor]


def fuse_graph(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    """The graph, with its convolutions, BatchNorms, ReLUs and pools on the fused kernels."""
    kernels()
    if current_pass.get() and any(map(_catches, TracingContext.get_traced_code() or ())):
        raise SkipFrame("an error in a graph would pass by the model's own handler")
    return Graph(module, inputs).__call__


@cache
def _catches(code: CodeType) -> bool:
    """Whether it is a user's code with `except` or `finally`."""
    if (
        code.co_filename.startswith((*torch.__path__, "<frozen"))
        or code.co_filename == contextlib.__file__
    ):
        return False
    steps = pairwise(step.opname for step in dis.get_instructions(code))
    return any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in steps)


def _rewrite(module: fx.GraphModule, output_is_pooled: bool) -> None:
    for node in module.graph.nodes:
        if node.target is tag_activation_checkpoint and node.kwargs.get("use_reentrant") is False:
            # Torch's stand-in leaves it to a later compiler to draw the same random numbers twice.
            node.target = _checkpointed
            _rewrite(getattr(module, node.args[0].target), output_is_pooled=True)
            node.meta["switched"] = True
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            raise SkipFrame(f"{node.target} is left to the model's own code")
    fuse(module)
    if any("chain" in node.meta for node in module.graph.nodes):
        keep_ties(module.graph, output_is_pooled)
        restore_layout(module.graph)
    module.recompile()


def _checkpointed(body: fx.GraphModule, *inputs: Any, **options: Any) -> Any:
    learnt = (x for x in inputs if isinstance(x, Tensor) and x.requires_grad)
    # Were all its arguments saved, a BatchNorm that counts a batch would seem to spoil one.
    return checkpoint(lambda *_: body(*inputs), *learnt, **options)
