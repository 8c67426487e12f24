"""Steps of `train` itself, with their data and optimiser, on a picture that stands for a folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.data.find import Warn
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.read import ImageFile
from segtool.images.picture import as_values
from segtool.model.network import Network
from segtool.tasks import task_of
from segtool.tasks.parts import Model
from segtool.training.loop import Trainer
from segtool.training.optimizer import SETTLED_STEPS
from segtool.training.process_group import ProcessGroup
from segtool.training.request import Request
from segtool.training.step import Learner
from segtool.training.steps import Steps
from segtool.training.timings import StepTimer
from segtool.training.train import prepare


@contextmanager
def trainer_of(
    model: Network, x: Tensor, overrides: tuple[str, ...] = (), precision: str = "auto"
) -> Iterator[Trainer]:
    task, pixels = task_of(model.config), (255 * as_values(x)).round().astype(np.uint8)
    name, guide = Path("the picture"), task.fitting(model.config).made_up_guide(pixels)
    files: Any = [
        a if a is None else ImageFile(name, ArrayReader(a, "YXC")) for a in (pixels, guide)
    ]
    given: Any = {"init": model, "precision": precision} | (
        {task.guide: name} if task.guide else {}
    )
    if model.device.type == "cpu":  # A GPU gets its own sizes, as it would in `train`.
        train = model.config.train
        overrides = f"train.crop={train.crop}", f"train.batch={train.batch}", *overrides
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        request = Request((name,), folder, overrides=overrides, arrays={name: files}, **given)
        trainer = prepare(request, model.device, ProcessGroup(), lambda message: None, stack)[0]
        trainer.study()
        yield trainer


def stepping(
    leader: Trainer, model: Network, forward: Model, dtype: torch.dtype, replays: bool, warn: Warn
) -> Callable[[StepTimer], None]:
    """Takes steps with `model` on the leader's crops, from where the optimiser has settled down.

    The learning rate is zero, so that the weights stay. Crops are always of the full size, so that
    torch.compile has one shape to tune for. Only one that `replays` is captured on a GPU.
    """
    learner = Learner(model.train(), leader.objective, leader.group, dtype)
    learner.forward = forward
    steps, numbers = Steps(learner, leader.sampler, 0, warn), count(SETTLED_STEPS + 1)
    if not replays:
        steps.close()
    return lambda timer: steps.take(next(numbers), 0.0, timer, like=0)
