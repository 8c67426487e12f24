"""The list of blocks that a config stands for. Networks, export and cost models all follow it."""

from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from segtool.config.sections import ModelConfig

Pooling = Literal["max", "average"]


@dataclass(frozen=True)
class BlockSpec:
    """[unpool,] convolution, [plus skip,] [BatchNorm,] [ReLU,] [pool]."""

    half: Literal["encoder", "decoder"]
    name: str
    level: int
    """How many poolings lie between the picture and this convolution."""
    inputs: int
    outputs: int
    kernel: int
    norm: bool = False
    relu: bool = False
    unpool: Pooling | Literal["bilinear"] | None = None
    """The last kind comes after the convolution."""
    pool: Pooling | None = None
    skip: bool = False
    """A pooling block's input is added to the convolution of the block that undoes the pooling."""
    bias: bool = False
    shortcut: bool = False
    """Beside the unpool, a 1x1 convolution of its input is enlarged and added."""
    ties: bool = True
    """Whether a switch that is used depends on its result."""

    @property
    def area(self) -> float:
        """The convolution's positions, per pixel of the picture."""
        return 0.25 ** (self.level + (self.unpool == "bilinear"))

    @property
    def summary(self) -> str:
        steps = (
            {"max": "U", "average": "up"}.get(self.unpool or ""),
            f"conv{self.kernel}",
            "up" * (self.unpool == "bilinear"),
            "shortcut" * self.shortcut,
            "BN" * self.norm,
            "ReLU" * self.relu,
            {"max": "P", "average": "avg", None: ""}[self.pool],
        )
        return "+".join(filter(None, steps))

    @property
    def parameters(self) -> int:
        return self.outputs * (
            self.inputs * (self.kernel**2 + self.shortcut) + 2 * self.norm + self.bias
        )


def plan_blocks(config: "ModelConfig") -> list[BlockSpec]:
    """Raises ValueError where the encoder and decoder do not fit each other."""
    depth = len(config.encoder)
    if len(config.decoder) != depth:
        raise ValueError(f"the encoder has {depth} stages, so the decoder must have {depth} too")
    if not all(config.encoder + config.decoder[:-1]):
        raise ValueError("only the decoder's last stage may be empty")
    blocks: list[BlockSpec] = []
    width, shortcut = config.channels, config.smooth and not config.decoder[-1]
    for level, stage in enumerate(config.encoder):
        for i, outputs in enumerate(stage):
            last = i == len(stage) - 1
            shape = _name(level, i, stage), level, width, outputs, config.kernel
            pool, norm = config.pooling if last else None, config.batch_norm
            norm &= config.first_norm or bool(blocks)
            skip = last and config.skips and not (shortcut and level == 0)
            blocks.append(BlockSpec("encoder", *shape, norm, True, None, pool, skip))
            width = outputs
    pools = [block for block in blocks if block.pool]
    for level, stage in zip(reversed(range(depth)), config.decoder, strict=True):
        for i, outputs in enumerate(stage if level else [*stage, config.output_channels]):
            bypassed, skip = shortcut and level == 0, i == 0 and pools[level].skip
            unpool: Any = "bilinear" if config.smooth and not bypassed else config.pooling
            if i == len(stage):
                shape = "out", level, width, outputs, config.output_kernel
                layers = False, False
            else:
                shape = _name(level, i, stage), level, width, outputs, config.kernel
                layers = config.batch_norm, config.decoder_relu
            blocks.append(
                BlockSpec(
                    "decoder",
                    *shape,
                    *layers,
                    None if i else unpool,
                    None,
                    skip,
                    shortcut=bypassed,
                )
            )
            _check_fit(pools[level], blocks[-1])
            width = outputs
    deepest = max((block.level for block in blocks if block.unpool == "max"), default=-1)
    return [
        replace(
            block,
            bias=config.bias and not block.norm,
            ties=config.rounds > 1 or (block.half == "encoder" and block.level <= deepest),
        )
        for block in blocks
    ]


def _name(level: int, index: int, stage: list[int]) -> str:
    return f"{level + 1}{ascii_lowercase[index] if len(stage) > 1 else ''}"


def _check_fit(down: BlockSpec, up: BlockSpec) -> None:
    if up.unpool == "max" and up.inputs != down.outputs:
        raise ValueError(
            f"encoder stage {down.level + 1} leaves switches for {down.outputs} channels, "
            f"but the decoder brings {up.inputs} to its unpool"
        )
    if up.skip and up.outputs != down.inputs:
        raise ValueError(
            f"the skip at stage {down.level + 1} carries {down.inputs} channels, "
            f"but the decoder's convolution there gives {up.outputs}"
        )
