"""Deciding which output file each input gets, before anything is written."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from segtool.errors import SegtoolError
from segtool.files import check_outputs
from segtool.images.find import SUFFIXES, Warn, comparable, find_images, make_output_folder

Result = TypeVar("Result")


class Job(NamedTuple):
    source: Path
    output: Path

    @property
    def sheet(self) -> Path:
        return self.output.with_name(f"{self.output.stem}.compare.png")


class Plan(NamedTuple):
    jobs: list[Job]
    folder: Path | None
    """Where the outputs go, unless one file was named."""

    def run(self, work: Callable[[Job], Result], warn: Warn) -> Iterator[Result]:
        """In a batch, a file that fails is reported and the rest go on."""
        if self.folder is None:
            yield work(self.jobs[0])
            return
        make_output_folder(self.folder)
        for job in self.jobs:
            try:
                yield work(job)
            except SegtoolError as error:
                warn(str(error))


def plan_jobs(
    paths: list[Path],
    out: Path,
    suffix: Callable[[Path], str],
    *,
    force: bool,
    sheets: bool = False,
    protected: list[Path],
    warn: Warn,
) -> Plan:
    """`suffix` gives a source's output extension, for when `out` is a folder."""
    if not any(path.exists() for path in paths):
        raise SegtoolError(f"{paths[0]}: no such file or folder")
    if len(paths) == 1 and not paths[0].is_dir() and out.suffix and not out.is_dir():
        plan = Plan([Job(paths[0], out)], None)
    elif out.is_file() or (out.suffix.lower() in SUFFIXES and not out.is_dir()):
        raise SegtoolError(f"--out must be a folder for these inputs, and {out} names a file")
    else:
        plan = Plan(_mirror(paths, out, suffix, sheets, warn), out)
    outputs = [job.output for job in plan.jobs] + [job.sheet for job in plan.jobs if sheets]
    check_outputs(outputs, [job.source for job in plan.jobs] + protected, force)
    return plan


def _mirror(
    paths: list[Path], out: Path, suffix: Callable[[Path], str], sheets: bool, warn: Warn
) -> list[Job]:
    root = os.path.commonpath([_absolute(p if p.is_dir() else p.parent) for p in paths])
    sources: dict[Path, Path] = {}
    for path in paths:
        for source in find_images(path, warn) if path.is_dir() else [path]:
            sources.setdefault(_absolute(source).relative_to(root), source)
    # a.jpg becomes a.png, unless there is another a: then it becomes a.jpg.png.
    stems = Counter(comparable(name.with_suffix("")) for name in sources)
    jobs, taken = [], set[str]()
    for name, source in sources.items():
        ending = suffix(source)
        plain = stems[comparable(name.with_suffix(""))] == 1 or name.suffix == ending
        stem, copy = name.stem if plain else name.name, 1
        while True:
            job = Job(source, out / name.with_name(f"{stem}{f'-{copy}' * (copy > 1)}{ending}"))
            claims = {comparable(path) for path in [job.output, job.sheet][: 1 + sheets]}
            if taken.isdisjoint(claims):
                break
            copy += 1
        taken |= claims
        jobs.append(job)
    return jobs


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  (`resolve` would rename links.)
