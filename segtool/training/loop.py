"""The training loop."""

import copy
import math
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from segtool.data import batches
from segtool.data.cache import Cache
from segtool.errors import SegtoolError
from segtool.model.network import Network
from segtool.model.runner import Runner
from segtool.ops.pauses import working_seconds
from segtool.precision import inner_type
from segtool.storage.model_file import MODEL_FILE, load, save
from segtool.storage.run_folder import CHECKPOINT_FILE, Record, Run, write_checkpoint
from segtool.tasks import task_of
from segtool.tasks.protocol import Metric
from segtool.training.process_group import ProcessGroup
from segtool.training.step import Learner
from segtool.training.steps import Steps, steps_for
from segtool.training.timings import StepTimer
from segtool.training.validation import evaluating, settle_batch_norm

CHECKPOINT_SECONDS = 30.0
_REPORT_SECONDS = 0.25
_RECORDS, _SETTLING_BATCHES = 12, 16
_PIXELS_PER_VALIDATED = 4  # Trained on, per pixel validated: keeps that to 8% of the work.
_WARM_UP = 0.03
_STUDIED_SHARE, _MOST_STUDIED = (
    0.4,
    6_000_000,
)  # Pixels per stage: of those trained on, and at most.
_FINE_TUNING = 0.3  # Of the learning rate. All of it would first undo much of what was learnt.
# After both of these, a model that has learnt nothing is a failure.
_SETTLED_STEPS, _SETTLED_SHARE = 100, 0.5
_NOT_FINITE = "diverged: its loss is no longer finite"


class Progress(NamedTuple):
    step: int
    done: float
    loss: float
    metric: Metric
    score: float
    validation: float | None
    images_per_second: float
    seconds_left: float


