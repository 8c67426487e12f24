"""Chains give channels_last. Whatever could tell gets the layout that the stock model has."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor, fx, nn
from torch.fx import Node
from torch.nn import functional as F

from segtool.acceleration.chain import before_pooling
from segtool.acceleration.patterns import example, is_query

# They make no view, and no random numbers, which are drawn in the order of memory.
_INDIFFERENT = """
    add sub mul truediv div iadd isub imul itruediv neg abs pow square sqrt exp clamp mean sum amax
    relu relu6 leaky_relu prelu elu selu gelu silu mish hardswish hardsigmoid hardtanh softplus
    sigmoid tanh cat concat pad interpolate pixel_shuffle conv2d conv_transpose2d batch_norm
    group_norm max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d
"""
_NAMES = {name + end for name in _INDIFFERENT.split() for end in ("", "_")}
_DROPOUTS = F.dropout, F.dropout2d, F.alpha_dropout


def restore_layout(graph: fx.Graph) -> None:
    """Follows each tensor that a chain may have turned. If any use could tell, a copy in the stock
    layout takes its place from the start, so that no write and no gradient goes astray."""
    origins: dict[Node, Node] = {}  # For each name of such a tensor, the node that made it.
    restored: set[Node] = set()
    nodes = [*graph.nodes]
    for node in nodes:
        turned = [source for source in node.all_input_nodes if source in origins]
        if is_query(node) or node.target is before_pooling:
            continue
        if "chain" in node.meta:
            restored |= {origins[source] for source in turned if source is not node.args[0]}
            origins[node] = node
        elif not (_is_indifferent(node) or _is_idle(node) or _is_part(node)):
            restored |= {origins[source] for source in turned}
        elif turned and "switches" not in node.meta:
            same = (origins[source] for source in turned if example(source) is example(node))
            origins[node] = next(same, node)
    first = next(node for node in nodes if node.op != "placeholder")
    for node in _planar_in_stock(nodes):
        if node in restored:
            with graph.inserting_after(node):
                planar = graph.call_function(_planar, (node,))
            node.replace_all_uses_with(planar, partial(operator.is_not, planar))
        elif node.op == "placeholder" and not isinstance(example(node), nn.Parameter):
            with graph.inserting_before(first):
                graph.call_function(_planar_gradient, (node,))


def _planar_in_stock(nodes: list[Node]) -> Iterator[Node]:
    """Dynamo's examples tell, but for padding by the edges: on a CPU that keeps channels_last, and
    in torch 2.11 they do not."""
    interleaved: set[Node] = set()
    for node in nodes:
        source: Any = next(iter(node.all_input_nodes), None)
        modes = [each for each in (*node.args, *node.kwargs.values()) if isinstance(each, str)]
        if _is_indifferent(node) and modes in (["replicate"], ["reflect"]):
            x = example(source)
            keeps = source in interleaved or (
                x.is_cpu and x.dim() == 4 and x.stride(1) == 1 < x.stride(3)
            )
        else:
            follows = "chain" in node.meta or _is_part(node)
            keeps = source in interleaved and (follows or _is_indifferent(node))
        if keeps:
            interleaved.add(node)
        elif _is_planar(example(node)):
            yield node


def _is_indifferent(node: Node) -> bool:
    home = getattr(node.target, "__module__", None) or "torch"
    known = home.partition(".")[0] in ("torch", operator.add.__module__)
    name = getattr(node.target, "__name__", node.target)
    return node.op.startswith("call_") and known and name in _NAMES and "out" not in node.kwargs


def _is_idle(node: Node) -> bool:
    """Dropout in eval mode."""
    return node.target in _DROPOUTS and not node.kwargs.get("training", (*node.args, True, True)[2])


def _is_part(node: Node) -> bool:
    """One of a pool's two results."""
    return node.target is operator.getitem and not isinstance(example(node.args[0]), Tensor)


def _is_planar(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dim() >= 3 and x.is_contiguous()


def _planar(x: Tensor) -> Tensor:
    """`contiguous` would keep the strides of sides that are 1 long, and later layers heed those."""
    return x.contiguous().view(-1).view(x.shape) if x.is_contiguous() else x.contiguous()


def _planar_gradient(x: Tensor) -> None:
    """The backward pass of an `autograd.Function` that made it may count on that."""
    if x.grad_fn is not None:
        x.register_hook(lambda grad: grad if grad is None else grad.contiguous())
