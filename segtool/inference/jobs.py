"""Deciding which output file each input gets, and carrying the jobs out."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter

from segtool.data.find import SUFFIXES, Find, Warn, comparable, find_named
from segtool.errors import SegtoolError
from segtool.files import destination
from segtool.storage.journal import Journal, state_of
from segtool.storage.outputs import can_be_marked, claimed, guard, mark_output_folder

Result = TypeVar("Result", bound=Any)


class Job(NamedTuple):
    source: Path
    output: Path
    endings: tuple[str, ...] = ()
    """Of further files, whose names start as the output's does."""

    @property
    def extras(self) -> dict[str, Path]:
        return {ending: self.output.with_name(self.output.stem + ending) for ending in self.endings}

    @property
    def outputs(self) -> list[Path]:
        return [self.output, *self.extras.values()]


class Jobs(NamedTuple):
    jobs: list[Job]
    folder: Path
    journal: Journal | None
    """None where one file was named."""
    replaceable: Container[Path] | None
    """The outputs that may exist when their turn comes. None where any may."""

    def run_folder(self, settings: object) -> Path:
        """A place beside the results for a model that learns from the sources. The same sources
        and settings give the same place, so their model is made only once."""
        if self.journal:
            mark_output_folder(self.folder)
        name = "model" if self.journal else f"{self.jobs[0].output.stem}-model"
        return self.folder / f"{name}-{state_of([job.source for job in self.jobs], settings)[:6]}"

    def run(
        self,
        work: Callable[[Job], Result],
        kind: type[Result],
        warn: Warn,
        workers: int = 1,
        maker: str = "",
    ) -> Iterator[Result]:
        """In a batch, a file that fails is reported and the rest go on. Results come in order.

        Earlier results count only if they had the same `maker`.
        """

        def checked(job: Job) -> Result:
            if self.replaceable is not None:  # Another job may have come since the plan was made.
                guard(job.outputs, [], False, self.replaceable)
            return work(job)

        if self.journal:
            mark_output_folder(self.folder)
        with claimed(self.jobs[0].output):
            if self.journal:
                yield from self._run_all(
                    self.journal, checked, TypeAdapter(kind), warn, workers, maker
                )
            else:
                yield checked(self.jobs[0])

    def _run_all(
        self,
        journal: Journal,
        work: Callable[[Job], Result],
        adapter: Any,
        warn: Warn,
        workers: int,
        maker: str,
    ) -> Iterator[Result]:
        from segtool.inference.pipeline import side_by_side  # Planning must not import torch.

        recorded = {
            job: json.loads(journal.result(job.source, job.outputs) or "{}") for job in self.jobs
        }
        done = {job for job, known in recorded.items() if known and known.get("maker", "") == maker}

        def begin(job: Job) -> tuple[Path, Callable[[], Result]]:
            journal.note(job.source, job.outputs)
            return job.source, partial(work, job)

        outcomes, failed = (
            side_by_side((begin(job) for job in self.jobs if job not in done), workers),
            False,
        )
        for job in self.jobs:
            if job in done:
                yield adapter.validate_python(recorded[job])
                continue
            try:
                result = next(outcomes)()
            except SegtoolError as error:
                failed = True
                warn(str(error))
            else:
                known = json.dumps(asdict(result) | {"maker": maker}, default=str)
                journal.note(job.source, job.outputs, known)
                yield result
        if not failed:
            journal.close()


def plan_jobs(
    paths: list[Path],
    out: Path,
    suffix: Callable[[Path], str],
    settings: object,
    force: bool,
    extras: tuple[str, ...],
    warn: Warn,
    find: Find | None = None,
) -> Jobs:
    """`suffix` gives a source's output extension, for when `out` is a folder. A job with the same
    `settings` as an unfinished one carries it on."""
    sources, place = find_named(paths, warn, find), destination(out)
    if len(paths) == 1 and not paths[0].is_dir() and out.suffix and not place.is_dir():
        jobs, folder, journal = [Job(paths[0], out, extras)], out.parent, None
    elif place.is_file() or (out.suffix.lower() in SUFFIXES and not place.is_dir()):
        raise SegtoolError(f"--out must be a folder for these inputs, and {out} names a file")
    else:
        jobs, folder, journal = _mirror(sources, out, suffix, extras), out, Journal(out, settings)
    own = {path for job in jobs if journal for path in journal.own(job.source, job.outputs)}
    guard((path for job in jobs for path in job.outputs), sources.values(), force, own)
    for path in filter(Path.is_dir, paths) if journal else ():
        inside = place.is_relative_to(path.resolve()) and not any(
            part.startswith(".") for part in place.relative_to(path.resolve()).parts
        )
        if place == path.resolve() or (inside and not can_be_marked(place)):
            raise SegtoolError(
                f"results in {out} would count among the pictures of {path} next time: give them a "
                f"new folder, such as --out {path / 'results'}"
            )
    return Jobs(jobs, folder, journal, None if force else own)


def _mirror(
    sources: dict[Path, Path], out: Path, suffix: Callable[[Path], str], endings: tuple[str, ...]
) -> list[Job]:
    # a.jpg becomes a.png, unless there is another a: then it becomes a.jpg.png.
    stems = Counter(comparable(name.with_suffix("")) for name in sources)
    jobs, taken = [], set[str]()
    for name, source in sources.items():
        ending = suffix(source)
        plain = stems[comparable(name.with_suffix(""))] == 1 or name.suffix == ending
        stem, copy = name.stem.removesuffix(ending) if plain else name.name, 1
        while True:
            job = Job(
                source, out / name.with_name(f"{stem}{f'-{copy}' * (copy > 1)}{ending}"), endings
            )
            claims = {comparable(path) for path in job.outputs}
            if taken.isdisjoint(claims):
                break
            copy += 1
        taken |= claims
        jobs.append(job)
    return jobs
