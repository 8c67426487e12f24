"""Every kernel in plain torch: the tests' oracle, and what devices other than CPU and CUDA run."""

from segtool.ops.reference.batch_norm import batch_norm_backward, channel_moments, scale_and_finish
from segtool.ops.reference.bilinear import bilinear, bilinear_backward
from segtool.ops.reference.conv import (
    dense_conv,
    dense_filter_grad,
    gate_and_sum,
    mark_gates,
    sparse_conv,
    sparse_conv_backward,
)
from segtool.ops.reference.pooling import (
    avg_pool,
    avg_pool_backward,
    gather,
    max_pool,
    scatter,
    upsample,
    upsample_backward,
)
from segtool.ops.reference.similarity import similarity
from segtool.ops.reference.soap import soap_step

__all__ = [
    "avg_pool",
    "avg_pool_backward",
    "batch_norm_backward",
    "bilinear",
    "bilinear_backward",
    "channel_moments",
    "dense_conv",
    "dense_filter_grad",
    "gate_and_sum",
    "gather",
    "mark_gates",
    "max_pool",
    "scale_and_finish",
    "scatter",
    "similarity",
    "soap_step",
    "sparse_conv",
    "sparse_conv_backward",
    "upsample",
    "upsample_backward",
]
