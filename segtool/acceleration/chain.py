"""A run of a stock model's layers as one call. It holds those very layers, and so their weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from segtool import ops
from segtool.ops.geometry import as_channels_last


class Window(NamedTuple):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    rounds_up: bool = False

    @property
    def halves(self) -> bool:
        return self[:3] == ((2, 2), (2, 2), (0, 0))


def why_library(conv: nn.Conv2d) -> str | None:
    """Why torch's own convolution is kept, if it is."""
    height, width = conv.kernel_size
    if conv.groups != 1:
        return "it is grouped"
    if conv.stride != (1, 1):
        return "it has a stride"
    if conv.dilation != (1, 1):
        return "it is dilated"
    if height != width or height not in (3, 7):
        return "its filter is not 3x3 or 7x7"
    if conv.padding_mode != "zeros" or conv.padding not in ("same", (height // 2,) * 2):
        return "it does not pad with zeros to the same size"
    return None


class Chain(nn.Module):
    """Unpool, convolution, BatchNorm, ReLU and max pool, in that order and each optional.

    With a pool, it gives the values and the switches.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unpools = self.relu = self.rectified = self.ties = False
        self.conv: nn.Conv2d | None = None
        self.norm: nn.BatchNorm2d | None = None
        self.pool: Window | None = None
        self.name = ""
        self.replaces: list[str] = []
        """The names of the modules that it stands for, with " #2" for a second use."""

    @property
    def summary(self) -> str:
        parts = self.unpools, self.conv, self.norm, self.relu, self.pool
        names = "unpool", "conv", "norm", "relu", "pool"
        return " + ".join(name for name, part in zip(names, parts, strict=True) if part)

    def forward(
        self, x: Tensor, switches: ops.Switches | None = None, size: Sequence[int] | None = None
    ) -> Any:
        conv, norm, relu, pool = self.conv, self.norm, self.relu, self.pool
        ours = conv is not None and x.dim() == 4 and not why_library(conv)
        if switches is not None:
            whole = tuple(size[-2:]) if size is not None else (2 * x.shape[-2], 2 * x.shape[-1])
            if x.shape != switches.shape or whole != switches.input_size:
                x = F.max_unpool2d(x, switches.to_indices(), (2, 2), output_size=whole)
            elif conv is not None and ours:
                return ops.unpool_conv2d(
                    x, switches, conv.weight, conv.bias, relu, None, self.rectified, norm=norm
                )
            else:
                x = ops.max_unpool2d(x, switches)
        if conv is not None and not ours:
            x = conv.forward(as_channels_last(x) if x.dim() == 4 else x)
        halves = pool and pool.halves and (pool.rounds_up or not (x.shape[-2] | x.shape[-1]) & 1)
        if conv is not None and ours:
            if halves:
                return ops.conv_pool2d(x, conv.weight, conv.bias, relu, self.ties, norm=norm)
            x = ops.conv2d(x, conv.weight, conv.bias, relu, self.ties, norm=norm)
        elif norm is not None:
            if halves and relu:
                return ops.batch_norm_relu_pool2d(x, norm)
            x = ops.batch_norm2d(x, norm, relu)
        elif relu:
            x = x.relu_()
        return ops.max_pool2d(x, *pool) if pool else x


def before_pooling(pooled: tuple[Tensor, ops.Switches]) -> Tensor:
    """A tensor with no memory, and the shape of the one that was never stored."""
    values, switches = pooled
    return values.new_empty(()).expand(*values.shape[:-2], *switches.input_size)
