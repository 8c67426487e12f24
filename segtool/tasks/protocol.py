"""What the loop, the predictor and the command line may ask of a task."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config
from segtool.data.batches import Batch, Sample
from segtool.data.cache import Cache
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.sheet import Panel
from segtool.images.values.conversion import Conversion
from segtool.model.network import Network

Model = Callable[..., Tensor]
"""Called as a `Network` is."""
Command = Literal["reconstruct", "denoise", "segment"]
Guide = Literal["targets", "masks"] | None
"""The files that say what each picture should become."""


class Metric(NamedTuple):
    """Higher is better."""

    key: str
    """In JSON, after "train_" and "validation_"."""
    name: str
    unit: str
    ranks: bool = True
    """Whether it can tell the better model. If not, the latest is kept and no picture held out."""
    crops: str = "training crops"
    """What the training score is of, and so why it may lie below that of whole pictures."""


class Loss(NamedTuple):
    total: Tensor
    """A sum over the batch, of that many terms. Their mean is what gets reported."""
    terms: Tensor
    objective: Tensor | None = None
    """A mean over the batch to minimise. By default, the log of the reported mean is."""
    tally: Tensor | None = None
    """Counts that the metric follows from, where the loss cannot tell it."""


class Sampler(Protocol):
    """Makes a step's batch in two parts, so that the second can be replayed as a graph."""

    def restock(self) -> None:
        """Takes in what the task has studied."""

    def choose(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A few numbers for each crop. Arrays of other shapes need another graph."""

    def cut(self, chosen: dict[str, Tensor], generator: torch.Generator) -> Batch:
        """From those arrays, on the device. It must not wait for it, nor depend on anything else
        that changes on the host."""


class Task(Protocol):
    config: Config
    metric: Metric
    guide: Guide
    command: Command
    """That applies its model."""
    tally_size: int
    steady_from: float
    """The share of the run after which BatchNorm keeps to the statistics of its later use."""
    adapts: frozenset[str]
    """The keys of a preset's model that fitting may change."""
    faithful: bool
    """Whether the result should be the input, so that likeness to it is a score."""
    denoises: bool
    """Whether the result should be the input less its noise, and so keep its means."""
    studies: bool
    """Whether it makes its samples with the help of the model in training."""

    def __init__(self, config: Config) -> None: ...

    def narrow(self, dataset: Dataset) -> None:
        """Drops the sources that have nothing to teach."""

    def fitted(self, dataset: Dataset) -> Config:
        """The config with what only the pictures can tell: its input and output above all."""

    def remarks(self) -> list[str]:
        """What fitting found, for the user."""

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        """How the planes of a series enter the network, and what its output becomes."""

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example: ...

    def spares(self, example: Example) -> bool:
        """Whether training can do without it, so that it may be held out."""

    def study(
        self,
        teacher: Model,
        examples: list[Example],
        stage: int,
        pixels: int,
        rng: np.random.Generator,
    ) -> None:
        """Prepares what `draw` needs for a stage of the run, from about that many pixels.

        `teacher` is the model as the stage began, and takes and gives tensors on the CPU.
        """

    def side(self, step: int) -> int:
        """Of that step's crops."""

    def draw(self, examples: list[Example], step: int, rng: np.random.Generator) -> Sample:
        """A random crop to train on. All those of a step have one size."""

    def sampler(self, cache: Cache, rng: np.random.Generator, device: torch.device) -> Sampler:
        """What makes crops like those of `draw` on a GPU."""

    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        """The whole of an example, as the network meets it."""

    def loss(self, model: Model, batch: Batch) -> Loss:
        """What training minimises for a batch."""

    def score(self, loss: float, tally: Tensor) -> float:
        """The metric that a mean loss, or a mean tally, stands for."""

    def validate(self, model: Model, batches: list[Batch]) -> float: ...

    def fault(self, network: Network, batches: list[Batch], settled: bool) -> str | None:
        """Why the model is useless, if it is. Until it has `settled`, it may well be poor."""

    def preview(self, model: Model, batch: Batch) -> list[Panel]: ...
