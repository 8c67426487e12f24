"""The Triton kernels, behind the launcher names that every backend shares."""

from segtool.ops.cuda import (
    avg_pooling,
    conv,
    enlarging,
    finishing,
    first_use,
    max_pooling,
    max_unpool,
    scoring,
    soap,
    upsampling,
)

max_pool = first_use.pooling(max_pooling.max_pool, shrinks=True)
gather = first_use.pooling(max_unpool.gather, shrinks=True)
scatter = first_use.pooling(max_unpool.scatter, shrinks=False)
avg_pool = first_use.pooling(avg_pooling.avg_pool, shrinks=True)
avg_pool_backward = first_use.pooling(avg_pooling.avg_pool_backward, shrinks=False)
upsample = first_use.pooling(upsampling.upsample, shrinks=False)
upsample_backward = first_use.pooling(upsampling.upsample_backward, shrinks=True)
dense_conv = first_use.imaging(conv.dense_conv)
sparse_conv = first_use.imaging(conv.sparse_conv)
dense_filter_grad = first_use.imaging(conv.dense_filter_grad)
sparse_conv_backward = first_use.imaging(conv.sparse_conv_backward)
scale_and_finish = first_use.imaging(finishing.scale_and_finish)
mark_gates = first_use.imaging(finishing.mark_gates)
gate_and_sum = first_use.imaging(finishing.gate_and_sum)
bilinear = first_use.imaging(enlarging.bilinear)
bilinear_backward = first_use.imaging(enlarging.bilinear_backward)
similarity = first_use.imaging(scoring.similarity)
soap_step = soap.soap_step
