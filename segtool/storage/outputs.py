"""The one guard that every command's outputs pass before anything is written."""

import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from segtool.data.find import OUTPUT_MARK, comparable
from segtool.errors import SegtoolError
from segtool.files import destination, identity, short_name, write_file
from segtool.storage.kinds import belongs_to_a_run, kind_of

_IGNORES_CASE = sys.platform in ("darwin", "win32")  # As their disks usually do.


def guard(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | None],
    force: bool,
    own: Container[Path] = (),
) -> None:
    """Refuses to replace an input under any of its names, or any model or run.

    Any other file needs `force`, unless it is the `own` work of the job that is being carried on.
    """
    targets: dict[Path, Path] = {}
    names: set[str] = set()
    for path in filter(None, outputs):
        target = destination(path)
        if (name := comparable(target) if _IGNORES_CASE else str(target)) in names:
            raise SegtoolError(f"{path} is named for two outputs: give each its own file")
        targets[target] = path
        names.add(name)
    existing = {target: path for target, path in targets.items() if target.exists()}
    protected = {identity(path) for path in inputs if path and path.exists()} if existing else ()
    for target, path in existing.items():
        if target.is_dir():
            raise SegtoolError(f"{path} is a folder: name a file to write")
        if identity(target) in protected:
            raise SegtoolError(f"{path} is an input and is never replaced: choose another output")
        if belongs_to_a_run(target) or kind_of(target) in ("model", "checkpoint"):
            raise SegtoolError(
                f"{path} is a model or part of a run, and is never replaced: choose another output"
            )
    if not force and (taken := [path for path in existing.values() if path not in own]):
        raise SegtoolError(f"{taken[0]} exists: add --force to replace it")


@contextmanager
def claimed(output: Path) -> Iterator[None]:
    """Refuses a second job whose first output is the same."""
    (folder := destination(output).parent).mkdir(parents=True, exist_ok=True)
    lock = FileLock(path := folder / f".segtool-{short_name(output)}.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise SegtoolError(f"another process is writing {output}: choose another --out") from error
    try:
        yield
    finally:
        lock.release()
        path.unlink(missing_ok=True)


def can_be_marked(folder: Path) -> bool:
    """Or is."""
    return not folder.is_dir() or not any(folder.iterdir()) or (folder / OUTPUT_MARK).exists()


def mark_output_folder(folder: Path) -> None:
    """A folder that holds nothing but segtool's results is marked, so that searches pass it by."""
    folder = destination(folder)
    if can_be_marked(folder) and not (folder / OUTPUT_MARK).exists():
        write_file(folder / OUTPUT_MARK, b"")
