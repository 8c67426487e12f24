"""The tables of a config."""

from typing import Annotated, Literal

from pydantic import Field, ValidationError, field_validator

from segtool.config.architecture import Architecture
from segtool.config.masks import MasksConfig
from segtool.config.section import Section
from segtool.config.value_ranges import InputRanges, OutputRanges
from segtool.errors import SegtoolError

Bits = Annotated[int, Field(ge=8, le=16)]
Sigma = Annotated[float, Field(gt=0, le=255)]


class TrainConfig(Section):
    task: str = "reconstruct"
    crop: Annotated[int, Field(ge=4, le=4096)] = 48
    batch: Annotated[int, Field(ge=1, le=4096)] = 8
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.003
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.0
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    synthetic: Annotated[float, Field(ge=0, le=1)] = 0.0
    input_bits: Bits | None = None
    target_bits: Bits | None = None


class MeasuredNoise(Section):
    """In a typical training picture."""

    sigma: float
    correlation: float
    growth: float
    independent: float
    """The share of pictures whose noise is."""
    additive: bool


class NoiseConfig(Section):
    kind: Literal["gaussian", "poisson"] = "gaussian"
    sigma: Annotated[list[Sigma], Field(min_length=1, max_length=2)] = [25.0]
    photons: Annotated[float, Field(ge=1, le=1e6)] = 30.0
    measured: MeasuredNoise | None = None

    @field_validator("sigma", mode="before")
    @classmethod
    def _one_level(cls, sigma: object) -> object:
        return sigma if isinstance(sigma, list) else [sigma]


class Config(Section):
    model: Architecture = Architecture()
    train: TrainConfig = TrainConfig()
    noise: NoiseConfig = NoiseConfig()
    masks: MasksConfig = MasksConfig()
    input: InputRanges = InputRanges()
    output: OutputRanges = OutputRanges()

    def changed(self, section: str, **values: object) -> "Config":
        """It still tells the keys that were given from those that took their default."""
        data = self.model_dump(exclude_unset=True)
        try:
            return Config.model_validate(data | {section: data.get(section, {}) | values})
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SegtoolError(f"the config does not suit these files: {reason}") from error

    def gives(self, section: str, key: str) -> bool:
        return key in getattr(self, section).model_fields_set
