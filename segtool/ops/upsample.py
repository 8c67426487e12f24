"""Nearest-neighbour upsampling."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor
from torch.nn import functional as F

from segtool.ops.geometry import Geometry, Pair, batched, is_channels_last, pair
from segtool.ops.records import OPS, Op, Sample
from segtool.ops.registry import define_pair

_, _upsample = define_pair("upsample_backward", "upsample")


def upsample_nearest2d(x: Tensor, scale: Pair) -> Tensor:
    """Repeat each pixel over a block of `scale`, a whole number or (height, width)."""
    batch = batched("upsample_nearest2d", x)
    sh, sw = pair("upsample_nearest2d", "scale", scale, 1)
    height, width = x.shape[-2:]
    g = Geometry(is_channels_last(x), height * sh, width * sw, height, width, sh, sw, sh, sw, 0, 0)
    out: Tensor = _upsample(batch, list(g))
    return out if x.dim() == 4 else out.squeeze(0)


def _samples(x: Tensor) -> Iterator[Sample]:
    ours, stock = partial(upsample_nearest2d, scale=2), partial(F.interpolate, scale_factor=2)
    yield Sample("upsample x2", F.avg_pool2d(x, 2), ours, stock)


OPS["upsample"] = Op(("upsample", "upsample_backward"), _samples, pools=True)
