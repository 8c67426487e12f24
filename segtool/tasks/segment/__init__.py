"""Learning each pixel's class from masks, which may be whole or a few strokes."""

from segtool.tasks.parts import Task
from segtool.tasks.segment.fitting import MaskFitting
from segtool.tasks.segment.head import MaskHead
from segtool.tasks.segment.objective import MaskObjective
from segtool.tasks.segment.sampler import LabelledSampler

TASK = Task(MaskFitting, LabelledSampler, MaskObjective, MaskHead, "masks")
