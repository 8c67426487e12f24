"""Finding the pictures in a folder, and their partners in another."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Literal

from segtool.errors import SegtoolError, first_line, remark
from segtool.files import identity
from segtool.images.formats.suffixes import HEIC_SUFFIXES, WRITABLE, plane_in

SUFFIXES = frozenset((*WRITABLE, *HEIC_SUFFIXES, ".jpe", ".jfif", ".fz"))
RUN_MARK, RUN_PICTURES = ".segtool-run", ("curve.png", "preview.png")
OUTPUT_MARK = ".segtool-output"
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_MASK_WORDS = (
    "mask of|masks?|labels?|labelids|seg|segmentation|gt|annotations?|scribbles?|manual1?|l"
)
_MASK_WORDS += "|simple segmentation|cp_masks|man_seg"
_PICTURE_WORDS = "images?|img|raw|sat|training|test|leftimg8bit|0000|t"
_MASK_WORD, _PICTURE_WORD = (
    re.compile(rf"([-_. ]gtfine)?[-_. ]({words})$|^({words})([-_. ]|(?=\d))")
    for words in (_MASK_WORDS, _PICTURE_WORDS)
)
_MORE_WORDS = re.compile(r"[-_. ](?=[^\W\d_][^/]*$)")
_UNREADABLE = frozenset(
    [
        ".czi",
        ".nd2",
        ".lif",
        ".lsm",
        ".oib",
        ".oir",
        ".vsi",
        ".ims",
        ".svs",
        ".ndpi",
        ".stk",
        ".mrc",
        ".dm3",
        ".dm4",
        ".dcm",
        ".nii",
        ".nrrd",
        ".gz",
        ".exr",
        ".hdr",
        ".jp2",
        ".jxl",
        ".psd",
        ".pgm",
        ".ppm",
        ".tga",
        ".dng",
        ".cr2",
        ".cr3",
        ".nef",
        ".arw",
        ".orf",
        ".raf",
        ".rw2",
    ]
)

Guide = Literal["targets", "masks"] | None
"""The files that say what each picture should become."""
Target = Path | tuple[Path, ...] | None
"""Several are masks for single planes of a stack."""
Found = dict[Path, tuple[Path, Target]]
"""Each picture and its guide, by name."""
Warn = Callable[[str], None]
Find = Callable[[Path, Warn], list[Path]]
"""A search of a folder for other files than pictures."""


def find_named(paths: Sequence[Path], warn: Warn, find: Find | None = None) -> dict[Path, Path]:
    """The files among `paths` and the pictures in its folders, by their names below one root."""
    if not any(path.exists() for path in paths):
        raise SegtoolError(f"{paths[0]}: no such file or folder")
    folders = [_absolute(p if p.is_dir() else p.parent) for p in paths]
    name_of = namer(folders)
    named: dict[Path, Path] = {}
    for path in paths:
        for found in (find or find_images)(path, warn) if path.is_dir() else [path]:
            named.setdefault(name_of(_absolute(found)), found)
    return named


def namer(folders: Sequence[PurePath]) -> Callable[[PurePath], Path]:
    """Names a file below the folders' common one. On several drives, its drive comes first."""
    roots = {}
    for drive in {folder.drive.casefold() for folder in folders}:
        first, *rest = (folder for folder in folders if folder.drive.casefold() == drive)
        roots[drive] = next(
            up for up in (first, *first.parents) if all(f.is_relative_to(up) for f in rest)
        )

    def name_of(path: PurePath) -> Path:
        drive = re.findall(r"[\w-]+", path.drive) if len(roots) > 1 else []
        return Path(*drive, *path.relative_to(roots[path.drive.casefold()]).parts)

    return name_of


def find_sources(
    paths: Sequence[Path], targets: Path | None, warn: Warn, guide: Guide = "targets"
) -> Found:
    """A lone file's target may be a file too."""
    if targets is None:
        return {name: (path, None) for name, path in find_named(paths, warn).items()}
    if targets.is_file():
        if len(paths) > 1 or not paths[0].is_file():
            raise SegtoolError(f"{targets} is one file, so it needs one file as input")
        return {Path(paths[0].name): (paths[0], targets)}
    return (_find_masks if guide == "masks" else _find_pairs)(paths, targets, warn)


def find_images(folder: Path, warn: Warn) -> list[Path]:
    files = find_files(folder, warn)
    found = [path for path in files if path.suffix.lower() in SUFFIXES]
    others = Counter(suffix for path in files if (suffix := path.suffix.lower()) in _UNREADABLE)
    listed = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common())
    unread = f"segtool cannot read its {listed} files: export them as TIFF"
    if not found:
        usual = "no images here (PNG, JPEG, TIFF, WebP, AVIF, BMP, GIF, HEIC)"
        raise SegtoolError(f"{folder}: {unread if others else usual}")
    if others:
        remark(f"{folder}: {unread}")
    return found


def find_files(folder: Path, warn: Warn, outputs: bool = False) -> list[Path]:
    """All below `folder`, in order, less hidden files, clutter and, unless asked, `outputs`."""
    found: list[Path] = []
    seen: set[object] = set()
    roots = [folder]  # Linked folders wait their turn, so that a folder goes by its real name.
    for root in roots:
        for name, folders, files in os.walk(
            root, onerror=lambda error: warn(f"{error.filename}: {first_line(error)}")
        ):
            here = Path(name)
            if identity(here) in seen or (OUTPUT_MARK in files and here != folder and not outputs):
                folders.clear()
                continue
            seen.add(identity(here))
            folders[:] = sorted(filter(_is_wanted, folders))
            roots += [here / child for child in folders if (here / child).is_symlink()]
            ours = RUN_PICTURES if RUN_MARK in files else ()
            found += [here / file for file in files if _is_wanted(file) and file not in ours]
    return sorted(found)


