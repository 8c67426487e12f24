"""One block of the network, on our fused ops or on stock layers. Their state_dicts are the same."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from segtool import ops
from segtool.config.blocks import BlockSpec


class Bridge(NamedTuple):
    """What a pooling block hands to the block that undoes it."""

    size: tuple[int, int]
    switches: Any = None
    """`Switches`, or torch's indices between stock blocks."""
    skip: Tensor | None = None


def _conv(spec: BlockSpec) -> nn.Conv2d:
    padding = spec.kernel // 2
    return nn.Conv2d(spec.inputs, spec.outputs, spec.kernel, padding=padding, bias=spec.bias)


def enlarged(x: Tensor, by: int, size: Sequence[int] | None = None) -> Tensor:
    """Bilinearly, and cut to the size that a pooling rounded up."""
    x = x if by == 1 else F.interpolate(x, scale_factor=by, mode="bilinear")
    return x if size is None else cropped(x, size)


def cropped(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if x.shape[2:] == size else x[..., : size[0], : size[1]]


def _lane(spec: BlockSpec) -> nn.Conv2d | None:
    return nn.Conv2d(spec.inputs, spec.outputs, 1, bias=False) if spec.lane else None


class FusedBlock(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.conv, self.lane = _conv(spec), _lane(spec)
        self.norm = nn.BatchNorm2d(spec.outputs) if spec.norm else None

    def forward(
        self, x: Tensor, bridge: Bridge | None = None, rectified: bool = False
    ) -> tuple[Tensor, ops.Switches | None]:
        spec, norm = self.spec, self.norm
        weight, bias = self.conv.weight, self.conv.bias
        skip = bridge.skip if bridge else None
        if bridge and self.lane:
            skip = enlarged(ops.conv2d(x, self.lane.weight), 2, bridge.size)
        if norm is not None and not norm.training and skip is None:
            weight, bias = ops.fold_batch_norm(weight, bias, norm)
            norm = None
        relu = spec.relu and norm is None

        if spec.pool == "max":
            if norm is None:
                return ops.conv_pool2d(x, weight, bias)
            return ops.batch_norm_relu_pool2d(ops.conv2d(x, weight), norm)
        if bridge is None:
            x = ops.conv2d(x, weight, bias, relu, spec.ties)
        elif spec.unpool == "max":
            x = ops.unpool_conv2d(x, bridge.switches, weight, bias, relu, skip, rectified)
        else:
            if spec.unpool == "bilinear":
                x = enlarged(ops.conv2d(x, weight, bias, ties=spec.ties), 2, bridge.size)
            else:
                x = ops.upsample_conv2d(x, weight, bias)[..., : bridge.size[0], : bridge.size[1]]
            x = x if skip is None else x + skip
            x = x.relu_() if relu else x
        if norm is not None:
            x = ops.batch_norm2d(x, norm, spec.relu)
        return ops.avg_pool2d(x, 2, ceil_mode=True) if spec.pool else x, None


class StockBlock(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        if spec.unpool in ("max", "average"):
            grow = nn.MaxUnpool2d(2), nn.UpsamplingNearest2d(scale_factor=2)
            self.unpool = grow[spec.unpool == "average"]
        self.conv, self.lane = _conv(spec), _lane(spec)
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
            skip = enlarged(self.lane(x), 2, bridge.size)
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
