"""Learning to denoise from clean pictures, to which noise is added."""

from segtool.tasks.denoise.head import DenoiserHead
from segtool.tasks.denoise.objective import DenoiserObjective
from segtool.tasks.denoise.sampler import NoiseSampler
from segtool.tasks.parts import Task
from segtool.tasks.pictures.fitting import PictureFitting

TASK = Task(PictureFitting, NoiseSampler, DenoiserObjective, DenoiserHead)
