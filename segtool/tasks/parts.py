"""The parts of a task that training uses. `head.py` has the one that inference uses."""

# ruff: noqa: B027  (Some methods do nothing unless a task overrides them.)
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.data.find import Guide
from segtool.errors import UsageError
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.sheet import Panel
from segtool.images.values.conversion import Conversion
from segtool.model.network import Network
from segtool.tasks.head import Head

Model = Callable[..., Tensor]
"""Called as a `Network` is."""
Numbers = dict[str, np.ndarray]


class Teachers(NamedTuple):
    """They take and give tensors on the CPU."""

    own: Model
    """The model in training, as the stage began."""
    ready_made: Model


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


class Fitting(ABC):
    """How the task's files meet the network."""

    most_held_out = 12

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    @abstractmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        """Fills in what only the pictures can tell: the network's input and output above all."""

    @classmethod
    def inherit(cls, draft: Draft, earlier: Config) -> None:
        """Takes what else it can from the config of the model that is fine-tuned."""

    @abstractmethod
    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        """How the planes of a series enter the network, and what its output becomes."""

    @abstractmethod
    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example: ...

    def require_channel(self, file: ImageFile) -> None:
        """Refuses a file that lacks the one that the user named."""
        raise UsageError("--channel needs a model that segments")

    def refitted(self, dataset: Dataset) -> Config:
        """For a run that goes on with files that have changed. Its network stays as it is."""
        return self.config

    def narrow(self, dataset: Dataset) -> None:
        """Drops the sources that have nothing to teach."""

    def spares(self, examples: Iterator[Any]) -> bool:
        """Whether training can do without those planes of a file, so that they may be held out."""
        return True

    def remarks(self) -> list[str]:
        """What fitting found, for the user."""
        return []

    def made_up_guide(self, pixels: np.ndarray) -> np.ndarray | None:
        """A target or mask for a picture, that is good enough to time steps with."""
        return None


class Sampler(ABC):
    """Makes batches, of a type that the objective knows, on any device.

    It does so in two parts, so that a GPU can replay the second as a graph.
    """

    stages = 0
    """How many times in a run it must `study`."""
    gpu_pixels = 1 << 19
    """In a step. Below about this many, a GPU's time is all launches."""

    def __init__(self, config: Config, cache: Cache, device: torch.device) -> None:
        self.config, self.cache, self.device = config, cache, device

    def study(self, teachers: Teachers, stage: int, pixels: int, rng: np.random.Generator) -> None:
        """Prepares a stage's crops from about that many pixels."""

    def remarks(self) -> list[str]:
        """What its first study found, for the user."""
        return []

    def renew(self, seed: list[int]) -> None:
        """Comes before each step."""

    @abstractmethod
    def choose(self, step: int, chances: Chances) -> Numbers:
        """A few numbers for each crop. Arrays of other shapes need another graph."""

    @abstractmethod
    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> Any:
        """The batch, from those arrays on the device. It must not wait for a GPU."""

    @abstractmethod
    def whole(self, example: Any, chances: Chances) -> Any:
        """An example to validate on, on the CPU."""


class Objective(ABC):
    """What training minimises, and how it judges the model."""

    metric: Metric
    tally_size = 0
    steady_from = math.inf
    """The share of the run after which BatchNorm keeps to the statistics of its later use."""
    longest_stride = math.inf
    """Fine-tuning for more steps than this takes smaller ones, and so ends no further away."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abstractmethod
    def loss(self, model: Model, batch: Any) -> Loss: ...

    @abstractmethod
    def score(self, loss: float, tally: Tensor) -> float:
        """The metric that a mean loss, or a mean tally, stands for."""

    @abstractmethod
    def validate(self, model: Model, held_out: list[Any]) -> float:
        """It may fit thresholds in `config`, which is saved with the model."""

    @abstractmethod
    def fault(self, network: Network, held_out: list[Any], settled: bool) -> str | None:
        """Why the model is useless, if it is. Until it has `settled`, it may well be poor."""

    @abstractmethod
    def preview(self, model: Model, whole: Any) -> list[Panel]: ...


class Task(NamedTuple):
    fitting: type[Fitting]
    sampler: type[Sampler]
    objective: type[Objective]
    head: type[Head]
    guide: Guide = None
    ready_made: str | None = None
    """The built-in model that a run with that network starts from. A sampler may consult it."""
    is_codec: bool = False


def per_crop(*columns: np.ndarray | float) -> np.ndarray:
    """On the device, each of these unbinds to a (crops, 1, 1, 1)."""
    return np.array(np.broadcast_arrays(*columns), np.float32)[..., None, None, None]
