"""The tables of a config."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from segtool.config.blocks import BlockSpec, plan_blocks
from segtool.config.masks import MasksConfig
from segtool.config.section import Section
from segtool.config.value_ranges import InputRanges, OutputRanges
from segtool.errors import SegtoolError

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
    first_norm: bool = True
    smooth: bool = False
    decoder_relu: bool = True
    skips: bool = False
    clamp_input: bool = False
    residual: bool = False
    bias: bool = True
    linear: Annotated[float, Field(ge=0, le=MOST_CHANNELS)] = 0.0
    """The linear branch's share of the latent, in values per pixel."""
    linear_overlap: Annotated[int, Field(ge=0, le=64)] = 0
    linear_learns: bool = False
    rounds: Annotated[int, Field(ge=1, le=8)] = 1
    latent_step: Annotated[float, Field(ge=1e-4, le=1)] | None = None
    shrink: Literal[1, 2, 4, 8, 16] = 1
    """The layers work on a picture this many times smaller. Sizes below are of that picture."""
    means: list[float] = []
    spreads: list[Annotated[float, Field(gt=0)]] = []
    """If given, each input channel is standardised by these."""

    @field_validator("kernel", "output_kernel")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("must be odd")
        return size

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if (
            count := self.parameters + self.linear_weights * (not self.linear_learns)
        ) > MOST_PARAMETERS:
            raise ValueError(f"{count:,} parameters; the limit is {MOST_PARAMETERS:,}")
        if (
            self.linear or self.rounds > 1 or self.residual
        ) and self.output_channels != self.channels:
            raise ValueError("linear, rounds and residual need as many outputs as channels")
        if len(self.means) != len(self.spreads) or len(self.means) not in (0, self.channels):
            raise ValueError("means and spreads need a number for each channel")
        if self.means and (self.linear or self.rounds > 1 or self.residual):
            raise ValueError("means and spreads go with none of linear, rounds and residual")
        if self.batch_norm and self.rounds > 1:  # Each round meets smaller values than the last.
            raise ValueError("rounds cannot share batch_norm's statistics: set model.rounds=1")
        if self.linear and self.residual:
            raise ValueError(
                "a residual network has its whole input, and no use for a linear branch"
            )
        if self.linear_overlap > self.grid:
            raise ValueError(f"linear_overlap may be at most the grid, {self.grid}")
        return self

    @property
    def output_channels(self) -> int:
        return self.outputs or self.channels

    @property
    def blocks(self) -> list[BlockSpec]:
        return plan_blocks(self)

    @property
    def parameters(self) -> int:
        learnt = self.linear_weights * self.linear_learns
        return learnt + sum(block.parameters for block in self.blocks)

    @property
    def linear_channels(self) -> int:
        """A cell cannot have more coefficients than values."""
        return math.ceil(min(self.linear, self.channels) * self.grid**2)

    @property
    def linear_weights(self) -> int:
        return 2 * self.linear_channels * self.channels * (self.grid + 2 * self.linear_overlap) ** 2

    @property
    def latent_channels(self) -> int:
        """The linear branch's, then each round's."""
        return self.linear_channels + self.rounds * self.encoder[-1][-1]

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """Behind a linear branch, an odd side repeats its last pixel. The switches carry the detail
        there, and those of half a window would say less."""
        return (height + height % 2, width + width % 2) if self.linear else (height, width)

    @property
    def grid(self) -> int:
        """The side of the patch of pixels behind one latent position."""
        return 1 << len(self.encoder)

    @property
    def cached_shrink(self) -> int:
        """Of the pictures that training keeps. The last halving is left to each crop's zoom."""
        return max(self.shrink // 2, 1)

    @property
    def reach(self) -> int:
        """How far beyond a whole number of grid cells the pixels that shape them can lie."""
        reach = 0
        for block in reversed(self.blocks):
            if block.unpool == "bilinear":
                reach = reach // 2 + 1 + block.kernel // 2
                continue
            blended = block.shortcut * (reach // 2 + 1)
            reach = (2 * reach if block.pool else reach) + block.kernel // 2
            reach = max((reach + 1) // 2, blended) if block.unpool else reach
        # Each round's output must be right over whole cells, as the next one's reach starts there.
        whole = -(-reach // self.grid) * self.grid
        reach += self.shrink > 1  # Enlarging blends neighbours.
        return (self.rounds - 1) * whole + reach + 2 * self.grid * bool(self.linear_overlap)

    @property
    def multiplies_per_pixel(self) -> float:
        """What stock layers would do."""
        pooled = sum(b.inputs * b.outputs * b.kernel**2 * b.area for b in self.blocks)
        return self.rounds * pooled + self.linear_weights / self.grid**2

    def memory(self, batch: int, height: int, width: int, training: bool) -> int:
        """A rough peak in bytes: enough to size tiles, and to refuse what cannot fit."""
        sizes = [
            4 * batch * (b.inputs + b.outputs) * -(-height >> b.level) * -(-width >> b.level)
            for b in self.blocks
        ]
        if training:
            return self.rounds * sum(sizes) + 20 * self.parameters
        return max(sizes) + 8 * self.parameters

    @property
    def has_code(self) -> bool:
        """Whether the decoder gets nothing but the latent and the switches."""
        return not (self.skips or self.residual or self.shrink > 1)

    @property
    def latent_per_pixel(self) -> float:
        return self.latent_channels / self.grid**2

    @property
    def switch_bits_per_pixel(self) -> float:
        bits = (2 * b.outputs / 4 ** (b.level + 1) for b in self.blocks if b.pool == "max")
        return self.rounds * sum(bits)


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
    model: ModelConfig = ModelConfig()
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
