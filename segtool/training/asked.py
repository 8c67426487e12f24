"""What the user asked of a run, and the faults in that which show before torch is loaded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from segtool.config.file import merged, parse_config, preset_names, read_overrides, read_tables
from segtool.config.tables import Tables
from segtool.data.find import Guide, find_named
from segtool.errors import UsageError
from segtool.storage.kinds import model_path, require_file

if TYPE_CHECKING:
    from segtool.data.dataset import Files
    from segtool.model.network import Network

_USUAL_PRESETS = {None: "default", "targets": "denoise", "masks": "segment"}


@dataclass(frozen=True)
class Asked:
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
    init: "Path | Network | None" = None
    masks: Path | None = None
    ignore: str | None = None
    names: tuple[str, ...] = ()
    precision: str = "auto"
    objects: bool = False
    channel: str | None = None
    arrays: "Mapping[Path, Files] | None" = None
    """Pictures in memory, with their guides. `paths`, `targets` and `masks` are then mere names."""

    def check(self) -> None:
        """What can fail before anything is written."""
        if self.steps is not None and self.minutes is not None:
            raise UsageError("give --minutes or --steps, not both")
        if self.targets and self.masks:
            raise UsageError("give --targets or --masks, not both")
        budget = self.minutes if self.steps is None else self.steps
        if budget is not None and not 0 < budget < math.inf:
            raise UsageError("the minutes or steps must be above 0")
        if not (self.resume or self.masks) and (self.ignore is not None or self.names):
            raise UsageError("--ignore and --names need --masks")
        if not (self.resume or self.masks) and (self.objects or self.channel):
            raise UsageError("--objects and --channel need --masks")
        if self.objects and self.names:
            raise UsageError("--names is for classes, and --objects has none")
        chosen, name = self._chosen(), self.config or self.usual_preset
        if not (self.resume or self.init):  # Otherwise the stored config is the base.
            parse_config(merged(read_tables(name) if name in preset_names() else {}, chosen), name)
        if isinstance(self.init, Path):
            require_file(model_path(self.init), "model")
        if not self.arrays:
            find_named(self.paths, lambda message: None)

    @property
    def usual_preset(self) -> str:
        return "objects" if self.objects else _USUAL_PRESETS[self._guide]

    @property
    def _guide(self) -> Guide:
        return "masks" if self.masks else "targets" if self.targets else None

    def _chosen(self, other_network: bool = False) -> Tables:
        """What the user wrote: a config file, and over it the options."""
        file = read_tables(self.config) if self.config and self.config not in preset_names() else {}
        if other_network:
            file.pop("model", None)
        masks = {"ignore": self.ignore, "names": list(self.names) or None, "channel": self.channel}
        given = {key: value for key, value in masks.items() if value is not None}
        task = {"train": {"task": "objects"}} if self.objects else {}
        return merged(merged(file, read_overrides(self.overrides)), {"masks": given} | task)


def usual_folder(path: Path) -> Path:
    return Path("runs", path.resolve().name if path.is_dir() else path.stem)
