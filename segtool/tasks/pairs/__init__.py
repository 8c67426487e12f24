"""Learning to turn each picture into its target, with the target's channels, type and units."""

from segtool.tasks.pairs.fitting import PairFitting
from segtool.tasks.parts import Task
from segtool.tasks.pictures.head import PictureHead
from segtool.tasks.pictures.objective import PictureObjective
from segtool.tasks.pictures.sampler import PictureSampler


class _Sampler(PictureSampler):
    turns = 1  # What a pair teaches, such as a blur's direction, may not survive a turn.
    targets = True


TASK = Task(PairFitting, _Sampler, PictureObjective, PictureHead, "targets")
