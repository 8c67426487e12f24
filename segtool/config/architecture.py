"""The network that a config describes: its `[model]` table."""

import math
from string import ascii_lowercase
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from segtool.config.section import Section
from segtool.config.steps import Block

MOST_PARAMETERS, MOST_CHANNELS = 250_000_000, 64

Stage = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(max_length=16)]
Stages = Annotated[list[Stage], Field(min_length=1, max_length=8)]
Channels = Annotated[int, Field(ge=1, le=MOST_CHANNELS)]
KernelSize = Annotated[int, Field(ge=1, le=15)]


class Architecture(Section):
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
    odds: list[Annotated[int, Field(ge=16, le=128, multiple_of=16)]] = []
    """A codec has the widths of the two hidden layers that give each value's odds."""

    @field_validator("kernel", "output_kernel")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("must be odd")
        return size

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        count = self.parameters + self.linear_weights * (not self.linear_learns)
        if count > MOST_PARAMETERS:
            raise ValueError(f"{count:,} parameters; the limit is {MOST_PARAMETERS:,}")
        compares = self.linear or self.rounds > 1 or self.residual
        if compares and self.output_channels != self.channels:
            raise ValueError("linear, rounds and residual need as many outputs as channels")
        if len(self.means) != len(self.spreads) or len(self.means) not in (0, self.channels):
            raise ValueError("means and spreads need a number for each channel")
        if self.means and compares:
            raise ValueError("means and spreads go with none of linear, rounds and residual")
        if self.batch_norm and self.rounds > 1:  # Each round meets smaller values than the last.
            raise ValueError("rounds cannot share batch_norm's statistics: set model.rounds=1")
        if self.linear and self.residual:
            raise ValueError(
                "a residual network has its whole input, and no use for a linear branch"
            )
        if len(self.odds) not in (0, 2):
            raise ValueError("odds needs the widths of two layers")
        if self.linear_overlap > self.grid:
            raise ValueError(f"linear_overlap may be at most the grid, {self.grid}")
        return self

    @property
    def output_channels(self) -> int:
        return self.outputs or self.channels

    @property
    def picture_channels(self) -> int:
        """A codec's `channels` are the bands of a colour picture."""
        return 3 if self.odds else self.channels

    @property
    def blocks(self) -> list[Block]:
        return _plan(self)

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
    def pools(self) -> list[Block]:
        """The blocks that pool, round after round."""
        return [block for block in self.blocks if block.pools] * self.rounds

    @property
    def has_code(self) -> bool:
        """Whether the decoder gets nothing but the latent and the switches."""
        return not (self.skips or self.residual or self.shrink > 1 or self.odds)

    @property
    def latent_per_pixel(self) -> float:
        return self.latent_channels / self.grid**2

    @property
    def switch_bits_per_pixel(self) -> float:
        return sum(2 * b.outputs / 4 ** (b.level + 1) for b in self.pools if "max_pool" in b.steps)


def _plan(a: Architecture) -> list[Block]:
    """Raises ValueError where the encoder and decoder do not fit each other."""
    depth = len(a.encoder)
    if len(a.decoder) != depth:
        raise ValueError(f"the encoder has {depth} stages, so the decoder must have {depth} too")
    if not all(a.encoder + a.decoder[:-1]):
        raise ValueError("only the decoder's last stage may be empty")
    down, up = ("max_pool", "unpool") if a.pooling == "max" else ("avg_pool", "upsample")
    norm, relu = ["norm"] * a.batch_norm, ["relu"] * a.decoder_relu
    width, shortcut = a.channels, a.smooth and not a.decoder[-1]
    blocks: list[Block] = []
    for level, stage in enumerate(a.encoder):
        for i, outputs in enumerate(stage, 1):
            last = i == len(stage)
            steps = "conv", *norm * (a.first_norm or bool(blocks)), "relu", *[down] * last
            skip = last and a.skips and not (shortcut and level == 0)
            name = _name(level, i - 1, stage)
            blocks.append(Block("encoder", name, level, width, outputs, a.kernel, steps, skip))
            width = outputs
    pools = [block for block in blocks if block.pools]
    for level, stage in zip(reversed(range(depth)), a.decoder, strict=True):
        growing = [up, "conv", *["crop"] * (up != "unpool"), "add"]
        if a.smooth:
            bypassed = shortcut and level == 0
            growing = [*growing, "shortcut"] if bypassed else ["conv", "bilinear", "crop", "add"]
        for i, outputs in enumerate(stage if level else [*stage, a.output_channels]):
            out, skip = i == len(stage), i == 0 and pools[level].skip
            name, kernel = ("out", a.output_kernel) if out else (_name(level, i, stage), a.kernel)
            steps = *(["conv"] if i else growing), *([] if out else norm + relu)
            blocks.append(Block("decoder", name, level, width, outputs, kernel, steps, skip))
            _check_fit(pools[level], blocks[-1])
            width = outputs
    deepest = max((block.level for block in blocks if "unpool" in block.steps), default=-1)
    return [
        block._replace(
            bias=a.bias and "norm" not in block.steps,
            ties=a.rounds > 1 or (block.half == "encoder" and block.level <= deepest),
        )
        for block in blocks
    ]


def _name(level: int, index: int, stage: list[int]) -> str:
    return f"{level + 1}{ascii_lowercase[index] if len(stage) > 1 else ''}"


def _check_fit(down: Block, up: Block) -> None:
    if "unpool" in up.steps and up.inputs != down.outputs:
        raise ValueError(
            f"encoder stage {down.level + 1} leaves switches for {down.outputs} channels, "
            f"but the decoder brings {up.inputs} to its unpool"
        )
    if up.skip and up.outputs != down.inputs:
        raise ValueError(
            f"the skip at stage {down.level + 1} carries {down.inputs} channels, "
            f"but the decoder's convolution there gives {up.outputs}"
        )
