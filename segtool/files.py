"""Writing files so that a reader sees the old content or the new, and never a part."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from segtool.errors import SegtoolError, first_line

ASIDE_PATTERN = ".segtool-*.part"


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Write aside, flush to the disk, then rename. What a killed writer left aside is replaced."""
    target = destination(path)
    aside = target.with_name(ASIDE_PATTERN.replace("*", short_name(target)))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        aside.unlink(missing_ok=True)
        file = aside.open("x+b")
        own = os.fstat(file.fileno())
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not _is_still(aside, own):
                    raise SegtoolError(f"cannot write {path}: another process is writing it too")
            aside.replace(target)
        except BaseException:
            if _is_still(aside, own):
                aside.unlink()
            raise
    except OSError as error:
        raise SegtoolError(f"cannot write {path}: {first_line(error)}") from error


def short_name(path: Path) -> str:
    """For a hidden file that goes with it. Its own name may leave no room for more."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]


def _is_still(path: Path, status: os.stat_result) -> bool:
    return path.exists() and os.path.samestat(path.stat(), status)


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


def for_shell(*words: object) -> str:
    """To be pasted into this system's: on Windows, either cmd or PowerShell."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(w if re.fullmatch(r"[\w.:=/\\-]+", w) else f'"{w}"' for w in map(str, words))
