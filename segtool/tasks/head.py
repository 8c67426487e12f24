"""The part of a task that turns the network's output into results, reports and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from rich.table import Table
from torch import Tensor

from segtool.config.aim import Aim
from segtool.config.tables import Config
from segtool.data.find import Guide
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.read import ImageFile
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.tables import Line
from segtool.tasks.rates import Rates

Shown = Iterator[Table | Line]
NO_CLASSES = "this model knows no classes: train one with --masks"


class Options(NamedTuple):
    """What a command was asked for. A head reads those that apply to it."""

    strength: float = 1.0
    format: str | None = None
    quality: int | None = None
    strip: bool = False
    extras: tuple[str, ...] = ()
    """The options that each add a file, such as "compare"."""
    channel_given: bool = False
    """Whether the config's is the user's choice for these files, and not only remembered."""
    psnr: float | None = None
    max_error: float | None = None
    comparisons: float = 0
    """Of how many files a codec also tries other formats."""

    @property
    def aim(self) -> Aim:
        return Aim(self.psnr, self.max_error)


class Plane(NamedTuple):
    picture: Picture
    pixels: np.ndarray
    """With its hidden values filled in."""
    series: Series
    conversion: Conversion
    noise: np.ndarray | None = None
    """What is added to the pixels, unclipped, before the network sees them."""
    is_decoded: bool = False
    """The network starts from a code, and the pixels are only what went around it."""

    @property
    def source(self) -> Channels:
        """Of its first pass."""
        return self.conversion.passes[0].source

    @property
    def holes(self) -> np.ndarray | None:
        """(height, width): where those channels show nothing."""
        hidden = self.picture.hidden
        return None if hidden is None else np.asarray(self.source.of(hidden).all(2))


class Output(NamedTuple):
    """What the network gives for an area of a plane, at full size."""

    trip: Pass
    area: tuple[slice, slice]
    values: Tensor


Outputs = Callable[..., Iterable[Output]]
"""It may be given a power of two: the network then sees the plane that many times smaller."""


class Predicted(NamedTuple):
    """A file on its way through a model."""

    file: ImageFile
    conversions: list[Conversion]
    planes: Iterator[tuple[Plane, Any, float]]
    """Each with the head's result, and the milliseconds that it took."""
    rates: Callable[[], Rates]
    """To be asked once the planes are done."""
    device: torch.device
    in_turn: Callable[..., Any]
    """Calls a function, with its arguments, once the device is free."""


class Scorer(ABC):
    @abstractmethod
    def add(self, name: str, predicted: Predicted, truth: ImageFile | None) -> None: ...

    @abstractmethod
    def summary(self) -> Any:
        """It has each file's scores as `images`, and can `show` itself. None if there are none."""


class Head(ABC):
    report: ClassVar[type]
    """What `write` gives."""
    follow_up: ClassVar[tuple[str, str]]
    """The command, and the option, with which to try a new model."""
    refusals: ClassVar[Mapping[str, str]]
    """Why it does not serve those commands."""
    extras: ClassVar[Mapping[str, str]]
    """How the name of each option's file ends."""
    faithful = False
    """Whether the result should be the input, so that likeness to it, and a code's size, count."""

    def __init__(self, config: Config, options: Options) -> None:
        self.config, self.options = config, options
        self.endings = tuple(self.extras[name] for name in options.extras if name in self.extras)

    def conversions(
        self, file: ImageFile, usual: list[Conversion], output: Path | None
    ) -> list[Conversion]:
        """For results that go to that file, or stay in memory."""
        return usual

    @abstractmethod
    def result(self, plane: Plane, outputs: Outputs) -> Any: ...

    @abstractmethod
    def array(self, predicted: Predicted, reader: ArrayReader) -> np.ndarray: ...

    @abstractmethod
    def suffix(self, source: Path) -> str:
        """Of its result, where the user names only a folder."""

    @abstractmethod
    def check(self, output: Path) -> None:
        """Refuses one that cannot hold its results."""

    @abstractmethod
    def write(self, predicted: Predicted, output: Path, extras: dict[str, Path]) -> Any: ...

    @abstractmethod
    def show(self, reports: list[Any], out: Path) -> Shown: ...

    def measurements(self, reports: list[Any]) -> Iterator[dict[str, Any]]:
        """A row of empty cells with every column, then one for each object that was written."""
        raise NotImplementedError

    @abstractmethod
    def scorer(self, guide: Guide, noisy: bool) -> Scorer: ...
