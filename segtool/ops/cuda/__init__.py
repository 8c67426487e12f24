"""The Triton kernels, behind the launcher names that every backend shares."""

from segtool.ops.cuda.avg_pool import avg_pool, avg_pool_backward
from segtool.ops.cuda.batch_norm import batch_norm_backward, channel_moments, scale_and_finish
from segtool.ops.cuda.max_pool import max_pool
from segtool.ops.cuda.max_unpool import gather, scatter
from segtool.ops.cuda.upsample import upsample, upsample_backward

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