def _find_pairs(paths: Sequence[Path], targets: Path, warn: Warn) -> Found:
    """Inputs with the target of the same relative name, whatever the extensions."""
    inputs, wanted = _outside(paths, [targets], warn), _outside([targets], paths, warn)
    by_name = defaultdict(list)
    for name, path in wanted.items():
        by_name[_bare(name)].append(path)
    pairs: Found = {}
    problems = []
    for name, path in inputs.items():
        matches = by_name[_bare(name)]
        matches = [other for other in matches if other.name == path.name] or matches
        if len(matches) == 1:
            pairs[name] = path, matches[0]
        elif matches:
            problems.append(f"{path}: its target could be {matches[0]} or {matches[1]}")
        else:
            problems.append(f"{path}: no target of that name in {targets}")
    if not pairs:
        raise SegtoolError(f"no pairs found; {problems[0]}")
    if all(path.is_dir() for path in paths):
        named = set(map(_bare, inputs))
        unused = [path for name, path in wanted.items() if _bare(name) not in named]
        problems += [f"{path}: no input of that name in {paths[0]}" for path in unused]
    for problem in problems:
        warn(problem)
    return pairs


def _find_masks(paths: Sequence[Path], folder: Path, warn: Warn) -> Found:
    """As pairs, but names may differ by a word such as `_mask`, and both may share a folder."""
    inputs, masks = _outside(paths, [folder], warn), _outside([folder], paths, warn)
    both = {*map(_absolute, inputs.values())} & {*map(_absolute, masks.values())}

    def is_marked(name: Path) -> bool:
        return _less(_MASK_WORD, name) != _bare(name)

    inputs = {n: p for n, p in inputs.items() if not (_absolute(p) in both and is_marked(n))}
    masks = {n: p for n, p in masks.items() if _absolute(p) not in both or is_marked(n)}
    exact, marked, worded = defaultdict(list), defaultdict(list), defaultdict(list)
    own = {key for name in inputs for key in (_bare(name), _less(_PICTURE_WORD, name))}
    for name, path in masks.items():
        exact[_bare(name)].append(path)
        marked[_less(_MASK_WORD, name)].append(path)
        starts = [_bare(name)[: at.start()] for at in _MORE_WORDS.finditer(_bare(name))]
        if _bare(name) not in own and (known := own.intersection(starts)):
            worded[max(known, key=len)].append(path)
    pairs: Found = {}
    lacking, claimed, guessed = [], set(), list[Path]()
    for name, path in inputs.items():
        keys = _bare(name), comparable(name), _less(_PICTURE_WORD, name)
        tables = (exact, marked), (worded,)
        matches = next((t[key] for group in tables for key in keys for t in group if key in t), [])
        claimed.update(matches)
        matches = [other for other in matches if other.name == path.name] or matches
        if matches and all(plane_in(match, path) for match in matches):
            pairs[name] = path, tuple(matches)
        elif len(matches) == 1:
            pairs[name] = path, matches[0]
            guessed += [name] * (not any(key in exact or key in marked for key in keys))
        elif matches:
            warn(f"{path}: its mask could be {matches[0]} or {matches[1]}")
        else:
            lacking.append(path)
    if not pairs:
        raise SegtoolError(
            f"{paths[0]}: no picture has one mask in {folder}. That of NAME.jpg is called "
            "NAME.png, NAME_mask.png or the like"
        )
    if guessed:
        picture, mask = pairs[guessed[0]]
        remark(f"some masks are matched by how their names start, as {mask} to {picture}")
    whole = all(path.is_dir() for path in paths)
    unused = [path for path in masks.values() if whole and path not in claimed]
    for alone, partner in (lacking, f"mask in {folder}"), (unused, f"picture in {paths[0]}"):
        if alone:
            warn(f"{alone[0]}{f' and {len(alone) - 1:,} more' * (len(alone) > 1)}: no {partner}")
    return pairs


def _less(word: re.Pattern[str], name: Path) -> str:
    folder, _, stem = _bare(name).rpartition("/")
    return f"{folder}/" * bool(folder) + word.sub("", stem, 1)


def comparable(name: Path) -> str:
    """The form in which two names clash on a Mac or on Windows."""
    return unicodedata.normalize("NFC", name.as_posix()).casefold()


def _bare(name: Path) -> str:
    return comparable(name.with_suffix("")).removesuffix(".ome")


def _outside(paths: Sequence[Path], others: Sequence[Path], warn: Warn) -> dict[Path, Path]:
    """One side's folder may lie inside the other's."""
    named, folders = find_named(paths, warn), {path.resolve() for path in paths}
    for inner in (other.resolve() for other in others):
        if not folders.isdisjoint(inner.parents):
            named = {
                n: path for n, path in named.items() if not path.resolve().is_relative_to(inner)
            }
    if not named:
        raise SegtoolError(f"{paths[0]}: no images outside {others[0]}")
    return named


def _absolute(path: Path) -> Path:
    return Path(re.sub("^//", "/", os.path.abspath(path)))  # noqa: PTH100  (`resolve` would rename links.)


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER
