"""What every command that processes files does: load a model, plan the outputs, run and report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from segtool.cli import output
from segtool.devices import choose_device
from segtool.files import require_suffix
from segtool.inference.codes import Codec
from segtool.inference.jobs import Job, plan_jobs
from segtool.inference.predictor import Predictor
from segtool.storage.model_file import identify, load
from segtool.storage.outputs import guard
from segtool.tasks.head import Head, Options


def loaded(
    command: str,
    model: Path,
    machine: tuple[str | None, int | None, str],
    tile: int | None = None,
    **asked: Any,
) -> Predictor:
    """`machine` is the device, the threads and the precision."""
    network = load(model).to(choose_device(*machine[:2]))
    return Predictor(network, options_of(**asked), tile, machine[2], command)


def options_of(**asked: Any) -> Options:
    """Any other flag is that of an extra file."""
    known = {name: asked.pop(name) for name in Options._fields if name in asked}
    return Options(**known, extras=tuple(filter(asked.get, asked)))


def settings_of(model: object, options: Options) -> object:
    """What a job's results depend on."""
    return (model, options.strength), options.quality, *["strip"] * options.strip


class Processing:
    def __init__(
        self, writer: Head | Codec, paths: list[Path], out: Path, force: bool, settings: object
    ) -> None:
        """Plans the outputs, and refuses any that cannot be written. A job with the same `settings`
        as an unfinished one carries it on."""
        self._writer, self._out, self.problems = writer, out, output.Problems()
        self.plan = plan_jobs(
            paths, out, writer.suffix, settings, force, writer.endings, self.problems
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

    def guard_table(self, path: Path, force: bool) -> None:
        """A table from an unfinished run of this job is its own, and is written again."""
        journal, sources = self.plan.journal, [job.source for job in self.plan.jobs]
        require_suffix(path, ".csv")
        guard([path], sources, force, journal.own(None, [path]) if journal else [])

    def write_table(self, path: Path) -> None:
        output.write_csv(path, [row for report in self._reports for row in report.rows()])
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
