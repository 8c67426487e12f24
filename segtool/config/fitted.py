"""What a task finds out from the training data. Fine-tuning finds it all out again."""

from typing import Annotated, Literal

from PIL import ImageColor
from pydantic import AfterValidator, Field

from segtool.config.section import Colour, Section

MOST_CLASSES = 64

Look = tuple[float, float, float]
"""Red, green and blue, or one value three times."""

DType = Literal[
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
]


def _rising(ends: list[float]) -> list[float]:
    if ends[0] >= ends[1]:
        raise ValueError("black must be below white")
    return ends


Ranges = dict[
    DType, Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_rising)]
]
"""For files of each type, the values that the network sees as 0 and 1."""


class InputRanges(Section):
    ranges: Ranges = {}
    white_levels: bool = False
    """The network was trained on 16-bit files that were each scaled by their own bit depth."""
    stains_apart: bool = False
    """Channels that are not red, green and blue go through a colour network one by one."""
    stretches_counts: bool = False
    """A file whose noise would be lost in the usual range is seen on a narrower one."""


class OutputRanges(Section):
    """Empty for a model that writes what it reads."""

    dtype: DType | None = None
    colour: bool = False
    ranges: Ranges = {}
    gain: float = 1.0
    """How the output follows an input that lies far beyond its range."""


class MeasuredNoise(Section):
    """In a typical training picture."""

    sigma: float
    correlation: float
    growth: float
    independent: float
    """The share of pictures whose noise is."""
    additive: bool


class FittedNoise(Section):
    measured: MeasuredNoise | None = None


class Swatch(Section):
    """How a mask marks something. A palette's entry has both a value and a colour."""

    value: int | None = None
    colour: Colour | None = None

    @property
    def look(self) -> Look:
        return ImageColor.getrgb(self.colour)[:3] if self.colour else (self.value or 0,) * 3

    @property
    def text(self) -> str:
        return str(self.colour if self.value is None else self.value)


class MaskClass(Swatch):
    name: str
    pixels: Annotated[int, Field(ge=1)]


class FittedMasks(Section):
    turns: Annotated[list[Annotated[int, Field(ge=0, le=7)]], Field(min_length=1)] = [0]
    classes: Annotated[list[MaskClass], Field(max_length=MOST_CLASSES)] = []
    form: Literal["values", "colours", "palette"] = "values"
    dtype: DType = "uint8"
    unlabelled: Swatch | None = None
    """What `ignore` stood for in the training masks."""
    snapped: bool = False
    sparse: bool = False
    """The masks are strokes, or a few of the objects, and leave the rest unlabelled."""
    channel_name: str | None = None
    """What the training files called `channel`, where that is a number."""

    @property
    def shares(self) -> list[float]:
        total = sum(each.pixels for each in self.classes)
        return [each.pixels / total for each in self.classes]


class Thresholds(Section):
    """That turn a network's maps into objects."""

    seed: Annotated[float, Field(gt=0, le=0.85)] = 0.45
    """An object starts where the depth is above this."""
    lone: Annotated[float, Field(gt=0, lt=1)] = 0.35
    """A lump with no seed is an object too, if its depth reaches this."""
    least_area: Annotated[int, Field(ge=1)] = 1


class FittedObjects(Thresholds):
    """Lengths and areas are in the files' pixels."""

    count: Annotated[int, Field(ge=0)] = 0
    """In the training masks."""
    diameter: Annotated[float, Field(ge=0)] = 0.0
    """Their median."""
    largest: Annotated[float, Field(gt=0)] | None = None
    """A picture of objects with a greater diameter is looked at again, at half the size."""
    background: float = 0.0
    """Where a usual picture's median lies in its range."""
    tuned: list[Literal["lone", "seed", "least_area"]] = []
    """The thresholds that are chosen on held-out pictures."""
