"""Average pooling."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from segtool.ops.geometry import Pair, batched, is_channels_last, pooling, window
from segtool.ops.records import OPS, WINDOWS, Op, Sample
from segtool.ops.registry import define_pair

_avg_pool, _ = define_pair("avg_pool", "avg_pool_backward", "bool count_padding")


def avg_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Each window's mean. The overhang that `ceil_mode` adds beyond the padding never counts."""
    batch = batched("avg_pool2d", x)
    windows = window("avg_pool2d", kernel_size, stride, padding)
    g = pooling("avg_pool2d", x.shape, windows, ceil_mode, is_channels_last(x))
    out: Tensor = _avg_pool(batch, list(g), count_include_pad)
    return out if x.dim() == 4 else out.squeeze(0)


def _samples(x: Tensor) -> Iterator[Sample]:
    for label, (size, stride, padding) in WINDOWS.items():
        given: Any = {"kernel_size": size, "stride": stride, "padding": padding}
        ours, stock = partial(avg_pool2d, **given), partial(F.avg_pool2d, **given)
        yield Sample(f"avg pool {label}", x, ours, stock)


OPS["avg_pool"] = Op(("avg_pool", "avg_pool_backward"), _samples, pools=True)
