"""From what the user asked for to the run that will be carried out."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from segtool.config.draft import Draft
from segtool.config.file import merged, parse_config, preset_names, read_overrides, read_tables
from segtool.data.dataset import Dataset
from segtool.data.find import Guide, Warn, find_sources
from segtool.errors import SegtoolError, UsageError
from segtool.model.network import Network
from segtool.storage.model_file import load
from segtool.storage.run_folder import Run
from segtool.tasks import suited, task_of
from segtool.training.asked import Asked
from segtool.training.sizes import fit_sizes

DEFAULT_MINUTES = 5.0


class Request(Asked):
    def check(self) -> None:
        super().check()
        if not self.resume:
            self.draft()

    @cached_property
    def start(self) -> Network | None:
        """The model to fine-tune."""
        return load(self.init) if isinstance(self.init, Path) else self.init

    def ready_made(self, draft: Draft) -> Network | None:
        """The task's built-in model, unless the network was changed."""
        if self.init is not None or not (name := task_of(draft.config).ready_made):
            return None
        if draft.config.train.from_scratch:
            return None
        model = load(name)
        ours, theirs = (config.inherited()["model"] for config in (draft.config, model.config))
        return model if ours | {"channels": 0} == theirs | {"channels": 0} else None

    def dataset(self, stored: Run | None, guide: Guide, warn: Warn) -> Dataset:
        guides, seed = (stored.targets, stored.seed) if stored else (self._guides, self.seed or 0)
        if self.arrays:
            found: Any = {name: (name, None) for name in self.arrays}
            return Dataset("the arrays", found, seed, warn, self.arrays)
        return Dataset(self.paths[0], find_sources(self.paths, guides, warn, guide), seed, warn)

    def draft(self) -> Draft:
        """The config before it meets the data. With `init`, its network is that model's."""
        name, chosen = self.config or self.usual_preset, self._chosen()
        base = read_tables(name) if name in preset_names() else {}
        if self.start:
            own = self.start.config.inherited()
            base = base | {"model": own["model"]} if self.config in preset_names() else own
        for key, value in own["model"].items() if self.start else ():
            if key != "channels" and chosen.get("model", {}).get(key, value) != value:
                raise UsageError(f"--init keeps its model's network, so model.{key} cannot change")
        config = suited(parse_config(merged(base, chosen), name), self._guide)
        if task_of(config).is_codec != bool(config.model.odds):
            raise UsageError(
                "a codec, such as `compact`, learns only to compress, and no other network can"
            )
        return Draft(config, chosen, self.start is not None)

    def new_run(self, draft: Draft, device: torch.device) -> Run:
        inherited = self.init is not None and not self.config
        fit_sizes(draft, device, inherited)
        return Run(
            config=draft.config,
            preset="" if inherited else self.config or self.usual_preset,
            seed=self.seed or 0,
            steps=self.steps,
            minutes=None if self.steps else self.minutes or DEFAULT_MINUTES,
            targets=self._stored_guides,
            fine_tuning=self.init is not None or self.ready_made(draft) is not None,
        )

    def resumed_run(self, run: Run) -> Run:
        """A new budget counts from the start of the run."""
        if self.seed not in (None, run.seed):
            raise SegtoolError(f"{self.out} was started with --seed {run.seed}: resume with that")
        changes = read_overrides(self.overrides).get("train", {})
        # What one changes after running out of memory or diverging. No stored tensor depends on it.
        free: Any = {
            key: changes[key] for key in ("batch", "crop", "learning_rate") if key in changes
        }
        stored = merged(run.config.model_dump(), {"train": free})
        run.config, source = parse_config(stored, "--set"), self.config or "--set"
        preset = self.config in preset_names() and self.config != run.preset
        named = read_tables(str(self.config)) if preset else {}
        for key in "crop", "batch":  # A device may have changed these.
            named.get("train", {}).pop(key, None)
        if other_network := run.fine_tuning or run.preset is None:
            named.pop("model", None)
        if run.preset is None:  # The preset's noise has changed since such runs.
            named.pop("noise", None)
        try:
            asked = parse_config(merged(merged(stored, named), self._chosen(other_network)), source)
        except SegtoolError:
            if not preset:
                raise
            asked = None
        guide = self._guide or (
            task_of(run.config).guide if run.targets and not self.arrays else None
        )
        if asked is None or suited(asked, guide) != run.config:
            raise SegtoolError(
                f"{self.out} was started with another config or other options, and only "
                "train.batch, train.crop and train.learning_rate can change on resuming: leave "
                "out the rest"
            )
        if self.steps or self.minutes:
            run.steps, run.minutes, run.corrections = self.steps, self.minutes, 0
        run.targets = self._stored_guides or run.targets
        return run

    @property
    def _guides(self) -> Path | None:
        return self.targets or self.masks

    @property
    def _stored_guides(self) -> Path | None:
        return self._guides.resolve() if self._guides and not self.arrays else None
