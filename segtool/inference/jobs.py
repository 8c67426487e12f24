"""Deciding which output file each input gets, and carrying the jobs out."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter

from segtool.data.find import SUFFIXES, Warn, comparable, find_named
from segtool.errors import SegtoolError
from segtool.files import destination
from segtool.inference.pipeline import side_by_side
from segtool.storage.journal import Journal, state_of
from segtool.storage.outputs import guard, mark_output_folder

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

    def run_folder(self, settings: object) -> Path:
        """A place beside the results for a model that learns from the sources. The same sources
        and settings give the same place, so their model is made only once."""
        if self.journal:
            mark_output_folder(self.folder)
        name = "model" if self.journal else f"{self.jobs[0].output.stem}-model"
        return self.folder / f"{name}-{state_of([job.source for job in self.jobs], settings)[:6]}"

    def run(
        self, work: Callable[[Job], Result], kind: type[Result], warn: Warn, workers: int = 1
    ) -> Iterator[Result]:
        """In a batch, a file that fails is reported and the rest go on. Results come in order."""
        if (journal := self.journal) is None:
            yield work(self.jobs[0])
            return
        mark_output_folder(self.folder)
        adapter, failed = TypeAdapter(kind), False
        recorded = {job: journal.result(job.source, job.outputs) for job in self.jobs}
        due = [job for job in self.jobs if recorded[job] is None]
        for job in due:
            journal.sweep(job.source, job.outputs)

        def begin(job: Job) -> tuple[Path, Callable[[], Result]]:
            journal.note(job.source, job.outputs)
            return job.source, partial(work, job)

        outcomes = side_by_side(map(begin, due), workers)
        for job in self.jobs:
            if (known := recorded[job]) is not None:
                yield adapter.validate_python(json.loads(known))
                continue
            try:
                result = next(outcomes)()
            except SegtoolError as error:
                failed = True
                warn(str(error))
            else:
                journal.note(job.source, job.outputs, json.dumps(asdict(result), default=str))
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
) -> Jobs:
    """`suffix` gives a source's output extension, for when `out` is a folder. A job with the same
    `settings` as an unfinished one carries it on."""
    sources, place = find_named(paths, warn), destination(out)
    if len(paths) == 1 and not paths[0].is_dir() and out.suffix and not place.is_dir():
        plan = Jobs([Job(paths[0], out, extras)], out.parent, None)
    elif place.is_file() or (out.suffix.lower() in SUFFIXES and not place.is_dir()):
        raise SegtoolError(f"--out must be a folder for these inputs, and {out} names a file")
    else:
        plan = Jobs(_mirror(sources, out, suffix, extras), out, Journal(out, settings))
    journal = plan.journal
    own = {path for job in plan.jobs if journal for path in journal.own(job.source, job.outputs)}
    guard((path for job in plan.jobs for path in job.outputs), sources.values(), force, own)
    return plan


def _mirror(
    sources: dict[Path, Path], out: Path, suffix: Callable[[Path], str], endings: tuple[str, ...]
) -> list[Job]:
    # a.jpg becomes a.png, unless there is another a: then it becomes a.jpg.png.
    stems = Counter(comparable(name.with_suffix("")) for name in sources)
    jobs, taken = [], set[str]()
    for name, source in sources.items():
        ending = suffix(source)
        plain = stems[comparable(name.with_suffix(""))] == 1 or name.suffix == ending
        stem, copy = name.stem if plain else name.name, 1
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
