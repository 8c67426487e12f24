"""Knowing a layer in a graph, whether it was written as a module, a function or a method."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.fx import Node
from torch.nn import functional as F

from segtool.acceleration.chain import Window
from segtool.acceleration.snapshot import has_hooks
from segtool.ops.geometry import pair

Layer = TypeVar("Layer", bound=nn.Module)

NEED_STRIDES = "view", "view_as", "as_strided", "stride", "is_contiguous", "data_ptr"
_RELUS = F.relu, F.relu_, torch.relu, torch.relu_, "relu", "relu_"
_POOLS = F.max_pool2d, F.max_pool2d_with_indices, torch.max_pool2d
_DRAWS = F.dropout, F.alpha_dropout, torch.rand_like, torch.randn_like, torch.bernoulli
_SHAPE_METHODS, _SHAPE_ATTRIBUTES = ("size", "dim"), ("shape", "ndim", "dtype", "device")


def why_not_plain(module: nn.Module) -> str | None:
    """Why a layer must be called as it is, if it must."""
    if has_hooks(module):
        return "it has hooks"
    if "forward" in vars(module) or type(module) is not getattr(nn, type(module).__name__, None):
        return f"it is a changed {type(module).__name__}"
    return None


def layer(node: Node, kind: type[Layer]) -> Layer | None:
    module = node.meta.get("module")
    if module is None or type(module) is not kind or why_not_plain(module) or not node.args:
        return None
    return module


def is_relu(node: Node) -> bool:
    return bool(node.args) and (node.target in _RELUS or layer(node, nn.ReLU) is not None)


def is_query(node: Node) -> bool:
    """Whether it reads no more of a tensor than its shape and kind."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_query(node.args[0])
    if node.target is getattr:
        return node.args[1] in _SHAPE_ATTRIBUTES
    return node.op == "call_method" and node.target in _SHAPE_METHODS


def draws_in_memory_order(node: Node) -> bool:
    """Whether the same seed would give it other numbers in another layout."""
    if isinstance(module := node.meta.get("module"), nn.Dropout | nn.AlphaDropout | nn.RReLU):
        return module.training
    return node.target in _DRAWS and node.kwargs.get("training", True) is not False


def pool_of(node: Node) -> tuple[Window, bool] | None:
    """A max pool's window, and whether it gives indices."""

    def read(
        _: Node,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> tuple[Window, bool] | None:
        window = _window(kernel_size, stride, padding, ceil_mode)
        indexed = return_indices or node.target is F.max_pool2d_with_indices
        return (window, indexed) if window and dilation in (1, (1, 1), [1, 1]) else None

    if (m := layer(node, nn.MaxPool2d)) is not None:
        terms = m.kernel_size, m.stride, m.padding, m.dilation, m.ceil_mode, m.return_indices
        return read(node, *terms)
    return _bound(read, node) if node.target in _POOLS else None


def unpool_of(node: Node) -> tuple[Node, Node, Any] | None:
    """A 2x2 unpool's values, indices and output size."""

    def read(
        x: Node,
        indices: Node,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Any = None,
    ) -> tuple[Node, Node, Any] | None:
        window = _window(kernel_size, stride, padding, False)
        return (x, indices, output_size) if window and window.halves else None

    def read_module(x: Node, indices: Node, output_size: Any = None) -> Any:
        assert m is not None
        return read(x, indices, m.kernel_size, m.stride, m.padding, output_size)

    if (m := layer(node, nn.MaxUnpool2d)) is not None:
        return _bound(read_module, node)
    return _bound(read, node) if node.target is F.max_unpool2d else None


def _bound(read: Callable[..., Any], node: Node) -> Any:
    return read(*node.args, **node.kwargs) if node.args else None


def _window(kernel: Any, stride: Any, padding: Any, rounds_up: Any) -> Window | None:
    """None if it is worked out as the model runs, or is one that torch will refuse."""
    try:
        sizes = [pair("", "", size, 0) for size in (kernel, stride or kernel, padding)]
        return None if isinstance(rounds_up, Node) else Window._make([*sizes, bool(rounds_up)])
    except (TypeError, ValueError):
        return None
