"""Pooling, unpooling and their fusions with convolution, as functions with autograd."""

from segtool.ops import odds, range_coder, similarity, soap  # noqa: F401  (For their records.)
from segtool.ops.avg_pool import avg_pool2d
from segtool.ops.batch_norm import (
    batch_norm2d,
    batch_norm_relu_pool2d,
    fold_batch_norm,
    relu_pool2d,
)
from segtool.ops.bilinear import upsample_bilinear2d
from segtool.ops.conv import conv2d, conv_pool2d, unpool_conv2d, upsample_conv2d
from segtool.ops.max_pool import max_pool2d
from segtool.ops.max_unpool import max_unpool2d
from segtool.ops.switches import Switches
from segtool.ops.upsample import upsample_nearest2d

__all__ = [
    "Switches",
    "avg_pool2d",
    "batch_norm2d",
    "batch_norm_relu_pool2d",
    "conv2d",
    "conv_pool2d",
    "fold_batch_norm",
    "max_pool2d",
    "max_unpool2d",
    "relu_pool2d",
    "unpool_conv2d",
    "upsample_bilinear2d",
    "upsample_conv2d",
    "upsample_nearest2d",
]
