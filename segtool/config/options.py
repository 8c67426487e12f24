"""How the user asks for a model to be trained."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from segtool.config.section import Colour, Section, as_colour

Bits = Annotated[int, Field(ge=8, le=16)]
Sigma = Annotated[float, Field(gt=0, le=255)]


class TrainOptions(Section):
    task: str = "reconstruct"
    crop: Annotated[int, Field(ge=4, le=4096)] = 48
    batch: Annotated[int, Field(ge=1, le=4096)] = 8
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.003
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.0
    synthetic: Annotated[float, Field(ge=0, le=1)] = 0.0
    from_scratch: bool = False
    """Even where the task has a built-in model to start from."""


class DataOptions(Section):
    """They describe one set of files, so fine-tuning does not inherit them."""

    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    input_bits: Bits | None = None
    target_bits: Bits | None = None


class NoiseOptions(Section):
    kind: Literal["gaussian", "poisson", "varied"] = "gaussian"
    sigma: Annotated[list[Sigma], Field(min_length=1, max_length=2)] = [25.0]
    photons: Annotated[float, Field(ge=1, le=1e6)] = 30.0

    @field_validator("sigma", mode="before")
    @classmethod
    def _one_level(cls, sigma: object) -> object:
        return sigma if isinstance(sigma, list) else [sigma]


class MaskOptions(Section):
    ignore: int | Colour | None = None
    names: list[str] = []
    objects: bool | None = None
    channel: Annotated[int, Field(ge=1)] | Annotated[str, Field(min_length=1)] | None = None
    """The one to segment, by its number from 1 or its name. Or "all"."""

    @field_validator("channel", mode="before")
    @classmethod
    def _number_or_name(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        if given.strip() == "0":
            raise ValueError("channels are numbered from 1")
        return int(given) if given.strip().isdecimal() else given.strip()

    @field_validator("ignore", mode="before")
    @classmethod
    def _as_typed(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        if given.strip().removeprefix("-").isdecimal():
            return int(given)
        try:
            return as_colour(f"rgb({given})" if "," in given else given.strip())
        except ValueError as error:
            raise ValueError("must be a whole number, or a colour such as #ff0000") from error
