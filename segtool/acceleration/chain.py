"""A run of a stock model's layers as one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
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


class Chain(nn.Module):
    """Unpool, convolution, BatchNorm, ReLU and max pool, in that order and each optional."""

    def __init__(self, steps: list[str], pool: Window | None, why_library: str | None) -> None:
        super().__init__()
        self.steps, self.pool = steps, pool
        self.why_library = why_library
        """Why torch runs its convolution, if it does."""
        self.rectified = self.ties = False

    @property
    def summary(self) -> str:
        return " + ".join(self.steps)

    def forward(
        self,
        x: Tensor,
        unpool: tuple[ops.Switches, Sequence[int] | None] | None = None,
        conv: tuple[Any, ...] | None = None,
        norm: tuple[Any, ...] | None = None,
    ) -> Any:
        """`conv` and `norm` are what `F.conv2d` and `F.batch_norm` take after their input.

        With a pool, it gives the values and the switches.
        """
        relu, pool = "relu" in self.steps, self.pool
        layer = _GivenNorm(*norm) if norm else None
        ours = not self.why_library and x.dim() == 4
        if unpool:
            switches, size = unpool
            whole = tuple(size[-2:]) if size is not None else (2 * x.shape[-2], 2 * x.shape[-1])
            if x.shape != switches.shape or whole != switches.input_size:
                x = F.max_unpool2d(x, switches.to_indices(), (2, 2), output_size=whole)
            elif conv and ours:
                weight, bias = conv[:2]
                return ops.unpool_conv2d(
                    x, switches, weight, bias, relu, None, self.rectified, norm=layer
                )
            else:
                x = ops.max_unpool2d(x, switches)
        if conv and not ours:
            x = torch.conv2d(as_channels_last(x) if x.dim() == 4 else x, *conv)
        halves = pool and pool.halves and (pool.rounds_up or not (x.shape[-2] | x.shape[-1]) & 1)
        if conv and ours:
            if halves:
                return ops.conv_pool2d(x, conv[0], conv[1], relu, self.ties, norm=layer)
            x = ops.conv2d(x, conv[0], conv[1], relu, self.ties, norm=layer)
        elif layer is not None:
            if halves and relu:
                return ops.batch_norm_relu_pool2d(x, layer)
            x = ops.batch_norm2d(x, layer, relu)
        elif relu:
            x = x.relu_()
        return ops.max_pool2d(x, *pool) if pool else x


class _GivenNorm(nn.BatchNorm2d):
    """`F.batch_norm`'s arguments as the layer that the ops take. It lasts for one call, and the
    graph itself counts the batches."""

    def __init__(
        self,
        mean: Tensor | None,
        variance: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> None:
        vars(self).update(
            running_mean=mean,
            running_var=variance,
            weight=weight,
            bias=bias,
            training=training,
            momentum=momentum,
            eps=eps,
            affine=weight is not None,
            track_running_stats=mean is not None,
            num_features=None if mean is None else len(mean),
            num_batches_tracked=None,
        )


def before_pooling(pooled: tuple[Tensor, ops.Switches]) -> Tensor:
    """A tensor with no memory, and the shape of the one that was never stored."""
    values, switches = pooled
    return values.new_empty(()).expand(*values.shape[:-2], *switches.input_size)
