"""Layers: drop-in pooling modules, and fused ones for your own models."""

from segtool.nn.fused import (
    BatchNormReLUPool2d,
    ConvReLU2d,
    ConvReLUPool2d,
    UnpoolConv2d,
    UpsampleConv2d,
)
from segtool.nn.pooling import AvgPool2d, MaxPool2d, MaxUnpool2d, UpsamplingNearest2d

__all__ = [
    "AvgPool2d",
    "BatchNormReLUPool2d",
    "ConvReLU2d",
    "ConvReLUPool2d",
    "MaxPool2d",
    "MaxUnpool2d",
    "UnpoolConv2d",
    "UpsampleConv2d",
    "UpsamplingNearest2d",
]
