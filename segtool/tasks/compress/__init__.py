"""Storing pictures in few bits, exactly or to a given quality."""

from segtool.tasks.compress.fitting import CodecFitting
from segtool.tasks.compress.head import CodecHead
from segtool.tasks.compress.objective import CodecObjective
from segtool.tasks.compress.sampler import CodecSampler
from segtool.tasks.parts import Task

TASK = Task(
    CodecFitting,
    CodecSampler,
    CodecObjective,
    CodecHead,
    ready_made="builtin:compact",
    is_codec=True,
)
