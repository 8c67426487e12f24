"""From what the user asked for to the run that will be carried out."""

from dataclasses import dataclass
from pathlib import Path

from segtool.errors import SegtoolError, UsageError
from segtool.model.config import Config
from segtool.model.config_file import load_config
from segtool.training.dataset import Dataset
from segtool.training.run_folder import Run
from segtool.training.self_supervision import noise_at_the_ends

DEFAULT_MINUTES = 5.0


@dataclass(frozen=True)
class Request:
    """What is None takes its default, or on `resume` the checkpoint's value."""

    folder: Path
    out: Path
    config: str | None = None
    overrides: tuple[str, ...] = ()
    targets: Path | None = None
    steps: int | None = None
    minutes: float | None = None
    seed: int | None = None
    resume: bool = False
    timings: bool = False

    def read_config(self) -> Config:
        return load_config(
            self.config or ("denoise" if self.targets else "default"), self.overrides
        )

    def new_run(self, dataset: Dataset) -> Run:
        minutes = None if self.steps else self.minutes or DEFAULT_MINUTES
        targets = self.targets and self.targets.resolve()
        config = self._fitted_config(dataset, targets is not None)
        seed = self.seed or 0
        return Run(config=config, seed=seed, steps=self.steps, minutes=minutes, targets=targets)

    def resumed_run(self, run: Run, dataset: Dataset) -> Run:
        """A new budget counts from the start of the run. Nothing else may change."""
        paired = run.targets is not None
        if self.seed not in (None, run.seed):
            raise SegtoolError(f"{self.out} was started with --seed {run.seed}: resume with that")
        if (self.targets and not paired) or (
            (self.config or self.overrides) and self._fitted_config(dataset, paired) != run.config
        ):
            raise SegtoolError(
                f"{self.out} was started with another config: resume without --config, --set "
                "and --targets"
            )
        if self.steps or self.minutes:
            run.steps, run.minutes = self.steps, self.minutes
        if self.targets:
            run.targets = self.targets.resolve()
        return run

    def _fitted_config(self, dataset: Dataset, paired: bool) -> Config:
        config = self.read_config()
        chose_channels = "channels" in config.model.model_fields_set
        if paired:
            config = config.changed("train", task="pairs")
        elif config.train.task == "pairs":
            raise UsageError('train.task is "pairs", which needs --targets FOLDER')
        if config.train.task == "self-denoise" and config.noise.clipped is None:
            sigmas = noise_at_the_ends(dataset.sample(config.train))
            config = config.changed("noise", clipped=sigmas)
        return dataset.fit(config, chose_channels)
