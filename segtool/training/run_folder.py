"""The files of one run, and the lock that gives it one writer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel
from torch import Tensor

from segtool.errors import SegtoolError, first_line
from segtool.files import ASIDE_PATTERN, write_file
from segtool.images.find import RUN_MARK, RUN_PICTURES
from segtool.model.config import Config
from segtool.model.container import Format, Stored, read_container, write_container
from segtool.model.file import MODEL_FILE
from segtool.training.pool import PoolState

CHECKPOINT_FILE, METRICS_FILE = "checkpoint.safetensors", "metrics.json"
CURVE_FILE, PREVIEW_FILE = RUN_PICTURES
CHECKPOINT, METRICS_VERSION = Format("checkpoint", 1), 1
_RUN_FILES = MODEL_FILE, CHECKPOINT_FILE, METRICS_FILE, *RUN_PICTURES


class Record(BaseModel):
    """A point on the learning curve."""

    step: int
    seconds: float
    train_psnr: float
    validation_psnr: float | None = None


class Run(BaseModel):
    """All that a checkpoint holds beside its tensors."""

    config: Config
    seed: int
    steps: int | None
    minutes: float | None
    targets: Path | None
    pictures: str = ""
    step: int = 0
    seconds: float = 0.0
    pool: PoolState = PoolState()
    history: list[Record] = []
    best: Record | None = None

    @property
    def validated(self) -> list[Record]:
        return [record for record in self.history if record.validation_psnr is not None]

    @property
    def progress(self) -> float:
        if self.steps is not None:
            return self.step / self.steps
        assert self.minutes is not None
        return self.seconds / (60 * self.minutes)


@contextmanager
def claim(folder: Path, resume: bool) -> Iterator[Stored | None]:
    """Hold `folder` for one run. Gives its checkpoint when there is one to resume."""
    if resume and not any((folder / name).exists() for name in (RUN_MARK, CHECKPOINT_FILE)):
        raise SegtoolError(f"{folder} holds no run to resume")
    lock = FileLock(folder / ".segtool-lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise SegtoolError(f"another process is training in {folder}") from error
    except OSError as error:
        raise SegtoolError(f"cannot write {folder}: {first_line(error)}") from error
    try:
        taken = [name for name in _RUN_FILES if (folder / name).exists()]
        if taken and not resume:
            raise SegtoolError(
                f"{folder} already holds a run ({taken[0]}): add --resume, or choose another --out"
            )
        checkpoint = read_container(folder / CHECKPOINT_FILE, CHECKPOINT) if taken else None
        write_file(folder / RUN_MARK, b"")
        for leftover in folder.glob(ASIDE_PATTERN):
            leftover.unlink()
        yield checkpoint
    finally:
        lock.release()


def write_checkpoint(folder: Path, run: Run, tensors: dict[str, Tensor]) -> None:
    header = run.model_dump(mode="json")
    write_container(folder / CHECKPOINT_FILE, CHECKPOINT, header, tensors)
    metrics = {"format_version": METRICS_VERSION} | {k: header[k] for k in ("best", "history")}
    write_file(folder / METRICS_FILE, json.dumps(metrics, indent=1).encode())
