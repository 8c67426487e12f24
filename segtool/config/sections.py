"""The tables of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from segtool.config.blocks import BlockSpec, plan_blocks
from segtool.config.section import Section
from segtool.config.signals import InputSignal, OutputSignal

MOST_PARAMETERS, MOST_CHANNELS = 250_000_000, 64

Stage = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(max_length=16)]
Stages = Annotated[list[Stage], Field(min_length=1, max_length=8)]
Channels = Annotated[int, Field(ge=1, le=MOST_CHANNELS)]
KernelSize = Annotated[int, Field(ge=1, le=15)]
Bits = Annotated[int, Field(ge=8, le=16)]
Sigma = Annotated[float, Field(gt=0, le=255)]


class ModelConfig(Section):
    channels: Channels = 3
    outputs: Channels | None = None
    encoder: Stages = [[64], [64], [128]]
    decoder: Stages = [[64], [64], []]
    kernel: KernelSize = 3
    output_kernel: KernelSize = 3
    pooling: Literal["max", "average"] = "max"
    batch_norm: bool = False
    decoder_relu: bool = True
    skips: bool = False
    clamp_input: bool = False

    @field_validator("kernel", "output_kernel")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("must be odd")
        return size

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if self.parameters > MOST_PARAMETERS:
            raise ValueError(f"{self.parameters:,} parameters; the limit is {MOST_PARAMETERS:,}")
        return self

    @property
    def output_channels(self) -> int:
        return self.outputs or self.channels

    @property
    def blocks(self) -> list[BlockSpec]:
        return plan_blocks(self)

    @property
    def parameters(self) -> int:
        return sum(block.parameters for block in self.blocks)

    @property
    def grid(self) -> int:
        """The side of the patch of pixels behind one latent position."""
        return 1 << len(self.encoder)

    @property
    def reach(self) -> int:
        """How far beyond a whole number of grid cells the pixels that shape them can lie."""
        reach = 0
        for block in reversed(self.blocks):
            reach = (2 * reach if block.pool else reach) + block.kernel // 2
            reach = (reach + 1) // 2 if block.unpool else reach
        return reach

    @property
    def multiplies_per_pixel(self) -> float:
        """What stock layers would do."""
        return sum(b.inputs * b.outputs * b.kernel**2 / 4**b.level for b in self.blocks)

    def memory(self, batch: int, height: int, width: int, training: bool) -> int:
        """A rough peak in bytes: enough to size tiles, and to refuse what cannot fit."""
        sizes = [
            4 * batch * (b.inputs + b.outputs) * -(-height >> b.level) * -(-width >> b.level)
            for b in self.blocks
        ]
        return sum(sizes) + 20 * self.parameters if training else max(sizes) + 8 * self.parameters

    @property
    def latent_per_pixel(self) -> float:
        return self.encoder[-1][-1] / self.grid**2

    @property
    def switch_bits_per_pixel(self) -> float:
        return sum(2 * b.outputs / 4 ** (b.level + 1) for b in self.blocks if b.pool == "max")


class TrainConfig(Section):
    task: str = "reconstruct"
    crop: Annotated[int, Field(ge=4, le=4096)] = 48
    batch: Annotated[int, Field(ge=1, le=4096)] = 8
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.003
    validation: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    neighbours: Literal["all", "random"] = "all"
    consistency: Annotated[float, Field(ge=0, le=100)] = 1.0
    input_bits: Bits | None = None
    target_bits: Bits | None = None


class NoiseConfig(Section):
    kind: Literal["gaussian", "poisson"] = "gaussian"
    sigma: Annotated[list[Sigma], Field(min_length=1, max_length=2)] = [25.0]
    photons: Annotated[float, Field(ge=1, le=1e6)] = 30.0
    clipped: (
        Annotated[list[Annotated[float, Field(ge=0, le=255)]], Field(min_length=2, max_length=2)]
        | None
    ) = None

    @field_validator("sigma", mode="before")
    @classmethod
    def _one_level(cls, sigma: object) -> object:
        return sigma if isinstance(sigma, list) else [sigma]


class Config(Section):
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    noise: NoiseConfig = NoiseConfig()
    input: InputSignal = InputSignal()
    output: OutputSignal = OutputSignal()

    def changed(self, section: str, **values: object) -> "Config":
        """It still tells the keys that were given from those that took their default."""
        data = self.model_dump(exclude_unset=True)
        return Config.model_validate(data | {section: data.get(section, {}) | values})

    def gives(self, section: str, key: str) -> bool:
        return key in getattr(self, section).model_fields_set
