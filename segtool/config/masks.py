"""What a segmenter's masks hold. Its task fits most of this on the training masks."""

from typing import Annotated, Literal

from PIL import ImageColor
from pydantic import AfterValidator, Field, field_validator

from segtool.config.section import Section
from segtool.config.value_ranges import DType

MOST_CLASSES = 64

Look = tuple[float, float, float]
"""Red, green and blue, or one value three times."""


def _colour(text: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(text))


Colour = Annotated[str, AfterValidator(_colour)]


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


class MasksConfig(Section):
    ignore: int | Colour | None = None
    names: list[str] = []
    objects: bool | None = None
    turns: Annotated[list[Annotated[int, Field(ge=0, le=7)]], Field(min_length=1)] = [0]

    classes: Annotated[list[MaskClass], Field(max_length=MOST_CLASSES)] = []
    form: Literal["values", "colours", "palette"] = "values"
    dtype: DType = "uint8"
    unlabelled: Swatch | None = None
    """What `ignore` stood for in the training masks."""
    snapped: bool = False

    @field_validator("ignore", mode="before")
    @classmethod
    def _as_typed(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        if given.strip().removeprefix("-").isdecimal():
            return int(given)
        try:
            return _colour(f"rgb({given})" if "," in given else given.strip())
        except ValueError as error:
            raise ValueError("must be a whole number, or a colour such as #ff0000") from error

    @property
    def shares(self) -> list[float]:
        total = sum(each.pixels for each in self.classes)
        return [each.pixels / total for each in self.classes]
