"""From what the user asked for to the run that will be carried out."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from segtool.config.file import (
    Tables,
    merged,
    parse_config,
    preset_names,
    read_overrides,
    read_tables,
)
from segtool.config.tables import Config
from segtool.data.find import find_named
from segtool.errors import SegtoolError, UsageError
from segtool.model.network import Network
from segtool.storage.model_file import load
from segtool.storage.run_folder import Run
from segtool.tasks import suited, task_of, usual_preset
from segtool.tasks.protocol import Guide
from segtool.training.sizes import sized_for

DEFAULT_MINUTES = 5.0
# What one changes after running out of memory or diverging. No tensor's shape depends on them.
_ADJUSTABLE = "batch", "crop", "learning_rate"
_FITTED: dict[str, Any] = {
    "model": {"outputs", "clamp_input"},
    "train": {"input_bits", "target_bits", "validation"},
    "noise": {"measured"},
    "masks": True,
    "input": True,
    "output": True,
}


@dataclass(frozen=True)
class Request:
    """What is None takes its default, or on `resume` the checkpoint's value."""

    paths: tuple[Path, ...]
    out: Path
    config: str | None = None
    overrides: tuple[str, ...] = ()
    targets: Path | None = None
    steps: int | None = None
    minutes: float | None = None
    seed: int | None = None
    resume: bool = False
    timings: bool = False
    init: Path | Network | None = None
    masks: Path | None = None
    ignore: str | None = None
    names: tuple[str, ...] = ()
    precision: str = "auto"

    def check(self) -> None:
        """What can fail before anything is written."""
        if self.steps is not None and self.minutes is not None:
            raise UsageError("give --minutes or --steps, not both")
        if self.targets and self.masks:
            raise UsageError("give --targets or --masks, not both")
        budget = self.minutes if self.steps is None else self.steps
        if budget is not None and not 0 < budget < math.inf:
            raise UsageError("the minutes or steps must be above 0")
        if not self.resume:
            if not self.masks and (self.ignore is not None or self.names):
                raise UsageError("--ignore and --names need --masks")
            self.new_config()
        find_named(self.paths, lambda message: None)

    @cached_property
    def start(self) -> Network | None:
        """The model to fine-tune."""
        return load(self.init) if isinstance(self.init, Path) else self.init

    @property
    def guides(self) -> Path | None:
        return self.targets or self.masks

    def new_run(self, config: Config, device: torch.device) -> Run:
        inherited = self.init is not None and not self.config
        chosen = {*merged(self._tables(), self._changes()).get("train", {})}
        return Run(
            config=sized_for(device, config, chosen, inherited),
            seed=self.seed or 0,
            steps=self.steps,
            minutes=None if self.steps else self.minutes or DEFAULT_MINUTES,
            targets=self.guides and self.guides.resolve(),
            fine_tuning=self.init is not None,
        )

    def resumed_run(self, run: Run) -> Run:
        """A new budget counts from the start of the run."""
        if self.seed not in (None, run.seed):
            raise SegtoolError(f"{self.out} was started with --seed {run.seed}: resume with that")
        stored, changes = run.config.model_dump(), self._changes()
        tables = self._tables()
        task, network = task_of(run.config), {} if run.fine_tuning else tables.get("model", {})
        tables["model"] = {key: value for key, value in network.items() if key not in task.adapts}
        asked = parse_config(merged(merged(stored, tables), changes), self.config or "--set")
        adjusted = {k: v for k, v in changes.get("train", {}).items() if k in _ADJUSTABLE}
        run.config = run.config.changed("train", **adjusted)
        if suited(asked, self._guide or task.guide).model_dump() != run.config.model_dump():
            raise SegtoolError(
                f"{self.out} was started with another config, and only train."
                f"{', train.'.join(_ADJUSTABLE)} can be --set on resuming: leave out the rest"
            )
        if self.steps or self.minutes:
            run.steps, run.minutes = self.steps, self.minutes
        if self.guides:
            run.targets = self.guides.resolve()
        return run

    def new_config(self) -> Config:
        name = self.config or usual_preset(self._guide)
        tables = read_tables(name)
        if self.start:
            own: Tables = self.start.config.model_dump(exclude=_FITTED)
            tables = tables | {"model": own["model"]} if self.config else own
        config = parse_config(merged(tables, self._changes()), name)
        for key in sorted(own["model"].keys() - {"channels"}) if self.start else ():
            if getattr(config.model, key) != own["model"][key]:
                raise UsageError(f"--init keeps its model's network, so model.{key} cannot change")
        return suited(config, self._guide)

    @property
    def _guide(self) -> Guide:
        return "masks" if self.masks else "targets" if self.targets else None

    def _tables(self) -> Tables:
        """Of the config that was named, less a preset's sizes, which a device may change."""
        tables = read_tables(self.config) if self.config else {}
        for key in ("crop", "batch") if self.config in preset_names() else ():
            tables.get("train", {}).pop(key, None)
        return tables

    def _changes(self) -> Tables:
        masks = {"ignore": self.ignore, "names": list(self.names) or None}
        given = {key: value for key, value in masks.items() if value is not None}
        return merged(read_overrides(self.overrides), {"masks": given})


def usual_folder(path: Path) -> Path:
    return Path("runs", path.resolve().name if path.is_dir() else path.stem)
