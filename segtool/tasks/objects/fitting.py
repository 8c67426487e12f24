"""The objects' size, and a network from the pictures to their two maps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.errors import SegtoolError, remark
from segtool.images.formats.read import ImageFile
from segtool.images.masks.read import read_mask
from segtool.images.objects.reading import objects_in
from segtool.images.objects.separating import areas_of, bulk_diameter, diameters
from segtool.images.series import Series
from segtool.images.values.levels import Range
from segtool.tasks.objects import teaching
from segtool.tasks.objects.exposure import levels_of, own_range
from segtool.tasks.objects.sampler import ObjectSampler
from segtool.tasks.segment.channels import channel_for, inherit_channel
from segtool.tasks.segment.example import LabelledExample, reduced
from segtool.tasks.segment.fitting import MaskFitting, fit_ends, fit_means
from segtool.tasks.segment.geometry import fit_crops

_LOOKED_AT, _TUNED = 48, ("lone", "seed", "least_area")
_WORKING_DIAMETER, _SMALL_DIAMETER, _SMALLEST_SIDE = 24, 9, 64  # At the working size.
_FEW_OBJECTS, _FEW_MARKED = 100, 0.55  # In a picture; and of the places that look like objects.
_THIN, _DOT, _MOSTLY_SOLID = 0.3, 5, 0.25  # Of its box; pixels; and of a picture's objects.
_MOST_HELD_OUT = 0.25  # Of the objects, in one file.


class Look(NamedTuple):
    """At one plane."""

    size: tuple[int, int]
    areas: np.ndarray
    has_ground: bool
    """Whether its mask marks any background."""
    looks: np.ndarray | None
    """Unless it has too many objects for them to be a few of many."""
    background: float
    moments: np.ndarray


class ObjectFitting(MaskFitting):
    most_held_out = 32

    def narrow(self, dataset: Dataset) -> None:
        """Those with no object may be blank, but are more often not done yet."""

        def has_objects(file: ImageFile, target: ImageFile | None, plane: int) -> bool:
            assert target is not None
            mask = read_mask(target, plane)
            found = not (mask.marked(self._masks.ignore) | (mask.numbers == 0)).all()
            empty.extend([target.path] * (not found and len(file) == 1))
            return found

        empty: list[object] = []
        dataset.narrow(
            has_objects, "none of its masks marks an object: 0 and black are background", every=True
        )
        if empty:
            more = f" and {len(empty) - 1:,} more" * (len(empty) > 1)
            remark(f"masks with no object are left out: {empty[0]}{more}")

    @classmethod
    def inherit(cls, draft: Draft, earlier: Config) -> None:
        draft.fit("masks", ignore=earlier.masks.ignore or None)
        inherit_channel(draft, earlier.masks)

    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        fit_ends(draft, dataset, 2, len(dataset.sources))
        looks = dataset.required(dataset.sample(cls(draft.config)._survey, _LOOKED_AT))
        areas, planes = (
            np.concatenate([look.areas for look in looks]),
            [look.size for look in looks],
        )
        small, usual = np.quantile(diameters(areas), [0.1, 0.5]).tolist()
        draft.fit("masks", turns=[*range(8)], sparse=_are_sparse(looks))
        draft.fit(
            "objects",
            count=round(len(areas) * len(dataset.sources) / len(looks)),
            diameter=round(usual, 1),
            largest=round(ObjectSampler.zoom * max(bulk_diameter(look.areas) for look in looks), 1),
            background=round(float(np.median([look.background for look in looks])), 3),
            least_area=max(round(small**2 / 5), 1),
        )
        if draft.config.masks.sparse:
            draft.fit("train", validation=0.0)
        if draft.config.train.validation:
            draft.fit("objects", tuned=[key for key in _TUNED if not draft.chose("objects", key)])
        side = np.median(np.min(planes, 1))
        most = min(usual / _WORKING_DIAMETER, small / _SMALL_DIAMETER, side / _SMALLEST_SIDE)
        draft.fit("model", shrink=max(s for s in (1, 2, 4, 8, 16) if s <= max(most, 1)))
        # More and smaller crops learn faster, as long as a few objects fit.
        fit_crops(
            draft, planes, min(max(16 * round(usual / draft.config.model.shrink / 4), 80), 128)
        )
        fit_means(draft, [look.moments for look in looks])

    def refitted(self, dataset: Dataset) -> Config:
        looks = dataset.required(dataset.sample(self._survey, _LOOKED_AT))
        return self.config.changed("masks", sparse=self._masks.sparse and _are_sparse(looks))

    def remarks(self) -> list[str]:
        objects, sparse = self.config.objects, self._masks.sparse
        return self._shared_remarks(
            {
                f"about {objects.count:,} objects, {objects.diameter:.0f} pixels across": True,
                "the masks seem to mark only some objects, so the rest counts as unlabelled: if "
                "they mark all, add --set masks.sparse=false": sparse,
                "all that the masks leave at 0 counts as background: if they mark only some "
                "objects, add --ignore 0": not sparse,
            }
        )

    def _range(self, file: ImageFile, series: Series, channel: int | None) -> Range:
        return own_range(file, series, channel, self.config.objects.background)

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        """Its target has each pixel's code, then a number that tells neighbours apart."""
        (picture, conversion), by = self._seen(file, plane), self.config.model.cached_shrink
        labels, unknown = self._objects(target, plane)
        if not unknown.any() or (unknown == (labels == 0)).all():
            unknown = (labels == 0) & self._masks.sparse
        labels[unknown] = -1
        if picture.hidden is not None:
            labels[picture.hidden.all(2)] = -1
        pixels, labels = reduced(picture.filled(), labels, by)
        unknown, labels = labels < 0, labels.clip(0)
        if not labels.any():
            raise SegtoolError(f"{file.path}: its mask marks no object that it shows")
        if self._masks.sparse:
            diameter = self.config.objects.diameter / by
            codes = teaching.guessed_codes(pixels, labels, unknown, diameter)
        else:
            codes = teaching.codes_of(labels, unknown)
        numbers = ((labels % 255 + 1) * (labels > 0)).astype(np.uint8)
        boxes = filter(None, scipy.ndimage.find_objects(labels))
        anchors = np.array(
            [[*((s.start + s.stop) // 2 for s in box), 1] for box in boxes], np.int32
        )
        codes = np.dstack([codes, numbers])
        return LabelledExample(pixels, codes, None, conversion, np.array([len(anchors)]), anchors)

    def spares(self, examples: Iterator[LabelledExample]) -> bool:
        return (
            sum(len(each.anchors) for each in examples)
            <= _MOST_HELD_OUT * self.config.objects.count
        )

    def made_up_guide(self, pixels: np.ndarray) -> np.ndarray:
        """Rows of squares, of the size that the model knows."""
        side = min(
            round(self.config.objects.diameter) or _WORKING_DIAMETER, min(pixels.shape[:2]) // 3
        )
        rows, columns = (np.arange(length) // max(side, 1) % 2 for length in pixels.shape[:2])
        return np.outer(1 - rows, 1 - columns).astype(np.uint8)[..., None]

    def _objects(self, target: ImageFile | None, plane: int) -> tuple[np.ndarray, np.ndarray]:
        assert target is not None
        return objects_in(read_mask(target, plane), self._masks.ignore)

    def _survey(self, file: ImageFile, target: ImageFile | None, plane: int) -> Look:
        (picture, conversion), (labels, unknown) = (
            self._seen(file, plane),
            self._objects(target, plane),
        )
        areas, pixels, source = areas_of(labels), picture.filled(), conversion.passes[0].source
        looks, series = None, file.series_of(plane)
        if len(areas) <= _FEW_OBJECTS:
            values, diameter = conversion.enter(pixels, source), np.median(diameters(areas))
            looks = teaching.looks_of(values, labels > 0, diameter)
        levels = levels_of(file, series, channel_for(self.config, file, series))[0]
        background = (levels.middle - levels.low) / (levels.high - levels.low or 1)
        boxes = np.array([labels[box].size for box in scipy.ndimage.find_objects(labels)])
        if np.mean((areas < _THIN * boxes) | (areas < _DOT)) > _MOSTLY_SOLID:
            remark(
                "some masks hold lines or dots, which are learnt as they are: close each outline, "
                "or fill the object in"
            )
        has_ground = not (unknown | (labels > 0)).all()
        return Look(
            picture.size,
            areas,
            has_ground,
            looks,
            background,
            self._moments(pixels, conversion),
        )


def _are_sparse(planes: list[Look]) -> bool:
    if not any(plane.has_ground for plane in planes):
        return True
    looks = [plane.looks for plane in planes if plane.looks is not None]
    return len(looks) == len(planes) and teaching.marked_share(looks) < _FEW_MARKED
