"""What every command that processes files does: load a model, plan the outputs, run and report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from segtool.cli import output
from segtool.devices import choose_device
from segtool.inference.codes import Codec
from segtool.inference.jobs import Job, plan_jobs
from segtool.inference.predictor import Predictor
from segtool.storage.model_file import identify, load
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
    """Flags are those of extra files."""
    values = {name: value for name, value in asked.items() if not isinstance(value, bool)}
    return Options(**values, extras=tuple(name for name in asked if asked[name] is True))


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
        strength, _, quality, _ = predictor.head.options
        settings = (identify(predictor.network), strength), quality
        return cls(predictor.head, paths, out, force, settings)

    def run(self, work: Callable[[Job], Any], label: str, workers: int = 1) -> list[Any]:
        reports = self.plan.run(work, self._writer.report, self.problems, workers)
        self._reports = list(output.progress(reports, len(self.plan.jobs), label))
        return self._reports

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
