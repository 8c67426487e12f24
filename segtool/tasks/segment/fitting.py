"""The classes, and a network from the pictures to those."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.masks.read import read_mask
from segtool.images.picture import Picture, as_values
from segtool.images.series import Series
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import Range
from segtool.images.values.tensors import adapted, entered
from segtool.tasks import value_ranges
from segtool.tasks.parts import Fitting
from segtool.tasks.segment.channels import (
    channel_for,
    channel_remark,
    fit_channels,
    inherit_channel,
    require_channel,
)
from segtool.tasks.segment.classes import Census, find_classes, labels_of, take_census
from segtool.tasks.segment.example import LabelledExample, anchors, reduced
from segtool.tasks.segment.exposure import range_for
from segtool.tasks.segment.geometry import fit_to_shapes, grain

_LEAST_SPREAD, _MEASURED_SIDE = 0.004, 256
# One picture alone would choose a model by chance.
_FEWEST_TO_HOLD_OUT, _HELD_OUT_SHARE = 16, 0.12
_MOST_HELD_OUT = 0.25  # Of any class, in one picture. A stack may hold twice that.
_TURNS: dict[tuple[int, ...], str] = {
    (0,): "never flipped",
    (0, 1): "flipped top to bottom",
    (0, 2): "mirrored",
    (0, 1, 2, 3): "flipped both ways",
    tuple(range(8)): "flipped and turned",
}


class MaskFitting(Fitting):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._masks, self._count = config.masks, len(config.masks.classes)

    def narrow(self, dataset: Dataset) -> None:
        """People paint a few planes of a stack."""

        def is_painted(file: ImageFile, target: ImageFile | None, plane: int) -> bool:
            assert target is not None
            return not read_mask(target, plane).marked(self._masks.ignore).all()

        dataset.narrow(is_painted, "none of its masks has a labelled pixel")

    @classmethod
    def inherit(cls, draft: Draft, earlier: Config) -> None:
        """Corrected masks mean what the first ones did."""
        masks = earlier.masks
        names = [f"{each.text}={each.name}" for each in masks.classes if each.name != each.text]
        draft.fit("masks", ignore=masks.ignore, objects=masks.objects, names=names)
        inherit_channel(draft, masks)

    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        planes = cls(draft.config)._censuses(dataset)
        if not draft.chose("masks", "names"):  # Inherited ones may be of classes that are gone.
            classes = find_classes(planes, draft.config.masks.model_copy(update={"names": []}))
            texts = {each["name"] for each in classes["classes"]}
            draft.fit(
                "masks", names=[n for n in draft.config.masks.names if n.partition("=")[0] in texts]
            )
        draft.require("masks", **find_classes(planes, draft.config.masks))
        fit_ends(draft, dataset, len(draft.config.masks.classes), len(planes))
        value_ranges.fit_input(draft, dataset, partial(channel_for, draft.config))
        looked = dataset.required(dataset.sample(cls(draft.config)._look))
        labels, grains, moments = zip(*looked, strict=True)
        photographs = any(kind.colour for kind in dataset.inputs)
        fit_to_shapes(draft, list(labels), np.sum(grains, 0), photographs)
        fit_means(draft, moments)

    def refitted(self, dataset: Dataset) -> Config:
        found = find_classes(self._censuses(dataset), self._masks.model_copy(update={"names": []}))
        pixels = {each["name"]: each["pixels"] for each in found["classes"]}
        if new := pixels.keys() - {each.text for each in self._masks.classes}:
            raise SegtoolError(
                f"the masks now hold {min(new)}, which is none of this run's classes: to add a "
                "class, fine-tune it with --init and another --out"
            )
        classes = [
            c.model_dump() | {"pixels": pixels.get(c.text, c.pixels)} for c in self._masks.classes
        ]
        return self.config.changed("masks", classes=classes, sparse=found["sparse"])

    def remarks(self) -> list[str]:
        masks = self._masks
        listed = ", ".join(
            f"{each.name}{f' ({each.text})' * (each.name != each.text)}: {100 * share:.3g}%"
            for each, share in zip(masks.classes, masks.shares, strict=True)
        )
        unused = masks.ignore is not None and masks.unlabelled is None
        remarks = {
            f"{self._count} classes, and their shares of the labelled pixels: {listed}": True,
            "the masks have soft edges or JPEG's marks, and are snapped to those": masks.snapped,
            "the masks are strokes, so how much of a class is painted does not count": masks.sparse,
            f"no mask holds {masks.ignore}, so --ignore leaves nothing out": unused,
        }
        return self._shared_remarks(remarks)

    def _shared_remarks(self, remarks: dict[str, bool]) -> list[str]:
        shrink, holds_out = self.config.model.shrink, self.config.train.validation > 0
        size = f"1/{shrink}" if shrink > 1 else "full"
        turns = _TURNS.get(tuple(self._masks.turns), "turned as you set")
        remarks = (
            channel_remark(self.config)
            | remarks
            | {
                f"working at {size} size, on crops that are {turns}": True,
                "no picture is held out, so scores are of those trained on": not holds_out,
            }
        )
        return [remark for remark, holds in remarks.items() if holds]

    def conversion(self, file: ImageFile, series: Series) -> Conversion:
        channel = channel_for(self.config, file, series)
        count = series.channels if channel is None else 1
        source = Channels(0, count, self._range(file, series, channel))
        conversion = Conversion(
            passes=(Pass(source, source),),
            dtype=series.dtype,
            colour=series.colour,
            headroom=value_ranges.HEADROOM,
        )
        return conversion if channel is None else conversion.of_channel(channel)

    def require_channel(self, file: ImageFile) -> None:
        require_channel(self._masks, file)

    def _range(self, file: ImageFile, series: Series, channel: int | None) -> Range:
        return range_for(self.config, file, series, channel)

    def _seen(self, file: ImageFile, plane: int) -> tuple[Picture, Conversion]:
        """With only the channels that the network gets."""
        conversion, picture = self.conversion(file, file.series_of(plane)), file.read(plane)
        if (source := conversion.passes[0].source).stop - source.start == picture.channels:
            return picture, conversion
        return replace(picture, pixels=source.of(picture.pixels).copy()), conversion.of_channel(0)

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        (picture, conversion), labels = self._seen(file, plane), self._labels(file, target, plane)
        if picture.hidden is not None:
            labels[picture.hidden.all(2)] = 0
        counts = np.bincount(labels.ravel(), minlength=self._count + 1)[1:]
        pixels, labels = reduced(picture.filled(), labels, self.config.model.cached_shrink)
        if not labels.any():
            raise SegtoolError(f"{file.path}: its mask labels nothing that it shows")
        return LabelledExample(pixels, labels[..., None], None, conversion, counts, anchors(labels))

    def spares(self, examples: Iterator[LabelledExample]) -> bool:
        counts = [example.counts for example in examples]
        most = _MOST_HELD_OUT * (2 if len(counts) > 1 else 1)
        return bool(
            (sum(counts) <= most * np.array([each.pixels for each in self._masks.classes])).all()
        )

    def made_up_guide(self, pixels: np.ndarray) -> np.ndarray:
        """Bands of brightness."""
        ranks = pixels.mean(2).argsort(None).argsort().reshape(*pixels.shape[:2], 1)
        return (ranks * max(self.config.model.output_channels, 2) // ranks.size).astype(np.uint8)

    def _censuses(self, dataset: Dataset) -> list[Census]:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            planes = threads.map(partial(dataset.take, take=self._census), dataset.sources)
            return dataset.required([plane for plane in planes if plane])

    def _census(self, file: ImageFile, target: ImageFile | None, plane: int) -> Census:
        assert target is not None
        mask = read_mask(target, plane)
        if mask.marked(self._masks.ignore).all():
            raise SegtoolError(f"{file.path}: its mask labels nothing that it shows")
        return take_census(mask, target.series_of(plane).dtype, self._masks.ignore)

    def _look(
        self, file: ImageFile, target: ImageFile | None, plane: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A plane's labels, their grain, and its moments."""
        (picture, conversion), labels = self._seen(file, plane), self._labels(file, target, plane)
        pixels = picture.filled()
        return labels, grain(pixels, labels, self._count), self._moments(pixels, conversion)

    def _moments(self, pixels: np.ndarray, conversion: Conversion) -> np.ndarray:
        """Each channel's mean and mean square."""
        step = 1 + max(pixels.shape[:2]) // _MEASURED_SIDE
        some = entered(conversion, pixels[::step, ::step], conversion.passes[0].source)
        x = as_values(adapted(some, self.config.model.channels)).astype(float)
        return np.asarray(np.mean([x, x * x], (1, 2)))

    def _labels(self, file: ImageFile, target: ImageFile | None, plane: int) -> np.ndarray:
        assert target is not None
        return labels_of(read_mask(target, plane), self._masks)


def fit_ends(draft: Draft, dataset: Dataset, outputs: int, planes: int) -> None:
    draft.fit("train", validation=_HELD_OUT_SHARE * (planes >= _FEWEST_TO_HOLD_OUT))
    draft.fit("model", linear=0.0, rounds=1, residual=False, latent_step=None, clamp_input=False)
    fit_channels(draft, dataset)
    draft.require("model", outputs=outputs)


def fit_means(draft: Draft, moments: Sequence[np.ndarray]) -> None:
    if not draft.keeps("means"):
        means, squares = np.mean(moments, 0)
        spreads = np.sqrt(np.maximum(squares - means**2, _LEAST_SPREAD**2))
        draft.fit("model", means=means.tolist(), spreads=spreads.tolist())
