"""One block of the network, on our fused ops or on stock layers. Their state_dicts are the same."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from segtool import ops
from segtool.config.blocks import BlockSpec
from segtool.ops.chain import Link


class Bridge(NamedTuple):
    """What a pooling block hands to the block that undoes it."""

    size: tuple[int, int]
    switches: Any = None
    """`Switches`, or torch's indices between stock blocks."""
    skip: Tensor | None = None


def _conv(spec: BlockSpec) -> nn.Conv2d:
    padding = spec.kernel // 2
    return nn.Conv2d(spec.inputs, spec.outputs, spec.kernel, padding=padding, bias=spec.bias)


def enlarged(x: Tensor, by: int, size: Sequence[int]) -> Tensor:
    """Bilinearly, and cut to the size that a pooling rounded up."""
    return cropped(F.interpolate(x, scale_factor=by, mode="bilinear"), size)


def cropped(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if x.shape[2:] == size else x[..., : size[0], : size[1]]


def _shortcut(spec: BlockSpec) -> nn.Conv2d | None:
    """Blocks hold it as `lane`, which is its name in model files."""
    return nn.Conv2d(spec.inputs, spec.outputs, 1, bias=False) if spec.shortcut else None


class FusedBlock(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.conv, self.lane = _conv(spec), _shortcut(spec)
        self.norm = nn.BatchNorm2d(spec.outputs) if spec.norm else None

    def forward(
        self, x: Tensor, bridge: Bridge | None = None, rectified: bool = False
    ) -> tuple[Tensor, ops.Switches | None]:
        spec, norm, conv = self.spec, self.norm, self.conv
        weight, bias, relu = conv.weight, conv.bias, spec.relu
        dtype = weight.dtype if spec.name == "out" else None  # Under autocast too.
        if spec.pool == "max":
            return ops.conv_pool2d(x, weight, bias, relu, spec.ties, norm=norm)
        if bridge is None:
            x = ops.conv2d(x, weight, bias, relu, spec.ties, norm=norm, dtype=dtype)
            return ops.avg_pool2d(x, 2, ceil_mode=True) if spec.pool else x, None

        size, switches, skip = bridge
        if self.lane:
            shortcut = ops.upsample_bilinear2d(
                ops.conv2d(x, self.lane.weight, dtype=dtype), 2, size
            )
            skip = shortcut if skip is None else shortcut + skip
        if spec.unpool == "max":
            terms = weight, bias, relu, skip, rectified
            x = ops.unpool_conv2d(x, switches, *terms, norm=norm, dtype=dtype)
        elif spec.unpool == "bilinear":
            x = ops.conv2d(x, weight, bias, ties=spec.ties, dtype=dtype)
            x = ops.upsample_bilinear2d(x, 2, size, skip=skip, norm=norm, relu=relu)
        else:
            x = cropped(ops.upsample_conv2d(x, weight, bias), size)
            x = x if dtype is None else x.to(dtype)
            x = x if skip is None else x + skip
            x = ops.batch_norm2d(x, norm, relu) if norm else x.relu_() if relu else x
        return x, None

    def link(self) -> Link:
        spec, conv = self.spec, self.conv
        steps = spec.relu, spec.ties, bool(spec.pool), bool(spec.unpool)
        return Link(conv.weight, conv.bias, *steps, skip=spec.skip and bool(spec.unpool))


def merged(*blocks: Any) -> list[Any]:
    """A decoder for inference. Where no ReLU comes between its last convolution and a 1x1 output
    layer, the two are one convolution with fewer outputs."""
    if len(blocks) < 2 or not isinstance(blocks[0], FusedBlock):
        return [*blocks]
    *earlier, first, last = blocks
    spec, end = first.spec, last.spec
    if spec.relu or spec.skip or end.unpool or end.kernel > 1 or end.outputs > spec.outputs:
        return [*blocks]
    weight, bias, mix = first.conv.weight, first.conv.bias, last.conv.weight[:, :, 0, 0]
    if first.norm is not None:
        weight, bias = ops.fold_batch_norm(weight, bias, first.norm)
    shift = mix.new_zeros(len(mix)) if bias is None else (mix * bias).sum(1)
    with torch.device("meta"):
        both = FusedBlock(replace(spec, name=end.name, outputs=end.outputs, norm=False, bias=True))
    both.conv.weight = nn.Parameter((mix[..., None, None, None] * weight).sum(1), False)
    both.conv.bias = nn.Parameter(shift + (0 if last.conv.bias is None else last.conv.bias), False)
    return [*earlier, both]


class StockBlock(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        if spec.unpool in ("max", "average"):
            grow = nn.MaxUnpool2d(2), nn.UpsamplingNearest2d(scale_factor=2)
            self.unpool = grow[spec.unpool == "average"]
        self.conv, self.lane = _conv(spec), _shortcut(spec)
        self.norm = nn.BatchNorm2d(spec.outputs) if spec.norm else None
        self.relu = nn.ReLU(inplace=True) if spec.relu else None
        if spec.pool == "max":
            self.pool: nn.Module = nn.MaxPool2d(2, ceil_mode=True, return_indices=True)
        elif spec.pool:
            self.pool = nn.AvgPool2d(2, ceil_mode=True)

    def forward(
        self, x: Tensor, bridge: Bridge | None = None, rectified: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        skip = bridge.skip if bridge else None
        if bridge and self.lane:
            shortcut = enlarged(self.lane(x), 2, bridge.size)
            skip = shortcut if skip is None else shortcut + skip
        if bridge is None:
            x = self.conv(x)
        elif self.spec.unpool == "bilinear":
            x = enlarged(self.conv(x), 2, bridge.size)
        elif self.spec.unpool == "max":
            x = self.conv(self.unpool(x, bridge.switches, bridge.size))
        else:
            x = self.conv(self.unpool(x))[..., : bridge.size[0], : bridge.size[1]]
        if skip is not None:
            x = x + skip
        if self.norm is not None:
            x = self.norm(x)
        if self.relu is not None:
            x = self.relu(x)
        if self.spec.pool == "max":
            return self.pool(x)
        return self.pool(x) if self.spec.pool else x, None

    def fold(self) -> None:
        """Merge BatchNorm into the convolution for good, as one would to deploy the model."""
        if self.norm is not None and not (self.spec.unpool and self.spec.skip):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), None
            self.spec = replace(self.spec, norm=False)
