"""The files of one run, and the lock that gives it one writer."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import unquote_to_bytes

from filelock import FileLock, Timeout
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, model_validator
from torch import Tensor

from segtool.config.tables import Config
from segtool.data.cache import CacheState
from segtool.data.find import RUN_MARK, RUN_PICTURES
from segtool.errors import SegtoolError, first_line
from segtool.files import ASIDE_PATTERN, write_file
from segtool.storage.container import Format, parse_header, read_container, write_container
from segtool.storage.kinds import CHECKPOINT_FILE, METRICS_FILE, MODEL_FILE, RUN_FILES, taken_error
from segtool.storage.migrations import (
    checkpoint_from_1,
    checkpoint_from_2,
    checkpoint_from_3,
    model_from_4,
)

CURVE_FILE, PREVIEW_FILE = RUN_PICTURES
CHECKPOINT = Format(
    "checkpoint", (checkpoint_from_1, checkpoint_from_2, checkpoint_from_3, model_from_4)
)
METRICS_VERSION = 1
_MOST_CACHED = 10_000_000

Count = Annotated[int, Field(ge=0, lt=1 << 53)]
Seconds = Annotated[float, Field(ge=0, lt=1e12)]
AnyPath = Annotated[
    Path,
    # JSON cannot hold a name that is not UTF-8, but can hold its URI.
    PlainSerializer(
        lambda path: path.as_uri() if re.search("[\ud800-\udfff]", str(path)) else str(path),
        when_used="json",
    ),
    AfterValidator(lambda path: _from_uri(path) if path.parts[:1] == ("file:",) else path),
]


def _from_uri(uri: Path) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(uri.as_posix().removeprefix("file:"))))


class Header(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Record(Header):
    """A point on the learning curve, in the task's metric."""

    step: Count
    seconds: Seconds
    train: float
    validation: float | None = None


class Run(Header):
    """All that a checkpoint holds beside its tensors."""

    config: Config
    preset: str | None = None
    """What `--config` named, if that is known."""
    seed: Count
    steps: Annotated[Count, Field(ge=1)] | None
    minutes: Annotated[float, Field(gt=0)] | None
    targets: AnyPath | None
    fine_tuning: bool = False
    pictures: str = ""
    step: Count = 0
    seconds: Seconds = 0.0
    corrections: Count = 0
    """How often its budget has been granted again, for files that changed after its end."""
    stage: Count = 0
    """How often its sampler has been given the latest model to study with."""
    cache: CacheState = CacheState()
    history: list[Record] = []
    best: Record | None = None

    @model_validator(mode="after")
    def _can_go_on(self) -> Self:
        if (self.steps is None) == (self.minutes is None):
            raise ValueError("it needs a budget of steps or of minutes")
        first, end, credit = self.cache
        if not (0 <= first <= end <= first + _MOST_CACHED and math.isfinite(credit)):
            raise ValueError("its cache cannot have held those files")
        if self.step and not self.seconds:
            raise ValueError("its steps cannot have taken no time")
        return self

    @property
    def validated(self) -> list[Record]:
        return [record for record in self.history if record.validation is not None]

    @property
    def progress(self) -> float:
        if self.steps is not None:
            return self.step / self.steps
        assert self.minutes is not None
        return self.seconds / (60 * self.minutes)


class Checkpoint(NamedTuple):
    run: Run
    tensors: dict[str, Tensor]


@contextmanager
def claim(folder: Path, resume: bool) -> Iterator[Checkpoint | None]:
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
        taken = [name for name in RUN_FILES if (folder / name).exists()]
        if taken and not resume and not _has_learnt_nothing(folder):
            raise taken_error(folder, taken[0])
        checkpoint = read_checkpoint(folder) if taken and resume else None
        for name in () if resume else taken:
            (folder / name).unlink()
        write_file(folder / RUN_MARK, b"")
        for leftover in folder.glob(ASIDE_PATTERN):
            leftover.unlink()
        yield checkpoint
    finally:
        lock.release()


def read_checkpoint(folder: Path) -> Checkpoint:
    stored = read_container(path := folder / CHECKPOINT_FILE, CHECKPOINT)
    return Checkpoint(parse_header(path, Run, stored.header), stored.tensors)


def write_checkpoint(folder: Path, run: Run, tensors: dict[str, Tensor], metric: str) -> None:
    def named(record: Record) -> dict[str, object]:
        scores = {f"train_{metric}": record.train, f"validation_{metric}": record.validation}
        return {"step": record.step, "seconds": record.seconds, **scores}

    write_container(folder / CHECKPOINT_FILE, CHECKPOINT, run.model_dump(mode="json"), tensors)
    records = {"best": run.best and named(run.best), "history": [*map(named, run.history)]}
    metrics = {"format_version": METRICS_VERSION, **records}
    write_file(folder / METRICS_FILE, json.dumps(metrics, indent=1).encode())


def _has_learnt_nothing(folder: Path) -> bool:
    """As after running out of memory in the first step. Such a run may be started again."""
    if (folder / MODEL_FILE).exists() or not (folder / CHECKPOINT_FILE).exists():
        return False
    return read_checkpoint(folder).run.step == 0
