"""Knowing a layer in a graph. Dynamo has already turned modules into the functions they call."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.nn import functional as F

from segtool.acceleration.chain import Window
from segtool.ops.geometry import pair

_RELUS = F.relu, F.relu_, torch.relu, torch.relu_, "relu", "relu_"
_POOLS = F.max_pool2d, F.max_pool2d_with_indices, torch.max_pool2d


def example(node: Any) -> Any:
    """What the stock model has there, without the data."""
    return node.meta.get("example_value") if isinstance(node, Node) else None


def is_relu(node: Node) -> bool:
    return bool(node.args) and node.target in _RELUS


def is_query(node: Node) -> bool:
    """Whether it reads no more of a tensor than its shape."""
    if node.target is getattr:
        return bool(node.args[1] == "shape")
    return node.op == "call_method" and node.target in ("size", "numel")


def is_aside(node: Node) -> bool:
    """Whether it may stand between two layers of a chain: it works out a size, reads a setting,
    or counts a BatchNorm's batches."""
    if node.target in ("add_", "item"):
        source: Any = node.args[0]
        is_number = source.op == "placeholder" and example(source).dim() == 0
        return is_number and node.all_input_nodes == [source]
    is_arithmetic = getattr(node.target, "__module__", "") == operator.add.__module__
    return is_query(node) or (is_arithmetic and isinstance(example(node), torch.SymInt | int))


def conv_of(node: Node) -> tuple[Any, ...] | None:
    """A convolution's arguments after its input."""

    def read(
        _: Node,
        weight: Node,
        bias: Node | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Any = 1,
    ) -> tuple[Any, ...]:
        return weight, bias, stride, padding, dilation, groups

    return _bound(read, node) if node.target is F.conv2d else None


def why_library(node: Node) -> str | None:
    """Why torch's own convolution is kept, if the node is one and it is."""
    if (conv := conv_of(node)) is None:
        return None
    weight, _, stride, padding, dilation, groups = conv
    outputs, inputs, height, width = map(int, example(weight).shape)
    if groups != 1:
        return "it is grouped"
    if _pair(stride) != (1, 1):
        return "it has a stride"
    if _pair(dilation) != (1, 1):
        return "it is dilated"
    if height != width or height not in (3, 7):
        return "its filter is not 3x3 or 7x7"
    if padding != "same" and _pair(padding) != (height // 2,) * 2:
        return "it does not pad with zeros to the same size"
    # The CPU's kernels would copy it first, and that takes longer than these few products.
    is_copied = example(weight).is_cpu and not example(weight).is_contiguous()
    if is_copied and example(node).numel() // outputs < 0.6 * min(inputs, outputs):
        return "its channels_last filter is large for so few pixels"
    return None


def norm_of(node: Node) -> tuple[Any, ...] | None:
    """A 2-D BatchNorm's arguments after its input."""

    def read(
        x: Node,
        running_mean: Node | None,
        running_var: Node | None,
        weight: Node | None = None,
        bias: Node | None = None,
        training: Any = False,
        momentum: Any = 0.1,
        eps: Any = 1e-5,
    ) -> tuple[Any, ...] | None:
        terms = running_mean, running_var, weight, bias, training, momentum, eps
        return terms if example(x).dim() == 4 else None

    return _bound(read, node) if node.target is F.batch_norm else None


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
        indexed = isinstance(example(node), tuple | list)
        return (window, indexed) if window and _pair(dilation) == (1, 1) else None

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

    return _bound(read, node) if node.target is F.max_unpool2d else None


def _bound(read: Callable[..., Any], node: Node) -> Any:
    """None where a subclass of Tensor may give the call another meaning."""
    values = map(example, node.all_input_nodes)
    is_plain = all(type(v) is FakeTensor or not isinstance(v, Tensor) for v in values)
    return read(*node.args, **node.kwargs) if node.args and is_plain else None


def _pair(size: Any) -> tuple[int, int] | None:
    """None if it is worked out as the model runs."""
    try:
        return pair("", "", size, 0)
    except (TypeError, ValueError):
        return None


def _window(kernel: Any, stride: Any, padding: Any, rounds_up: Any) -> Window | None:
    sizes = [*map(_pair, (kernel, stride or kernel, padding))]
    is_fixed = all(sizes) and not isinstance(rounds_up, Node)
    return Window._make([*sizes, bool(rounds_up)]) if is_fixed else None
