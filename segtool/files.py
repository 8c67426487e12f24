"""Writing files so that a reader sees the old content or the new, and never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

from segtool.errors import SegtoolError, first_line

ASIDE_PATTERN = ".segtool-*.part"


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Write aside, flush to the disk, then rename."""
    target = destination(path)
    aside = target.with_name(ASIDE_PATTERN.replace("*", uuid4().hex))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with aside.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise SegtoolError(f"cannot write {path}: {first_line(error)}") from error


def write_file(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def destination(path: Path) -> Path:
    """What writing to `path` would replace. `new/../a` is `a`, even before `new` exists."""
    if path.name == "..":
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def require_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise SegtoolError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")


def identity(path: Path) -> tuple[int, int]:
    """The same for every name of one file, links included."""
    status = path.stat()
    return status.st_dev, status.st_ino
