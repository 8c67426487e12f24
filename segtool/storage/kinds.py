"""Telling stored files by their names and labels, without loading torch."""

import json
import os
import re
from pathlib import Path
from typing import Any

from segtool.data.find import RUN_MARK, RUN_PICTURES, Warn, find_files
from segtool.errors import SegtoolError

MODEL_FILE, CHECKPOINT_FILE = "model.safetensors", "checkpoint.safetensors"
METRICS_FILE = "metrics.json"
RUN_FILES = MODEL_FILE, CHECKPOINT_FILE, METRICS_FILE, *RUN_PICTURES
BUILTIN, _BUILTIN_FOLDER = "builtin:", Path(__file__).parents[1] / "builtin"
STREAM = "stream"
DAMAGE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError
_LONGEST_HEADER = 100_000_000  # The limit of safetensors itself.


def builtin_names() -> list[str]:
    return sorted(BUILTIN + path.stem for path in _BUILTIN_FOLDER.glob("*.safetensors"))


def model_path(path: str | os.PathLike[str]) -> Path:
    if (name := str(path)).startswith(BUILTIN):
        if name not in builtin_names():
            raise SegtoolError(f"{name}: the built-in models are {', '.join(builtin_names())}")
        return _BUILTIN_FOLDER / f"{name.removeprefix(BUILTIN)}.safetensors"
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def require_file(path: Path, kind: str) -> None:
    if not path.is_file():
        raise SegtoolError(f"{path}: no such {kind} file")


def belongs_to_a_run(path: Path) -> bool:
    return path.name.lower() in RUN_FILES and path.with_name(RUN_MARK).exists()


def taken_error(folder: Path, name: str) -> SegtoolError:
    return SegtoolError(
        f"{folder} already holds a run ({name}): add --resume, or choose another --out"
    )


def kind_of(path: Path) -> str | None:
    """None for a file that is not one of these."""
    try:
        return str(label_of(path)["kind"])
    except (*DAMAGE, OSError):
        return None


def label_of(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length if length <= _LONGEST_HEADER else 0))
    if stream := re.fullmatch(rf"segtool\.{STREAM}\.(\d+)", next(iter(header), "")):
        return {"kind": STREAM, "format_version": int(stream[1])}
    return dict(json.loads(header["__metadata__"]["segtool"]))


def find_codes(folder: Path, warn: Warn) -> list[Path]:
    """Below it. A file whose kind cannot be told counts, so that its damage is reported."""
    files = (
        path for path in find_files(folder, warn, True) if path.suffix.lower() == ".safetensors"
    )
    files = (path for path in files if not re.fullmatch(r"model-[0-9a-f]{12}", path.stem))
    if not (codes := [path for path in files if kind_of(path) in (STREAM, "code", None)]):
        raise SegtoolError(
            f"{folder}: no codes here. `segtool encode` makes them, without --latent-only"
        )
    return codes
