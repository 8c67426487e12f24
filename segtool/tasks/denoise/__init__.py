"""Learning to denoise from clean pictures, to which noise is added."""

from segtool.tasks.denoise.fitting import DenoiserFitting
from segtool.tasks.denoise.head import DenoiserHead
from segtool.tasks.denoise.objective import DenoiserObjective
from segtool.tasks.denoise.sampler import NoiseSampler
from segtool.tasks.parts import Task

TASK = Task(DenoiserFitting, NoiseSampler, DenoiserObjective, DenoiserHead)
