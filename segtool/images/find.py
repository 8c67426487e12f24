"""Finding the pictures in a folder, and their partners in another."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from segtool.errors import SegtoolError, first_line
from segtool.files import identity, write_file
from segtool.images.read import HEIC_SUFFIXES
from segtool.images.write import WRITABLE

SUFFIXES = frozenset((*WRITABLE, *HEIC_SUFFIXES, ".jpe", ".jfif"))
RUN_MARK, RUN_PICTURES = ".segtool-run", ("curve.png", "preview.png")
_OUTPUT_MARK = ".segtool-output"
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}

Warn = Callable[[str], None]


def find_images(folder: Path, warn: Warn) -> list[Path]:
    """Every picture below `folder`, in order, less hidden files, clutter and segtool's outputs."""
    if not folder.is_dir():
        raise SegtoolError(f"{folder}: {'not a' if folder.exists() else 'no such'} folder")
    found: list[Path] = []
    seen: set[tuple[int, int]] = set()
    roots = [folder]  # Linked folders wait their turn, so that a folder goes by its real name.
    for root in roots:
        for name, folders, files in os.walk(
            root, onerror=lambda error: warn(f"{error.filename}: {first_line(error)}")
        ):
            here = Path(name)
            if identity(here) in seen or (_OUTPUT_MARK in files and here != folder):
                folders.clear()
                continue
            seen.add(identity(here))
            folders[:] = sorted(filter(_is_wanted, folders))
            roots += [here / child for child in folders if (here / child).is_symlink()]
            ours = RUN_PICTURES if RUN_MARK in files else ()
            paths = (here / file for file in files if _is_wanted(file) and file not in ours)
            found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    if not found:
        raise SegtoolError(
            f"{folder}: no images here (PNG, JPEG, TIFF, WebP, AVIF, BMP, GIF, HEIC)"
        )
    return sorted(found)


def make_output_folder(folder: Path) -> None:
    """A folder that holds nothing but segtool's results is marked, so that searches pass it by."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        write_file(folder / _OUTPUT_MARK, b"")


def find_pairs(folder: Path, targets: Path, warn: Warn) -> list[tuple[Path, Path]]:
    """Inputs with the target of the same relative name, whatever the extensions."""
    inputs, wanted = _outside(folder, targets, warn), _outside(targets, folder, warn)
    by_name = defaultdict(list)
    for path in wanted:
        by_name[_bare_name(path, targets)].append(path)
    pairs, problems = [], []
    for path in inputs:
        matches = by_name[_bare_name(path, folder)]
        matches = [other for other in matches if other.name == path.name] or matches
        if len(matches) == 1:
            pairs.append((path, matches[0]))
        elif matches:
            problems.append(f"{path}: its target could be {matches[0]} or {matches[1]}")
        else:
            problems.append(f"{path}: no target of that name in {targets}")
    if not pairs:
        raise SegtoolError(f"no pairs found; {problems[0]}")
    named = {_bare_name(path, folder) for path in inputs}
    unused = [path for path in wanted if _bare_name(path, targets) not in named]
    for problem in problems + [f"{path}: no input of that name in {folder}" for path in unused]:
        warn(problem)
    return pairs


def comparable(name: Path) -> str:
    """The form in which two names clash on a Mac or on Windows."""
    return unicodedata.normalize("NFC", name.as_posix()).casefold()


def _bare_name(path: Path, folder: Path) -> str:
    return comparable(path.relative_to(folder).with_suffix(""))


def _outside(folder: Path, other: Path, warn: Warn) -> list[Path]:
    paths, inner = find_images(folder, warn), other.resolve()
    if folder.resolve() in inner.parents:
        paths = [path for path in paths if not path.resolve().is_relative_to(inner)]
    if not paths:
        raise SegtoolError(f"{folder}: no images outside {other}")
    return paths


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER
