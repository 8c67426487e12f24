"""Learning each pixel's class from masks, which may be whole or a few strokes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.config.architecture import MOST_CHANNELS
from segtool.config.tables import Config
from segtool.data.batches import Batch, Sample
from segtool.data.cache import Cache
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.masks.overlap import Confusion
from segtool.images.masks.read import read_mask
from segtool.images.masks.write import class_colours, overlaid
from segtool.images.picture import as_values
from segtool.images.series import Series
from segtool.images.sheet import Panel
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import overall
from segtool.model.network import Network
from segtool.tasks import labelled_crops, value_ranges
from segtool.tasks.classes import Census, find_classes, labels_of, take_census
from segtool.tasks.labelled_sampler import LabelledSampler
from segtool.tasks.mask_geometry import fitted_to_shapes, grain
from segtool.tasks.mask_loss import mask_loss
from segtool.tasks.protocol import Command, Guide, Loss, Metric, Model, Sampler

_DIMMEST, _LEAST_SPREAD, _MEASURED_SIDE = 1 / 64, 0.004, 256
# One picture alone would choose a model by chance.
_FEWEST_TO_HOLD_OUT, _HELD_OUT_SHARE = 16, 0.12
_MOST_HELD_OUT = 0.25  # Of any class, in one picture.
_TURNS: dict[tuple[int, ...], str] = {
    (0,): "never flipped",
    (0, 1): "flipped top to bottom",
    (0, 2): "mirrored",
    (0, 1, 2, 3): "flipped both ways",
    tuple(range(8)): "flipped and turned",
}


class Segment:
    guide: Guide = "masks"
    command: Command = "segment"
    faithful = denoises = studies = False
    steady_from = 0.8
    adapts = frozenset({"linear", "rounds", "residual", "latent_step", "encoder", "decoder"})

    def __init__(self, config: Config) -> None:
        self.config, self._masks = config, config.masks
        self._count, holds_out = len(config.masks.classes), config.train.validation > 0
        self.metric = Metric("miou", "mIoU", "%", holds_out, "training crops, zoomed and relit")
        self.tally_size = 2 * self._count

    def narrow(self, dataset: Dataset) -> None:
        """People paint a few planes of a stack."""

        def is_painted(file: ImageFile, target: ImageFile | None, plane: int) -> bool:
            assert target is not None
            return not read_mask(target, plane).marked(self._masks.ignore).all()

        dataset.narrow(is_painted, "none of its masks has a labelled pixel")

    def fitted(self, dataset: Dataset) -> Config:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            taken = threads.map(lambda source: dataset.take(source, self._census), dataset.sources)
            planes = dataset.required([plane for plane in taken if plane])
        config = self.config.changed("masks", **find_classes(planes, self._masks))
        if not config.gives("train", "validation"):
            share = _HELD_OUT_SHARE if len(planes) >= _FEWEST_TO_HOLD_OUT else 0.0
            config = config.changed("train", validation=share)
        config = Segment(config)._with_ends(dataset)
        looked = dataset.required(dataset.sample(Segment(config)._look))
        labels, grains, moments = zip(*looked, strict=True)
        photographs = any(kind.colour for kind in dataset.inputs)
        config = fitted_to_shapes(config, list(labels), np.sum(grains, 0), photographs)
        if config.gives("model", "means"):  # As when fine-tuning, where the weights expect them.
            return config
        means, squares = np.mean(moments, 0)
        spreads = np.sqrt(np.maximum(squares - means**2, _LEAST_SPREAD**2))
        return config.changed("model", means=means.tolist(), spreads=spreads.tolist())

    def remarks(self) -> list[str]:
        masks, shrink = self._masks, self.config.model.shrink
        listed = ", ".join(
            f"{each.name}{f' ({each.text})' * (each.name != each.text)}: {100 * share:.3g}%"
            for each, share in zip(masks.classes, masks.shares, strict=True)
        )
        size = f"1/{shrink}" if shrink > 1 else "full"
        turns = _TURNS.get(tuple(masks.turns), "turned as you set")
        unused = masks.ignore is not None and masks.unlabelled is None
        remarks = {
            f"{self._count} classes, and their shares of the labelled pixels: {listed}": True,
            "the masks have soft edges or JPEG's marks, and are snapped to those": masks.snapped,
            f"no mask holds {masks.ignore}, so --ignore leaves nothing out": unused,
            f"working at {size} size, on crops that are {turns}": True,
            "no picture is held out, so scores are of those trained on": not self.metric.ranks,
        }
        return [remark for remark, holds in remarks.items() if holds]

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        """Grey and colour pictures suit a model of either."""
        channels = self.config.model.channels
        alike = {series.channels, channels} == {1, 3} and (series.colour or series.channels == 1)
        if series.channels != channels and not alike:
            raise SegtoolError(
                f"{file.path} has {series.channels} channels, and this model takes {channels}"
            )
        levels = overall(file.levels(series))
        scale = value_ranges.input_range(self.config, series.dtype, levels, _DIMMEST)
        source = Channels(0, series.channels, scale)
        return Conversion(
            passes=(Pass(source, source),),
            dtype=series.dtype,
            colour=series.colour,
            headroom=value_ranges.HEADROOM,
        )

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        conversion = self.conversion(file, file.series_of(plane))
        picture, labels = file.read(plane), self._labels(file, target, plane)
        if picture.hidden is not None:
            labels[picture.hidden.all(2)] = 0
        counts = np.bincount(labels.ravel(), minlength=self._count + 1)[1:]
        pixels, labels = labelled_crops.reduced(
            picture.filled(), labels, self.config.model.cached_shrink
        )
        if not labels.any():
            raise SegtoolError(f"{file.path}: its mask labels nothing that it shows")
        anchors = labelled_crops.anchors(labels)
        return Example(pixels, labels[..., None], None, conversion, counts, anchors)

    def spares(self, example: Example) -> bool:
        totals = [each.pixels for each in self._masks.classes]
        return bool((example.notes <= _MOST_HELD_OUT * np.array(totals)).all())

    def study(self, *_: Any) -> None:
        """Its samples come straight from the examples."""

    def side(self, step: int) -> int:
        return self.config.train.crop

    def sampler(self, cache: Cache, rng: np.random.Generator, device: torch.device) -> Sampler:
        return LabelledSampler(self.config, cache, rng, device)

    def draw(self, examples: list[Example], step: int, rng: np.random.Generator) -> Sample:
        return labelled_crops.draw(examples, self.config, rng)

    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        return Sample(labelled_crops.entered(example, self.config), example.target)

    def loss(self, model: Model, batch: Batch) -> Loss:
        """Crops come at the network's working size."""
        return mask_loss(
            model(batch.input, shrink=1), batch.target[:, 0], tuple(self._masks.shares)
        )

    def score(self, loss: float, tally: Tensor) -> float:
        hits, unions = tally.view(2, -1)
        return 100 * float((hits / unions)[unions > 0].mean().nan_to_num())

    def validate(self, model: Model, batches: list[Batch]) -> float:
        return 100 * self._confusion(model, batches).means["iou"]

    def fault(self, network: Network, batches: list[Batch], settled: bool) -> str | None:
        if not settled:
            return None
        counts = self._confusion(network, batches).counts
        if np.count_nonzero(counts.sum(0)) == 1 and counts.trace() < 0.99 * counts.sum():
            return "collapsed: it gives every pixel one class"
        return None

    def preview(self, model: Model, batch: Batch) -> list[Panel]:
        picture, colours = as_values(batch.input), class_colours(self._masks)
        truth, found = self._compared(model, batch)
        return [
            ("input", picture),
            ("found", overlaid(picture, found, self._masks)),
            ("mask (white: unlabelled)", np.insert(colours, 0, 1, 0)[truth]),
        ]

    def _with_ends(self, dataset: Dataset) -> Config:
        """A network from the pictures' channels to the classes."""
        config, channels = self.config, value_ranges.usual_channels(dataset.inputs)
        if channels > MOST_CHANNELS:
            raise SegtoolError(f"pictures of {channels} channels: the limit is {MOST_CHANNELS}")
        if config.gives("model", "channels") and {channels, config.model.channels} <= {1, 3}:
            channels = config.model.channels
        if channels != config.model.channels and config.model.means:
            config = config.changed("model", means=[], spreads=[])
        plain = {"linear": 0.0, "rounds": 1, "residual": False, "latent_step": None}
        ranges = value_ranges.fit_ranges(
            dataset, False, config.input.ranges, config.train.input_bits
        )
        config = config.changed("model", channels=channels, outputs=self._count, **plain)
        return config.changed("input", ranges=ranges)

    def _confusion(self, model: Model, batches: list[Batch]) -> Confusion:
        pairs = (self._compared(model, batch) for batch in batches)
        return Confusion(np.sum([Confusion.of(*pair, self._count).counts for pair in pairs], 0))

    def _compared(self, model: Model, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """A whole example's labels, and those that the model finds."""
        shape = self.config.model
        scores = as_values(model(batch.input, shrink=shape.shrink // shape.cached_shrink))
        return as_values(batch.target)[..., 0], scores.argmax(2) + 1

    def _census(self, file: ImageFile, target: ImageFile | None, plane: int) -> Census:
        assert target is not None
        mask = read_mask(target, plane)
        if mask.marked(self._masks.ignore).all():
            raise SegtoolError(f"{file.path}: its mask labels nothing that it shows")
        return take_census(mask, target.series_of(plane).dtype, self._masks.ignore)

    def _look(
        self, file: ImageFile, target: ImageFile | None, plane: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A plane's labels, their grain, and each channel's mean and mean square."""
        conversion = self.conversion(file, file.series_of(plane))
        pixels, labels = file.read(plane).filled(), self._labels(file, target, plane)
        step = 1 + max(labels.shape) // _MEASURED_SIDE
        some = Example(pixels[::step, ::step], None, None, conversion)
        x = labelled_crops.entered(some, self.config).astype(float)
        return labels, grain(pixels, labels, self._count), np.mean([x, x * x], (1, 2))

    def _labels(self, file: ImageFile, target: ImageFile | None, plane: int) -> np.ndarray:
        assert target is not None
        return labels_of(read_mask(target, plane), self._masks)
