"""Writing files so that a reader sees the old content or the new, and never a part."""

import hashlib
import os
import re
import shlex
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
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
        ours = False
        try:
            with aside.open("x+b") as file:
                try:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                finally:  # Not sooner: on FAT, macOS renumbers a file at its first write.
                    ours = _is_still(aside, os.fstat(file.fileno()))
            if not ours:
                raise SegtoolError(f"cannot write {path}: another process is writing it too")
            _replace(aside, target)
        except BaseException:
            if ours:
                aside.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise SegtoolError(f"cannot write {path}: {first_line(error)}") from error


def _replace(aside: Path, target: Path) -> None:
    """Windows refuses while a virus scanner, say, has either open."""
    for pause in (0.01, 0.03, 0.1, 0.3, 1, 3) if sys.platform == "win32" else ():
        with suppress(PermissionError):
            aside.replace(target)
            return
        time.sleep(pause)
    aside.replace(target)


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


def identity(path: Path) -> Hashable:
    """The same for every name of one file, links included. Some network drives number no files."""
    status = path.stat()
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))


def for_shell(*words: object) -> str:
    """To be pasted into this system's: on Windows, either cmd or PowerShell."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(w if re.fullmatch(r"[\w.:=/\\-]+", w) else f'"{w}"' for w in map(str, words))
