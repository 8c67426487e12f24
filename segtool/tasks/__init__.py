"""What a network can be taught. A task is one file, and a line in the table here."""

from segtool.config.sections import Config
from segtool.errors import SegtoolError, UsageError
from segtool.tasks.denoise import Denoise
from segtool.tasks.pairs import Pairs
from segtool.tasks.protocol import Task
from segtool.tasks.reconstruct import Reconstruct
from segtool.tasks.self_denoise import SelfDenoise

_TASKS: dict[str, type[Task]] = {
    "reconstruct": Reconstruct,
    "denoise": Denoise,
    "self-denoise": SelfDenoise,
    "pairs": Pairs,
}


def task_of(config: Config) -> Task:
    if config.train.task not in _TASKS:
        raise SegtoolError(
            f"train.task = {config.train.task!r}: the choices are {', '.join(_TASKS)}"
        )
    return _TASKS[config.train.task](config)


def usual_preset(has_targets: bool) -> str:
    return "denoise" if has_targets else "default"


def suited(config: Config, has_targets: bool) -> Config:
    """With a task that fits the files given."""
    if task_of(config).takes_targets == has_targets:
        return config
    if has_targets:
        return config.changed("train", task="pairs")
    raise UsageError(f'train.task is "{config.train.task}", which needs --targets FOLDER')
