"""The training loop."""

import copy
import math
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_map_only

from segtool.cores import on_free_cores
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.example import Example
from segtool.errors import SegtoolError
from segtool.model.network import Network
from segtool.model.runner import Runner
from segtool.ops.pauses import working_seconds
from segtool.precision import inner_type
from segtool.storage.kinds import CHECKPOINT_FILE, MODEL_FILE
from segtool.storage.model_file import load, save
from segtool.storage.run_folder import Record, Run, write_checkpoint
from segtool.tasks import task_of
from segtool.tasks.parts import Metric, Model, Teachers
from segtool.training import schedule
from segtool.training.process_group import ProcessGroup
from segtool.training.step import Learner
from segtool.training.steps import Steps
from segtool.training.timings import StepTimer
from segtool.training.validation import evaluating, settle_batch_norm

CHECKPOINT_SECONDS = 30.0
_REPORT_SECONDS = 0.25
_NOT_FINITE = "diverged: its loss is no longer finite"


class Progress(NamedTuple):
    step: int
    done: float
    """The share of the budget."""
    loss: float
    metric: Metric
    score: float
    """Of recent training crops."""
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
        held_out: list[Example],
        group: ProcessGroup,
        precision: str = "auto",
    ) -> None:
        self.run, self.folder, self.model, self.group = run, folder, model, group
        task, device, self._precision = task_of(run.config), model.device, precision
        self.sampler = task.sampler(run.config, cache, device)
        self.objective = task.objective(run.config)
        self.metric = self.objective.metric
        # With the same noise every time.
        wholes = [self.sampler.whole(e, Chances(n).start()) for n, e in enumerate(held_out)]
        self.held_out: list[Any] = tree_map_only(Tensor, lambda x: x.to(device), wholes)
        self._held_out_pixels = sum(math.prod(example.size) for example in held_out)
        self.teacher = copy.deepcopy(model).eval() if self.sampler.stages else None
        self._ready_made = (
            load(task.ready_made).to(device) if self.teacher and task.ready_made else model
        )
        dtype = inner_type(device, precision, training=True)
        self.learner = Learner(model, self.objective, group, dtype)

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
                score = self.objective.validate(best, self.held_out)
            run.best = run.best.model_copy(update={"validation": score})

    def fit(
        self,
        report: Callable[[Progress], None],
        stopping: Callable[[], bool],
        timer: StepTimer,
        alert: Callable[[str], None],
        tell: Callable[[str], None],
    ) -> None:
        with on_free_cores(self.model.device, self.run.steps is not None) as self._fit_threads:
            self.study()
            for finding in self.sampler.remarks():
                tell(finding)
            self._steps = Steps(self.learner, self.sampler, self.run.seed, alert)
            with closing(self._steps):
                self._fit(report, stopping, timer)

    def _fit(
        self, report: Callable[[Progress], None], stopping: Callable[[], bool], timer: StepTimer
    ) -> None:
        run, group, steady_from = self.run, self.group, self.objective.steady_from
        self.model.train(run.progress < steady_from)
        first_step, first_second = run.step, run.seconds
        origin = working_seconds() - run.seconds
        reported, saved, stop = -math.inf, run.seconds, False
        while run.progress < 1 and not stop:
            before = run.progress
            self._fit_threads()
            rate = schedule.learning_rate(run, self.objective.longest_stride)
            with timer.layers():
                self._steps.take(run.step + 1, rate, timer)
            run.step, run.cache = run.step + 1, self.sampler.cache.state

            now = working_seconds() - origin if group.leads else 0
            run.seconds, stopped = group.largest(now, stopping())
            stop = bool(stopped)
            if before < steady_from <= run.progress:
                self._settle()
                for name, statistics in self.model.eval().named_buffers():
                    if "running" in name:  # From now on, all processes must have the same.
                        group.mean(statistics)
            scoring = self._enters(schedule.RECORDS, before) and self._record()
            if self.teacher and self._enters(self.sampler.stages, before):
                self._settle()
                self.teacher.load_state_dict(self.model.state_dict())
                run.stage += 1
                if run.progress < 1 and not stop:
                    self.study()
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
            write_checkpoint(self.folder, self.run, self.tensors(), self.metric.key)

    def study(self) -> None:
        """What the sampler prepares for a stage follows from the checkpoint."""
        if self.teacher is None:
            return

        def on_cpu(network: Network) -> Model:
            runner = Runner(network, self._precision)
            return lambda x: runner(x.to(network.device)).cpu()

        run, teachers = self.run, Teachers(on_cpu(self.teacher), on_cpu(self._ready_made))
        pixels = schedule.pixels_to_study(run, self.sampler.stages)
        rng = np.random.default_rng([run.seed, run.stage, 1 << 32])
        self.sampler.study(teachers, run.stage, pixels, rng)

    def _enters(self, parts: int, before: float) -> bool:
        """Whether the last step took the run into the next of that many equal parts."""
        return int(self.run.progress * parts) > int(before * parts)

    def _record(self) -> bool:
        """Adds a point to the history, and says whether it is to be validated too."""
        if not math.isfinite(loss := float(self.learner.recent_loss)):  # The same in every process.
            self._fail(_NOT_FINITE)
        run, score = self.run, self.objective.score(loss, self.learner.recent_tally)
        run.history.append(Record(step=run.step, seconds=run.seconds, train=score))
        due = schedule.is_validation_due(run, self._held_out_pixels)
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
        if self.model.training:
            batches = map(self._steps.spare_batch, range(schedule.SETTLING_BATCHES))
            settle_batch_norm(self.model, self.objective, batches)

    def _score(self) -> None:
        run = self.run
        with evaluating(self.model):
            score = self.objective.validate(self.model, self.held_out)
            fault = self.objective.fault(self.model, self.held_out, schedule.is_settled(run))
        if fault or not math.isfinite(score):
            self._fail(fault or _NOT_FINITE)
        run.history[-1].validation = score
        best = run.best.validation if run.best and self.metric.ranks else None
        if best is None or score >= best:
            self.model.config = self.objective.config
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
            self.objective.score(loss, self.learner.recent_tally),
            score,
            rate,
            left,
        )
