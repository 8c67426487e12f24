"""Steps of `train` itself, with their data and optimiser, on a picture that stands for a folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from segtool.data.find import Warn
from segtool.images.formats.write import write_picture
from segtool.images.picture import Picture, as_values
from segtool.model.network import Network
from segtool.tasks import task_of
from segtool.tasks.protocol import Model
from segtool.training.loop import Trainer
from segtool.training.optimizer import SETTLED_STEPS
from segtool.training.process_group import ProcessGroup
from segtool.training.request import Request
from segtool.training.step import Learner
from segtool.training.steps import steps_for
from segtool.training.timings import StepTimer
from segtool.training.train import prepare

_WARMING_SAMPLES = 500


@contextmanager
def trainer_of(
    model: Network, x: Tensor, overrides: tuple[str, ...] = (), precision: str = "auto"
) -> Iterator[Trainer]:
    """A segmenter's classes are bands of brightness, and a target is the picture itself."""
    pixels = (255 * as_values(x)).round().astype(np.uint8)
    outputs, guide = model.config.model.output_channels, task_of(model.config).guide
    wanted = pixels[..., np.arange(outputs) % pixels.shape[2]]
    if guide == "masks":
        ranks = pixels.mean(2).argsort(None).argsort().reshape(*pixels.shape[:2], 1)
        wanted = (ranks * max(outputs, 2) // ranks.size).astype(np.uint8)
    if model.device.type == "cpu":  # A GPU gets its own sizes, as it would in `train`.
        train = model.config.train
        overrides = f"train.crop={train.crop}", f"train.batch={train.batch}", *overrides
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        write_picture(folder / "pictures" / "a.tif", Picture(pixels))
        write_picture(folder / "guides" / "a.tif", Picture(wanted))
        request = Request(
            (folder / "pictures",),
            folder / "run",
            overrides=overrides,
            init=model,
            masks=folder / "guides" if guide == "masks" else None,
            targets=folder / "guides" if guide == "targets" else None,
            precision=precision,
        )
        trainer = prepare(request, model.device, ProcessGroup(), lambda message: None, stack)[0]
        trainer.study()
        rng = np.random.default_rng(0)
        for _ in range(_WARMING_SAMPLES):  # A task may make some things once, on first use.
            trainer.task.draw(trainer.cache.examples, 0, rng)
        yield trainer


def stepping(
    leader: Trainer, model: Network, forward: Model, dtype: torch.dtype, replays: bool, warn: Warn
) -> Callable[[StepTimer], None]:
    """Takes steps with `model` on the leader's crops, from where the optimiser has settled down.

    The learning rate is zero, so that the weights stay. Crops are always of the full size, so that
    torch.compile has one shape to tune for. Only one that `replays` is captured on a GPU.
    """
    learner = Learner(model.train(), leader.task, leader.group, dtype)
    learner.forward = forward
    steps, side = steps_for(learner, leader.cache, 0, warn), leader.task.side
    steps.restock()
    if not replays:
        steps.close()
    numbers, crops = count(SETTLED_STEPS + 1), (n for n in count(1) if side(n) == side(0))
    return lambda timer: steps.take(next(numbers), 0.0, timer, next(crops))
