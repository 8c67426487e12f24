"""What every command that processes files does: load a model, plan the outputs, run and report."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from torch import nn

from segtool.cli import output
from segtool.config.file import with_mask_options
from segtool.data.find import Find
from segtool.devices import choose_device
from segtool.files import require_suffix
from segtool.inference.jobs import Job, plan_jobs
from segtool.inference.predictor import Predictor
from segtool.model.network import Network
from segtool.stopwatch import Clock, Recorder
from segtool.storage.model_file import identify, load
from segtool.storage.outputs import guard
from segtool.tasks.head import Options, Shown

COMPARED = 5
"""Of a job's files. Other formats take several times as long as the codec itself."""


class Writer(Protocol):
    """As a `Head` is."""

    @property
    def report(self) -> type: ...

    @property
    def endings(self) -> tuple[str, ...]: ...

    def suffix(self, source: Path) -> str: ...

    def check(self, output: Path) -> None: ...

    def show(self, reports: list[Any], out: Path) -> Shown: ...


class Timed(NamedTuple):
    """As a `Predictor` has them."""

    network: Network
    layers: nn.Module
    workers: int = 1


def loaded(
    command: str,
    model: Path,
    machine: tuple[str | None, int | None, str],
    tile: int | None = None,
    channel: str | None = None,
    **asked: Any,
) -> Predictor:
    """`machine` is the device, the threads and the precision."""
    network = load(model).to(choose_device(*machine[:2]))
    network.config = with_mask_options(network.config, None, channel)
    return Predictor(
        network, options_of(**asked, channel_given=bool(channel)), tile, machine[2], command
    )


def options_of(**asked: Any) -> Options:
    """Any other flag is that of an extra file."""
    known = {name: asked.pop(name) for name in Options._fields if name in asked}
    return Options(**known, extras=tuple(filter(asked.get, asked)))


def settings_of(model: object, options: Options) -> object:
    """What a job's results depend on."""
    aim = [options.aim] if any(options.aim) else []
    return (model, options.strength), options.quality, *["strip"] * options.strip, *aim


class Processing:
    def __init__(
        self,
        writer: Writer,
        paths: list[Path],
        out: Path,
        force: bool,
        settings: object,
        find: Find | None = None,
    ) -> None:
        """Plans the outputs, and refuses any that cannot be written. A job with the same `settings`
        as an unfinished one carries it on."""
        self._writer, self._out, self.problems = writer, out, output.Problems()
        self.plan = plan_jobs(
            paths, out, writer.suffix, settings, force, writer.endings, self.problems, find
        )
        writer.check(self.plan.jobs[0].output)

    @classmethod
    def of(cls, predictor: Predictor, paths: list[Path], out: Path, force: bool) -> "Processing":
        settings = settings_of(identify(predictor.network), predictor.head.options)
        return cls(predictor.head, paths, out, force, settings)

    def run(
        self, work: Callable[[Job], Any], label: str, workers: int = 1, maker: str = ""
    ) -> list[Any]:
        reports = self.plan.run(work, self._writer.report, self.problems, workers, maker)
        self._reports = list(output.progress(reports, len(self.plan.jobs), label))
        return self._reports

    def run_and_report(
        self,
        work: Callable[[Job, Recorder | None], Any],
        label: str,
        predictor: Predictor | Timed,
        timings: bool,
        json: bool,
    ) -> None:
        """With `timings`, the time of each of the predictor's layers follows."""
        device = predictor.network.device
        recorder = Recorder(predictor.layers, Clock(device, delays=False)) if timings else None
        made = self.run(lambda job: work(job, recorder), label, 1 if timings else predictor.workers)
        if not (recorder and recorder.calls and made):
            return self.report(json, timings=None)
        from segtool.bench.grouping import grouped
        from segtool.bench.layer_table import show_layers
        from segtool.bench.layers import recorded_profile

        shape = 1, predictor.network.architecture.picture_channels, made[-1].height, made[-1].width
        profile = recorded_profile(recorder, sum(r.model_ms for r in made), shape, device)

        def show_timings() -> None:
            output.line()
            show_layers(grouped(profile))

        return self.report(json, show_timings, timings=profile)

    def guard_tables(self, given: list[Path | None], force: bool) -> None:
        """A table from an unfinished run of this job is its own, and is written again."""
        journal, sources = self.plan.journal, [job.source for job in self.plan.jobs]
        for path in (paths := [*filter(None, given)]):
            require_suffix(path, ".csv")
        own = [each for path in paths if journal for each in journal.own(None, [path])]
        guard(paths, sources, force, own)

    def write_table(
        self, path: Path, rows: Iterable[dict[str, Any]], columns: list[str] | None = None
    ) -> None:
        output.write_csv(path, rows, columns)
        if (journal := self.plan.journal) and len(self._reports) < len(self.plan.jobs):
            journal.note(None, [path], "")

    def report(
        self, json: bool, after: Callable[[], object] = lambda: None, **more: object
    ) -> None:
        """Exits if a file failed. JSON gets `more` keys, and text whatever comes `after` it."""
        if json:
            output.print_json({"images": self._reports, "failed": self.problems.messages} | more)
        elif self._reports:
            output.show_all(self._writer.show(self._reports, self._out))
            after()
        self.problems.exit_if_any()
