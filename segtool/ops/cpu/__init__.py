"""The C++ kernels, behind the launcher names that every backend shares."""

from segtool.ops.cpu.batch_norm import batch_norm_backward, channel_moments, scale_and_finish
from segtool.ops.cpu.pooling import (
    avg_pool,
    avg_pool_backward,
    gather,
    max_pool,
    scatter,
    upsample,
    upsample_backward,
)

__all__ = [
    "avg_pool",
    "avg_pool_backward",
    "batch_norm_backward",
    "channel_moments",
    "gather",
    "max_pool",
    "scale_and_finish",
    "scatter",
    "upsample",
    "upsample_backward",
]
