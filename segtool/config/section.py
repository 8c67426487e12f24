"""What every table of a config has in common."""

from typing import Annotated

from PIL import ImageColor
from pydantic import AfterValidator, BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def as_colour(text: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(text))


Colour = Annotated[str, AfterValidator(as_colour)]
