"""Writing files so that a reader sees the old content or the new, and never a part."""

import os
from pathlib import Path
from uuid import uuid4

from segtool.errors import SegtoolError, first_line

ASIDE_PATTERN = ".segtool-*.part"


def write_file(path: Path, content: bytes) -> None:
    """Write aside, flush to the disk, then rename."""
    aside = path.with_name(ASIDE_PATTERN.replace("*", uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with aside.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            aside.replace(path)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise SegtoolError(f"cannot write {path}: {first_line(error)}") from error


def check_outputs(outputs: list[Path], inputs: list[Path], force: bool) -> None:
    """Refuse to replace an input under any of its names, or any other file without `force`."""
    existing = [path for path in outputs if path.exists()]
    if not existing:
        return
    protected = {identity(path) for path in inputs if path.exists()}
    for path in existing:
        if path.is_dir():
            raise SegtoolError(f"{path} is a folder: name a file to write")
        if identity(path) in protected:
            raise SegtoolError(f"{path} is an input and is never replaced: choose another output")
    if not force:
        raise SegtoolError(f"{existing[0]} exists: add --force to replace it")


def require_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise SegtoolError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")


def identity(path: Path) -> tuple[int, int]:
    """The same for every name of one file, links included."""
    status = path.stat()
    return status.st_dev, status.st_ino
