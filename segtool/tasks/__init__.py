"""What a network can be taught. A task is one file, and a line in the table here."""

from segtool.config.tables import Config
from segtool.errors import SegtoolError, UsageError
from segtool.tasks.denoise import Denoise
from segtool.tasks.pairs import Pairs
from segtool.tasks.protocol import Guide, Task
from segtool.tasks.reconstruct import Reconstruct
from segtool.tasks.segment import Segment
from segtool.tasks.self_denoise import SelfDenoise

_TASKS: dict[str, type[Task]] = {
    "reconstruct": Reconstruct,
    "denoise": Denoise,
    "self-denoise": SelfDenoise,
    "pairs": Pairs,
    "segment": Segment,
}


def task_of(config: Config) -> Task:
    if config.train.task not in _TASKS:
        raise SegtoolError(
            f"train.task = {config.train.task!r}: the choices are {', '.join(_TASKS)}"
        )
    return _TASKS[config.train.task](config)


def usual_preset(guide: Guide) -> str:
    return {None: "default", "targets": "denoise", "masks": "segment"}[guide]


def suited(config: Config, guide: Guide) -> Config:
    """With a task that fits the files given."""
    if (needed := task_of(config).guide) == guide:
        return config
    if guide:
        return config.changed("train", task="pairs" if guide == "targets" else "segment")
    raise UsageError(f'train.task is "{config.train.task}", which needs --{needed} FOLDER')
