"""What the tasks that turn a picture into a picture share."""

import math
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.config.tables import Config
from segtool.data.batches import Batch, Sample
from segtool.data.cache import Cache
from segtool.data.dataset import Dataset
from segtool.data.example import Example, turned
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.picture import as_values
from segtool.images.series import Series
from segtool.images.sheet import Panel
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import overall
from segtool.images.values.metrics import psnr
from segtool.model.network import Network
from segtool.tasks import value_ranges
from segtool.tasks.picture_sampler import PictureSampler
from segtool.tasks.protocol import Command, Guide, Loss, Metric, Model, Sampler

_CHECKED_SIDE, _BLOCK = 128, 8


class PictureTask:
    """As it stands, the result has the input's channels, type and units."""

    metric = Metric("psnr", "PSNR", "dB")
    guide: Guide = None
    command: Command = "reconstruct"
    faithful = denoises = studies = False
    tally_size, steady_from = 0, math.inf
    adapts = frozenset({"linear", "linear_learns", "rounds", "residual", "bias", "latent_step"})
    turns = True
    """Whether a crop teaches the same when turned or flipped."""
    dimmest: float | None = 1 / 64
    """A frame that fills less of the range than this is from another instrument. A denoiser knows
    its noise by its size, so it stretches a dim frame only as a last resort."""

    def __init__(self, config: Config) -> None:
        self.config = config
        if not config.train.validation:
            self.metric = self.metric._replace(ranks=False)

    def narrow(self, dataset: Dataset) -> None:
        """Every picture has something to teach."""

    def fitted(self, dataset: Dataset) -> Config:
        config = self.unbound()
        if not config.gives("model", "channels"):
            colour = any(kind.colour for kind in dataset.inputs)
            config = config.changed("model", channels=3 if colour else 1)
        return self.with_input_ranges(config.changed("model", outputs=None), dataset)

    def unbound(self) -> Config:
        """A fixed linear branch can only copy its input, so for any other task it must learn. A
        segmenter that is fine-tuned to give pictures works on them as they are."""
        config = self.config.changed("model", shrink=1, means=[], spreads=[])
        if self.faithful or not config.model.linear:
            return config
        return config.changed("model", linear_learns=True, bias=True, latent_step=None)

    def with_input_ranges(self, config: Config, dataset: Dataset) -> Config:
        given, bits = config.input.ranges, config.train.input_bits
        return config.changed("input", ranges=value_ranges.fit_ranges(dataset, False, given, bits))

    def remarks(self) -> list[str]:
        return []

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        passes = tuple(Pass(source, source) for source in self.sources(file, series))
        # A network that clamps its input would clip whatever headroom it was given.
        headroom = 0 if self.config.model.clamp_input else value_ranges.HEADROOM
        return Conversion(
            passes=passes, dtype=series.dtype, colour=series.colour, headroom=headroom
        )

    def sources(self, file: ImageFile, series: Series) -> list[Channels]:
        levels, sources = file.levels(series), []
        for start, stop in value_ranges.groups(series.channels, self.config.model.channels):
            joint = overall(levels[start:stop])
            scale = value_ranges.input_range(self.config, series.dtype, joint, self.dimmest)
            sources.append(Channels(start, stop, scale))
        return sources

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        conversion = self.conversion(file, file.series_of(plane))
        picture = file.read(plane)
        return Example(picture.filled(), None, shown(file, picture.hidden), conversion)

    def spares(self, example: Example) -> bool:
        return True

    def study(
        self,
        teacher: Model,
        examples: list[Example],
        stage: int,
        pixels: int,
        rng: np.random.Generator,
    ) -> None:
        """Its samples come straight from the examples."""

    def side(self, step: int) -> int:
        """Edges differ with the size modulo the grid, so steps take turns at every remainder."""
        largest = self.config.train.crop
        return largest - step % min(self.config.model.grid, largest // 2)

    def draw(self, examples: list[Example], step: int, rng: np.random.Generator) -> Sample:
        return self.cropped(examples, self.side(step), rng)

    def sampler(self, cache: Cache, rng: np.random.Generator, device: torch.device) -> Sampler:
        return PictureSampler(self, cache, rng, device)

    def cropped(self, examples: list[Example], side: int, rng: np.random.Generator) -> Sample:
        crop = examples[int(rng.random() * len(examples))].random_crop(side, rng)
        turn = int(rng.random() * 8) if self.turns else 0
        return self.sample(crop.map(lambda array: turned(array, turn)), rng)

    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        return self.packed(*self.values(example, rng))

    def values(
        self, example: Example, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        passes = example.conversion.passes
        return self.values_of(example, passes[int(rng.random() * len(passes))])

    def values_of(
        self, example: Example, trip: Pass
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """The input, target and weight of one of the example's passes."""
        conversion, (source, result) = example.conversion, trip
        x = conversion.enter(example.input, source)
        y = None if example.target is None else conversion.enter(example.target, result)
        return x, y, None if example.shown is None else result.of(example.shown)

    def packed(self, x: np.ndarray, y: np.ndarray | None, weight: np.ndarray | None) -> Sample:
        """With a lone channel repeated to fill the network's."""
        shape = self.config.model
        y = None if y is None else _filling(y, shape.output_channels)
        return Sample(_filling(x, shape.channels), y, weight)

    def loss(self, model: Model, batch: Batch) -> Loss:
        return weighted_sum((model(batch.input) - batch.target).square(), batch.weight)

    def score(self, loss: float, tally: Tensor) -> float:
        return psnr(loss)

    def validate(self, model: Model, batches: list[Batch]) -> float:
        sums = (weighted_sum((model(b.input) - b.target).square(), b.weight) for b in batches)
        return fmean(psnr(float(total / count.clamp(min=1))) for total, count, *_ in sums)

    def fault(self, network: Network, batches: list[Batch], settled: bool) -> str | None:
        errors, targets, sums = [], [], torch.zeros(3)
        for batch in batches:
            top, left = (max(length - _CHECKED_SIDE, 0) // 2 for length in batch.input.shape[2:])
            area = np.s_[..., top : top + _CHECKED_SIDE, left : left + _CHECKED_SIDE]
            x, target = batch.input[area], batch.target[area]
            output, blank = network(torch.cat([x, torch.full_like(x, 0.5)])).split(len(x))
            counted = (
                torch.ones_like(target, dtype=torch.bool)
                if batch.weight is None
                else batch.weight[area] > 0
            )
            errors.append((output - target)[counted])
            targets.append(target[counted])
            spreads = _coarse(output - blank), _coarse(target), target.var((2, 3)).mean()
            sums += torch.stack(spreads).cpu()
        error, flat = torch.cat(errors).square().mean(), torch.cat(targets).var()
        if error > (2 * flat + 0.01 if settled else 4):
            return "diverged: a blank picture would be closer to the truth than its output is"
        response, structure, spread = sums.tolist()
        # Noise alone leaves a 64th of its variance in the blocks, and is rightly flattened.
        if (
            structure > spread / 16 + 1e-6
            and response < structure * (0.05 if settled else 1e-5) ** 2
        ):
            return "collapsed: its output does not follow its input"
        return None

    def preview(self, model: Model, batch: Batch) -> list[Panel]:
        panels = {"input": batch.input, "output": model(batch.input)}
        if batch.target is not batch.input:
            panels["target"] = batch.target
        if batch.weight is not None:
            counted = batch.weight.amax(1, keepdim=True) > 0
            panels = {caption: x.where(counted, 1) for caption, x in panels.items()}
        return [(caption, as_values(x)) for caption, x in panels.items()]


def shown(file: ImageFile, hidden: np.ndarray | None) -> np.ndarray | None:
    if hidden is not None and hidden.all():
        planes = "has planes that are" if len(file) > 1 else "is"
        raise SegtoolError(f"{file.path}: it {planes} wholly transparent, or without data")
    return None if hidden is None else ~hidden


def weighted_sum(errors: Tensor, weight: Tensor | None) -> Loss:
    if weight is None:
        return Loss(errors.sum(), errors.new_full((), errors.numel()))
    return Loss((errors * weight).sum(), weight.sum())


def log_per_crop(errors: Tensor, weight: Tensor | None, floor: Tensor | float) -> Loss:
    """The log of each crop's own mean error, so that a sky counts as much as a page of text."""
    if weight is None:
        # A mean's gradient would be planar, and each round would copy it back.
        means = errors.sum((1, 2, 3)) / math.prod(errors.shape[1:])
    else:
        means = (errors * weight).sum((1, 2, 3)) / weight.sum((1, 2, 3)).clamp(min=1)
    objective = (means + floor).log().mean()
    return Loss(objective.detach().exp(), torch.ones_like(objective), objective)


def _filling(values: np.ndarray, channels: int) -> np.ndarray:
    return values if values.shape[2] == channels else values.repeat(channels, 2)


def _coarse(x: Tensor) -> Tensor:
    """The variance of a picture's block means."""
    return ops.avg_pool2d(x, _BLOCK, ceil_mode=True).var((2, 3), correction=0).mean()
