"""Refusing what is plainly wrong before the second or more that torch takes to import.

The work itself checks all of this again.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from segtool.errors import UsageError
from segtool.images.formats.suffixes import lossless_suffix

if TYPE_CHECKING:
    from segtool.data.find import Find
    from segtool.training.asked import Asked


def check_run(asked: "Asked") -> None:
    from segtool.storage.kinds import MODEL_FILE, taken_error

    if "RANK" in os.environ:  # Only the leading process of several is to speak.
        return
    asked.check()
    if not asked.resume and (asked.out / MODEL_FILE).exists():
        raise taken_error(asked.out, MODEL_FILE)


def check_model(model: Path | None) -> None:
    from segtool.storage.kinds import model_path, require_file

    if model:
        require_file(model_path(model), "model")


def check_network(config: str | None, model: Path | None) -> None:
    from segtool.config.file import load_config

    if config and model:
        raise UsageError("give --config or --model, not both")
    check_model(model)
    load_config(config or "default")


def check_aim(psnr: float | None, max_error: float | None) -> None:
    from segtool.config.aim import Aim

    Aim(psnr, max_error).check()


def check_job(
    model: Path | None,
    paths: list[Path],
    out: Path,
    force: bool,
    suffix: str | None = None,
    find: "Find | None" = None,
) -> None:
    """`suffix` is every result's, if they have the same. What an unfinished job may replace depends
    on its model, and so is left for later."""
    from segtool.inference.jobs import plan_jobs
    from segtool.storage.journal import JOURNAL_FILE

    check_model(model)
    force |= (out / JOURNAL_FILE).exists()
    plan_jobs(
        paths,
        out,
        lambda source: suffix or lossless_suffix(source),
        None,
        force,
        (),
        lambda _: None,
        find,
    )
