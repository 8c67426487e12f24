"""Setting a run up, carrying it out and finishing its folder."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load as from_bytes
from safetensors.torch import save as to_bytes

from segtool.data.batches import Batch
from segtool.data.batches import stack as stack_samples
from segtool.data.cache import Cache
from segtool.data.dataset import Dataset, Source
from segtool.data.find import Warn
from segtool.devices import require_memory
from segtool.model import costs
from segtool.model.network import Network
from segtool.precision import exact_float32, inner_type
from segtool.storage.model_file import load
from segtool.storage.run_folder import CURVE_FILE, PREVIEW_FILE, Run, claim
from segtool.tasks import task_of
from segtool.tasks.protocol import Metric
from segtool.training.loop import Progress, Trainer
from segtool.training.plots import write_curve, write_preview
from segtool.training.process_group import ProcessGroup, join_group
from segtool.training.request import Request
from segtool.training.timings import StepTimer, StepTimes


@dataclass(frozen=True)
class Outcome:
    run: Path
    task: str
    metric: Metric
    command: str
    finished: bool
    steps: int
    seconds: float
    images_per_second: float
    validation: float | None
    training_images: int
    held_out: list[Path]
    timings: StepTimes | None


@exact_float32()
def train(
    request: Request,
    device: torch.device,
    report: Callable[[Progress], None] = lambda progress: None,
    warn: Warn = lambda message: None,
    tell: Callable[[str], None] = lambda remark: None,
    alert: Callable[[str], None] = warnings.warn,
) -> Outcome | None:
    """It `warn`s of skipped files, `tell`s what it found in the others, and `alert`s if it must
    take a slow path. Only the leading process does those, reports and gets an outcome."""
    request.check()
    inner_type(device, request.precision, training=True)
    with ExitStack() as stack:
        group = stack.enter_context(join_group(device))
        if not group.leads:
            report, warn, tell = (
                (lambda progress: None),
                (lambda message: None),
                (lambda remark: None),
            )
        trainer, dataset, held_out = prepare(request, device, group, warn, stack)
        for remark in trainer.task.remarks():
            tell(remark)
        trainer.metric = trainer.metric._replace(ranks=dataset.holds_out)
        timer = StepTimer(trainer.model, request.timings)
        with _catch_interrupts() as interrupted:
            trainer.fit(report, interrupted.is_set, timer, alert if group.leads else tell)
        if not group.leads:
            return None
        run, task = trainer.run, trainer.task
        write_curve(request.out / CURVE_FILE, run, trainer.metric)
        write_preview(
            request.out / PREVIEW_FILE, load(request.out).to(device), task, [*held_out.values()]
        )
        return Outcome(
            run=request.out,
            task=run.config.train.task,
            metric=trainer.metric,
            command=task.command,
            finished=run.progress >= 1,
            steps=run.step,
            seconds=run.seconds,
            images_per_second=run.step * run.config.train.batch * group.size / run.seconds,
            validation=run.best.validation if run.best else None,
            training_images=len(dataset.sources),
            held_out=[source.path for source in held_out],
            timings=timer.summary(),
        )


def prepare(
    request: Request, device: torch.device, group: ProcessGroup, warn: Warn, stack: ExitStack
) -> tuple[Trainer, Dataset, dict[Source, Batch]]:
    header, tensors = b"", {}
    with group.together():
        if group.leads and (saved := stack.enter_context(claim(request.out, request.resume))):
            header, tensors = saved.run.model_dump_json().encode(), saved.tensors
    if (header := group.share(header)) and group.size > 1:
        tensors = from_bytes(group.share(to_bytes(tensors)))

    with group.together():
        stored = request.resumed_run(Run.model_validate_json(header)) if header else None
        task = task_of(stored.config if stored else request.new_config())
        targets, seed = (stored.targets, stored.seed) if stored else (request.guides, request.seed)
        dataset = Dataset(request.paths, targets, seed or 0, warn, task.guide == "masks")
        task.narrow(dataset)
        run = stored or request.new_run(task.fitted(dataset), device)
        config, crop, task = run.config, run.config.train.crop, task_of(run.config)
        needed = costs.memory(config.model, config.train.batch, crop, crop, training=True)
        require_memory(device, needed, f"a batch of {config.train.batch} crops of {crop}x{crop}")
        spares = task.spares if task.metric.ranks else None
        held = dataset.hold_out(config.train.validation, task.example, spares)
        repeatable = run.steps is not None
        cache = Cache(dataset, task.example, config, run.seed, run.cache, repeatable)
        stack.enter_context(closing(cache))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        model = Network(config)
    if request.start and not header:
        model.adopt(request.start)
    held_out = {  # With the same noise every time.
        source: stack_samples([task.sample(example, np.random.default_rng(number))])
        for number, (source, example) in enumerate(held)
    }
    given = model.to(device), cache, [*held_out.values()], group
    trainer = Trainer(run, request.out, *given, request.precision)
    with group.together():
        if header:
            trainer.restore(tensors, dataset.fingerprint != run.pictures)
        run.pictures = dataset.fingerprint
        trainer.checkpoint()
    return trainer, dataset, held_out


@contextmanager
def _catch_interrupts() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM let the step finish, so that the checkpoint is of a whole step."""
    interrupted, previous = threading.Event(), {}
    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            previous[number] = signal.signal(number, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
