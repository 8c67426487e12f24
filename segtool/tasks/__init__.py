"""What a network can be taught. A task is one package, and a line in the table here."""

from segtool.config.tables import Config
from segtool.data.find import Guide
from segtool.errors import SegtoolError, UsageError
from segtool.tasks import compress, denoise, objects, pairs, reconstruct, segment, self_denoise
from segtool.tasks.parts import Task

_TASKS = {
    "reconstruct": reconstruct.TASK,
    "denoise": denoise.TASK,
    "self-denoise": self_denoise.TASK,
    "pairs": pairs.TASK,
    "segment": segment.TASK,
    "objects": objects.TASK,
    "compress": compress.TASK,
}


def task_of(config: Config) -> Task:
    if (name := config.train.task) not in _TASKS:
        raise SegtoolError(f"train.task = {name!r}: the choices are {', '.join(_TASKS)}")
    return _TASKS[name]


def suited(config: Config, guide: Guide) -> Config:
    """With a task that fits the files given."""
    if (needed := task_of(config).guide) == guide:
        return config
    if guide:
        return config.changed("train", task=_first_with(guide))
    raise UsageError(f'train.task is "{config.train.task}", which needs --{needed}')


def _first_with(guide: Guide) -> str:
    return next(name for name, task in _TASKS.items() if task.guide == guide)
