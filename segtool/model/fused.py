"""Each block as one or two of our fused ops. It has the stock block's state_dict."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from segtool import ops
from segtool.config.steps import Block
from segtool.model.stock import Bridge, cropped, layers_of
from segtool.ops.chain import Link

Result = tuple[Tensor, ops.Switches | None]

_FINISHING = {"crop", "add", "shortcut", "norm", "relu"}  # Every fused op takes these along.
_CHAINED = {"conv", "relu", "max_pool", "unpool", "add"}


class FusedBlock(nn.Module):
    conv: nn.Conv2d

    def __init__(self, spec: Block) -> None:
        super().__init__()
        self.spec, self.relu = spec, "relu" in spec.steps
        self.lane: nn.Conv2d | None = None
        self.norm: nn.BatchNorm2d | None = None
        for name, layer in layers_of(spec).items():
            if layer.state_dict():
                setattr(self, name, layer)
        self._run = _FUSED[tuple(step for step in spec.steps if step not in _FINISHING)]

    def forward(self, x: Tensor, bridge: Bridge | None = None, rectified: bool = False) -> Result:
        """`rectified` promises that `x` came from a ReLU."""
        dtype = self.conv.weight.dtype if self.spec.name == "out" else None  # Under autocast too.
        if bridge and self.lane:
            small = ops.conv2d(x, self.lane.weight, dtype=dtype)
            skip = ops.upsample_bilinear2d(small, 2, bridge.size)
            bridge = bridge._replace(skip=skip if bridge.skip is None else skip + bridge.skip)
        return self._run(self, x, bridge, rectified, dtype)

    def link(self) -> Link | None:
        """Its place in a chain, if it can have one."""
        spec, conv = self.spec, self.conv
        flags = self.relu, spec.ties, spec.pools, spec.grows, spec.skip and spec.grows
        return Link(conv.weight, conv.bias, *flags) if _CHAINED.issuperset(spec.steps) else None


def _conv(b: FusedBlock, x: Tensor, _: None, __: bool, dtype: Any) -> Result:
    terms = b.conv.weight, b.conv.bias, b.relu, b.spec.ties
    return ops.conv2d(x, *terms, norm=b.norm, dtype=dtype), None


def _conv_max_pool(b: FusedBlock, x: Tensor, *_: Any) -> Result:
    return ops.conv_pool2d(x, b.conv.weight, b.conv.bias, b.relu, b.spec.ties, norm=b.norm)


def _conv_avg_pool(*given: Any) -> Result:
    return ops.avg_pool2d(_conv(*given)[0], 2, ceil_mode=True), None


def _unpool_conv(b: FusedBlock, x: Tensor, bridge: Bridge, rectified: bool, dtype: Any) -> Result:
    terms = b.conv.weight, b.conv.bias, b.relu, bridge.skip, rectified
    return ops.unpool_conv2d(x, bridge.switches, *terms, norm=b.norm, dtype=dtype), None


def _conv_bilinear(b: FusedBlock, x: Tensor, bridge: Bridge, _: bool, dtype: Any) -> Result:
    x = ops.conv2d(x, b.conv.weight, b.conv.bias, ties=b.spec.ties, dtype=dtype)
    x = ops.upsample_bilinear2d(x, 2, bridge.size, skip=bridge.skip, norm=b.norm, relu=b.relu)
    return x, None


def _upsample_conv(b: FusedBlock, x: Tensor, bridge: Bridge, _: bool, dtype: Any) -> Result:
    x = cropped(ops.upsample_conv2d(x, b.conv.weight, b.conv.bias), bridge.size).to(dtype=dtype)
    x = x if bridge.skip is None else x + bridge.skip
    return ops.batch_norm2d(x, b.norm, b.relu) if b.norm else x.relu_() if b.relu else x, None


_FUSED: dict[tuple[str, ...], Callable[..., Result]] = {
    ("conv",): _conv,
    ("conv", "max_pool"): _conv_max_pool,
    ("conv", "avg_pool"): _conv_avg_pool,
    ("unpool", "conv"): _unpool_conv,
    ("conv", "bilinear"): _conv_bilinear,
    ("upsample", "conv"): _upsample_conv,
}


def merged(*blocks: Any) -> list[Any]:
    """A decoder for inference. Where no ReLU comes between its last convolution and a 1x1 output
    layer, the two are one convolution with fewer outputs."""
    if len(blocks) < 2 or not isinstance(blocks[0], FusedBlock):
        return [*blocks]
    *earlier, first, last = blocks
    spec, end = first.spec, last.spec
    if first.relu or spec.skip or end.grows or end.kernel > 1 or end.outputs > spec.outputs:
        return [*blocks]
    weight, bias, mix = first.conv.weight, first.conv.bias, last.conv.weight[:, :, 0, 0]
    if first.norm is not None:
        weight, bias = ops.fold_batch_norm(weight, bias, first.norm)
    shift = mix.new_zeros(len(mix)) if bias is None else (mix * bias).sum(1)
    steps = tuple(step for step in spec.steps if step != "norm")
    with torch.device("meta"):
        both = FusedBlock(spec._replace(name=end.name, outputs=end.outputs, steps=steps, bias=True))
    both.conv.weight = nn.Parameter((mix[..., None, None, None] * weight).sum(1), False)
    both.conv.bias = nn.Parameter(shift + (0 if last.conv.bias is None else last.conv.bias), False)
    return [*earlier, both]
