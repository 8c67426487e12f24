"""The Triton kernels, behind the launcher names that every backend shares."""

from segtool.ops.cuda import avg_pooling, batch_norm, first_use, max_pooling, max_unpool, upsampling

max_pool = first_use.pooling(max_pooling.max_pool, shrinks=True)
gather = first_use.pooling(max_unpool.gather, shrinks=True)
scatter = first_use.pooling(max_unpool.scatter, shrinks=False)
avg_pool = first_use.pooling(avg_pooling.avg_pool, shrinks=True)
avg_pool_backward = first_use.pooling(avg_pooling.avg_pool_backward, shrinks=False)
upsample = first_use.pooling(upsampling.upsample, shrinks=False)
upsample_backward = first_use.pooling(upsampling.upsample_backward, shrinks=True)
channel_moments = first_use.batch_norm(batch_norm.channel_moments)
scale_and_finish = first_use.batch_norm(batch_norm.scale_and_finish)
batch_norm_backward = first_use.batch_norm(batch_norm.batch_norm_backward)
