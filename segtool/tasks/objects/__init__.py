"""Telling objects apart, from two maps: what is inside one, and how deep inside."""

from segtool.tasks.objects.fitting import ObjectFitting
from segtool.tasks.objects.head import ObjectHead
from segtool.tasks.objects.objective import ObjectObjective
from segtool.tasks.objects.sampler import ObjectSampler
from segtool.tasks.parts import Task

TASK = Task(ObjectFitting, ObjectSampler, ObjectObjective, ObjectHead, "masks")
