"""Setting a run up, carrying it out and finishing its folder."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load as from_bytes
from safetensors.torch import save as to_bytes

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.dataset import Dataset, Source
from segtool.data.find import Warn
from segtool.devices import require_memory
from segtool.errors import remark
from segtool.model import costs
from segtool.model.network import Network
from segtool.precision import exact_float32, inner_type
from segtool.storage.model_file import load
from segtool.storage.run_folder import CURVE_FILE, PREVIEW_FILE, Run, claim
from segtool.tasks import task_of
from segtool.tasks.parts import Metric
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
    follow_up: tuple[str, str]
    finished: bool
    steps: int
    seconds: float
    images_per_second: float
    validation: float | None
    training_images: int
    unread_images: int
    """Of a large folder, those that the run did not get to."""
    held_out: list[Path]
    timings: StepTimes | None


def ignore(_: object) -> None:
    pass


@exact_float32()
def train(
    request: Request,
    device: torch.device,
    report: Callable[[Progress], None] = ignore,
    warn: Warn = ignore,
    tell: Callable[[str], None] = ignore,
    alert: Callable[[str], None] = warnings.warn,
) -> Outcome | None:
    """It `warn`s of skipped files, `tell`s what it found in the others, and `alert`s if it must
    take a slow path. Only the leading process does those, reports and gets an outcome."""
    request.check()
    inner_type(device, request.precision, training=True)
    with ExitStack() as stack:
        group = stack.enter_context(join_group(device))
        if not group.leads:
            report = warn = tell = alert = ignore
        trainer, dataset, held_out = prepare(request, device, group, warn, stack)
        run = trainer.run
        for finding in task_of(run.config).fitting(run.config).remarks():
            tell(finding)
        if run.progress >= 1:
            tell("this run has already used its budget, so it trains no further")
        timer = StepTimer(trainer.model, request.timings)
        with _catch_interrupts() as interrupted:
            trainer.fit(report, interrupted.is_set, timer, alert, tell)
        if not group.leads:
            return None
        write_curve(request.out / CURVE_FILE, run, trainer.metric)
        best = load(request.out).to(device)
        write_preview(request.out / PREVIEW_FILE, best, trainer.objective, trainer.held_out)
        return Outcome(
            run=request.out,
            task=run.config.train.task,
            metric=trainer.metric,
            follow_up=task_of(run.config).head.follow_up,
            finished=run.progress >= 1,
            steps=run.step,
            seconds=run.seconds,
            images_per_second=run.step * run.config.train.batch * group.size / run.seconds,
            validation=run.best.validation if run.best else None,
            training_images=trainer.sampler.cache.read,
            unread_images=(len(dataset.sources) - trainer.sampler.cache.read)
            * trainer.sampler.cache.streaming,
            held_out=[source.path for source in held_out],
            timings=timer.summary(),
        )


def prepare(
    request: Request, device: torch.device, group: ProcessGroup, warn: Warn, stack: ExitStack
) -> tuple[Trainer, Dataset, list[Source]]:
    header, tensors = b"", {}
    with group.together():
        if group.leads and (saved := stack.enter_context(claim(request.out, request.resume))):
            header, tensors = saved.run.model_dump_json().encode(), saved.tensors
    if (header := group.share(header)) and group.size > 1:
        tensors = from_bytes(group.share(to_bytes(tensors)))

    with group.together():
        stored = request.resumed_run(Run.model_validate_json(header)) if header else None
        draft = Draft(stored.config, {}) if stored else request.draft()
        task = task_of(draft.config)
        dataset = request.dataset(stored, task.guide, warn)
        if request.start and not stored:
            task.fitting.inherit(draft, request.start.config)
        task.fitting(draft.config).narrow(dataset)
        if not stored:
            task.fitting.fit(draft, dataset)
        elif stored.pictures != dataset.fingerprint:
            _meet_changed_files(stored, task.fitting(stored.config).refitted(dataset))
        run = stored or request.new_run(draft, device)
        config, crop, fitting = run.config, run.config.train.crop, task.fitting(run.config)
        needed = costs.memory(config.model, config.train.batch, crop, crop, training=True)
        require_memory(device, needed, f"a batch of {config.train.batch} crops of {crop}x{crop}")
        spares = fitting.spares if task.objective.metric.ranks and config.train.validation else None
        share, most = config.train.validation, fitting.most_held_out
        held = dict(dataset.hold_out(share, fitting.example, spares, most))
        cache = Cache(dataset, fitting.example, config, run.seed, run.cache, run.steps is not None)
        stack.enter_context(closing(cache))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        model = Network(config)
    if not header and (start := request.start or request.ready_made(draft)):
        model.adopt(start)
    given = model.to(device), cache, [*held.values()], group
    trainer = Trainer(run, request.out, *given, request.precision)
    trainer.metric = trainer.metric._replace(ranks=dataset.holds_out)
    with group.together():
        if header:
            trainer.restore(tensors, dataset.fingerprint != run.pictures)
        run.pictures = dataset.fingerprint
        trainer.checkpoint()
    return trainer, dataset, [*held]


def _meet_changed_files(run: Run, config: Config) -> None:
    changed, run.config = run.pictures or config != run.config, config
    if changed and run.progress >= 1:
        remark("the files have changed since the run ended, so it trains for as long again")
        if run.steps:
            run.steps = run.step + max(run.steps // (run.corrections + 1), 1)
        elif run.minutes:
            run.minutes = run.seconds / 60 + run.minutes / (run.corrections + 1)
        run.corrections += 1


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
