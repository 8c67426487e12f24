"""The one guard that every command's outputs pass before anything is written."""

import sys
from collections.abc import Container, Iterable
from pathlib import Path
from unicodedata import normalize

from segtool.data.find import OUTPUT_MARK
from segtool.errors import SegtoolError
from segtool.files import destination, identity, write_file
from segtool.storage.container import kind_of
from segtool.storage.model_file import MODEL
from segtool.storage.run_folder import CHECKPOINT, belongs_to_a_run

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
        name = str(target := destination(path))
        if (name := normalize("NFC", name).casefold() if _IGNORES_CASE else name) in names:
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
        if belongs_to_a_run(target) or kind_of(target) in (MODEL.kind, CHECKPOINT.kind):
            raise SegtoolError(
                f"{path} is a model or part of a run, and is never replaced: choose another output"
            )
    if not force and (taken := [path for path in existing.values() if path not in own]):
        raise SegtoolError(f"{taken[0]} exists: add --force to replace it")


def mark_output_folder(folder: Path) -> None:
    """A folder that holds nothing but segtool's results is marked, so that searches pass it by."""
    folder = destination(folder)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        write_file(folder / OUTPUT_MARK, b"")