class Trainer:
    def __init__(
        self,
        run: Run,
        folder: Path,
        model: Network,
        cache: Cache,
        held_out: list[batches.Batch],
        group: ProcessGroup,
        precision: str = "auto",
    ) -> None:
        self.run, self.folder, self.model = run, folder, model
        self.cache, self.group, self.task = cache, group, task_of(run.config)
        self.held_out = [batch.to(model.device) for batch in held_out]
        self.teacher = copy.deepcopy(model).eval() if self.task.studies else None
        self._precision, self.metric = precision, self.task.metric
        dtype = inner_type(model.device, precision, training=True)
        self.learner = Learner(model, self.task, group, dtype)

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint holds."""
        teacher = self.teacher.state_dict(prefix="teacher.") if self.teacher else {}
        return self.learner.tensors() | teacher

    def restore(self, saved: dict[str, Tensor], other_pictures: bool) -> None:
        live = self.tensors()
        if live.keys() != saved.keys() or any(t.shape != saved[k].shape for k, t in live.items()):
            raise SegtoolError(
                f"{self.folder / CHECKPOINT_FILE} is damaged: its tensors do not fit its config"
            )
        for name, tensor in live.items():
            tensor.copy_(saved[name])
        run, path = self.run, self.folder / MODEL_FILE
        if not (self.group.leads and path.exists()):
            run.best = None
        elif other_pictures and run.best:  # The score to beat must come from the same pictures.
            with evaluating(load(path).to(self.model.device)) as best:
                score = self.task.validate(best, self.held_out)
            run.best = run.best.model_copy(update={"validation": score})

    def fit(
        self,
        report: Callable[[Progress], None],
        stopping: Callable[[], bool],
        timer: StepTimer,
        alert: Callable[[str], None],
    ) -> None:
        self.study()
        with closing(steps_for(self.learner, self.cache, self.run.seed, alert)) as steps:
            steps.restock()
            self._fit(steps, report, stopping, timer)

    def _fit(
        self,
        steps: Steps,
        report: Callable[[Progress], None],
        stopping: Callable[[], bool],
        timer: StepTimer,
    ) -> None:
        run, group = self.run, self.group
        self.model.train(run.progress < self.task.steady_from)
        first_step, first_second = run.step, run.seconds
        origin = working_seconds() - run.seconds
        reported, saved, stop = -math.inf, run.seconds, False
        while run.progress < 1 and not stop:
            before = run.progress
            with timer.layers():
                steps.take(run.step + 1, run.config.train.learning_rate * _rate(run), timer)
            run.step, run.cache = run.step + 1, self.cache.state

            now = working_seconds() - origin if group.leads else 0
            run.seconds, stopped = group.largest(now, stopping())
            stop = bool(stopped)
            if before < self.task.steady_from <= run.progress:
                self._settle()
                self.model.eval()
            staged = int(run.progress * _RECORDS) > int(before * _RECORDS)
            scoring = staged and self._record()
            if staged and self.teacher:
                self._settle()
                self.teacher.load_state_dict(self.model.state_dict())
                if run.progress < 1 and not stop:
                    self.study()
                    steps.restock()
            if scoring or stop or run.seconds - saved >= CHECKPOINT_SECONDS:
                with group.together():
                    self._save(scoring)
                timer.collect()
                saved = run.seconds
            if run.seconds - reported >= _REPORT_SECONDS or run.progress >= 1:
                rate = (run.step - first_step) / (run.seconds - first_second)
                report(self._progress(rate))
                reported = run.seconds

    def checkpoint(self) -> None:
        if self.group.leads:
            write_checkpoint(self.folder, self.run, self.tensors(), self.task.metric.key)

    @torch.no_grad()
    def study(self) -> None:
        """A stage ends with each record. What the task prepares follows from the checkpoint."""
        if self.teacher is None:
            return
        teacher = Runner(self.teacher, self._precision)
        run, train, device = self.run, self.run.config.train, self.model.device
        steps = [0, *(record.step for record in run.history)]
        drawn = (steps[-1] - steps[-2]) * train.batch * train.crop**2 if run.history else math.inf
        pixels = int(
            min(
                _STUDIED_SHARE * drawn,
                _MOST_STUDIED,
                (run.steps or math.inf) * train.batch * train.crop**2,
            )
        )
        rng = np.random.default_rng([run.seed, len(run.history), 1 << 32])
        examples = list(self.cache.examples)
        self.task.study(
            lambda x: teacher(x.to(device)).cpu(), examples, len(run.history), pixels, rng
        )

    def _record(self) -> bool:
        """Adds a point to the history, and says whether it is to be validated too."""
        run, crops = self.run, self.run.config.train.batch * self.run.config.train.crop**2
        if not math.isfinite(loss := float(self.learner.recent_loss)):  # The same in every process.
            self._fail(_NOT_FINITE)
        score = self.task.score(loss, self.learner.recent_tally)
        run.history.append(Record(step=run.step, seconds=run.seconds, train=score))
        cost = sum(batch.input[0, 0].numel() for batch in self.held_out)
        cost //= (run.config.model.shrink // run.config.model.cached_shrink) ** 2
        cost += run.config.model.batch_norm * _SETTLING_BATCHES * crops
        last = run.validated[-1].step if run.validated else 0
        due = run.progress >= 1 or (run.step - last) * crops >= _PIXELS_PER_VALIDATED * cost
        return bool(self.group.largest(due and self.group.leads)[0])

    def _save(self, scoring: bool) -> None:
        """Waits for the GPU."""
        run = self.run
        if not all(tensor.isfinite().all() for tensor in self.tensors().values()):
            self._fail(_NOT_FINITE)
        if not self.group.leads:
            return
        if scoring or run.best is None:
            self._settle()
        if scoring:
            self._score()
        elif run.best is None:
            save(self.model, self.folder / MODEL_FILE)
        self.checkpoint()

    def _settle(self) -> None:
        if not self.model.training:
            return
        run = self.run
        keys = ((run.seed, 0, number) for number in range(_SETTLING_BATCHES))
        places = range(run.config.train.batch)
        examples = list(self.cache.examples)
        drawn = (batches.draw(examples, self.task.draw, key, places) for key in keys)
        settle_batch_norm(self.model, self.task, drawn)

    def _score(self) -> None:
        run = self.run
        settled = run.step >= _SETTLED_STEPS and run.progress >= _SETTLED_SHARE
        with evaluating(self.model):
            score = self.task.validate(self.model, self.held_out)
            fault = self.task.fault(self.model, self.held_out, settled)
        if fault or not math.isfinite(score):
            self._fail(fault or _NOT_FINITE)
        run.history[-1].validation = score
        best = run.best.validation if run.best and self.task.metric.ranks else None
        if best is None or score >= best:
            save(self.model, self.folder / MODEL_FILE)
            run.best = run.history[-1]

    def _fail(self, fault: str) -> NoReturn:
        how = "add --resume and" if (self.folder / MODEL_FILE).exists() else "train again with"
        lower = self.run.config.train.learning_rate / 3
        raise SegtoolError(
            f"at step {self.run.step:,} the run {fault}. What was saved before is untouched: "
            f"{how} --set train.learning_rate={lower:.1g}"
        )

    def _progress(self, steps_per_second: float) -> Progress:
        """Waits for the GPU."""
        run, loss = self.run, float(self.learner.recent_loss)
        left = (run.steps - run.step) / steps_per_second if run.steps else 0.0
        left = max(left, 60 * (run.minutes or 0) - run.seconds)
        score = run.validated[-1].validation if run.validated else None
        rate = steps_per_second * run.config.train.batch * self.group.size
        return Progress(
            run.step,
            min(run.progress, 1),
            loss,
            self.metric,
            self.task.score(loss, self.learner.recent_tally),
            score,
            rate,
            left,
        )


def _rate(run: Run) -> float:
    """A short warm-up, then a straight line to zero at the end of the budget."""
    warm = min(run.progress / _WARM_UP + 0.01, (run.step + 1) / 10)
    return min(warm, (1 - run.progress) / (1 - _WARM_UP)) * (_FINE_TUNING if run.fine_tuning else 1)
