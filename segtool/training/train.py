"""Setting a run up, carrying it out and finishing its folder."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load as from_bytes
from safetensors.torch import save as to_bytes

from segtool.devices import choose_device, require_memory
from segtool.errors import UsageError
from segtool.images.find import Warn, find_images
from segtool.model.file import load
from segtool.model.network import Network
from segtool.training.batches import whole
from segtool.training.dataset import Dataset
from segtool.training.loop import Progress, Trainer
from segtool.training.pictures import write_curve, write_preview
from segtool.training.pool import Pool
from segtool.training.request import Request
from segtool.training.run_folder import CURVE_FILE, PREVIEW_FILE, Run, claim
from segtool.training.team import Team, join_team, local_device
from segtool.training.timings import StepTimer, StepTimes


@dataclass(frozen=True)
class Outcome:
    run: Path
    task: str
    finished: bool
    steps: int
    seconds: float
    images_per_second: float
    validation_psnr: float | None
    training_images: int
    held_out: list[Path]
    timings: StepTimes | None


def train(
    request: Request,
    device: torch.device,
    report: Callable[[Progress], None] = lambda progress: None,
    warn: Warn = lambda message: None,
) -> Outcome | None:
    """Only the leading process reports, warns and gets an outcome."""
    if request.steps and request.minutes:
        raise UsageError("give --minutes or --steps, not both")
    request.read_config()  # These two fail before anything is written.
    find_images(request.folder, lambda message: None)
    device = choose_device(str(local_device(device)))
    with ExitStack() as stack:
        team = stack.enter_context(join_team(device))
        if not team.leads:
            report, warn = (lambda progress: None), (lambda message: None)
        trainer, dataset, held_out = _prepare(request, device, team, warn, stack)
        timer = StepTimer(trainer.model, request.timings)
        with _catch_interrupts() as interrupted:
            trainer.fit(report, interrupted.is_set, timer)
        if not team.leads:
            return None
        run = trainer.run
        write_curve(request.out / CURVE_FILE, run)
        write_preview(request.out / PREVIEW_FILE, load(request.out).to(device), trainer.held_out)
        return Outcome(
            run=request.out,
            task=run.config.train.task,
            finished=run.progress >= 1,
            steps=run.step,
            seconds=run.seconds,
            images_per_second=run.step * run.config.train.batch * team.size / run.seconds,
            validation_psnr=run.best.validation_psnr if run.best else None,
            training_images=len(dataset.sources),
            held_out=held_out,
            timings=timer.summary(),
        )


def _prepare(
    request: Request, device: torch.device, team: Team, warn: Warn, stack: ExitStack
) -> tuple[Trainer, Dataset, list[Path]]:
    header, tensors = b"", b""
    with team.together():
        if team.leads and (stored := stack.enter_context(claim(request.out, request.resume))):
            header = Run.model_validate(stored.header).model_dump_json().encode()
            tensors = to_bytes(stored.tensors)
    header, tensors = team.share(header), team.share(tensors)

    with team.together():
        if header:
            run = Run.model_validate_json(header)
            dataset = Dataset(request.folder, request.targets or run.targets, run.seed, warn)
            run = request.resumed_run(run, dataset)
        else:
            dataset = Dataset(request.folder, request.targets, request.seed or 0, warn)
            run = request.new_run(dataset)
        config, crop = run.config, run.config.train.crop
        needed = config.model.memory(config.train.batch, crop, crop, training=True)
        require_memory(device, needed, f"a batch of {config.train.batch} crops of {crop}x{crop}")
        held = dataset.hold_out(config.train)
        pool = Pool(dataset, config, run.seed, run.pool, device, repeatable=run.steps is not None)
        stack.enter_context(closing(pool))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        model = Network(config).to(device)
    batches = [whole(example, config, number) for number, (_, example) in enumerate(held)]
    trainer = stack.enter_context(closing(Trainer(run, request.out, model, pool, batches, team)))
    with team.together():
        if header:
            trainer.restore(from_bytes(tensors), dataset.fingerprint != run.pictures)
        run.pictures = dataset.fingerprint
        trainer.checkpoint()
    return trainer, dataset, [source.path for source, _ in held]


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
