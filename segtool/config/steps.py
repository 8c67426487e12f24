"""A network is a list of blocks, and a block is a list of steps around one convolution.

Each target has a table that says what a step is there: `model/fused.py`, `model/stock.py` and
`model/onnx_steps.py`.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Block(NamedTuple):
    half: Literal["encoder", "decoder"]
    name: str
    level: int
    """How many poolings lie between the picture and its larger side."""
    inputs: int
    outputs: int
    kernel: int
    steps: tuple[str, ...]
    skip: bool = False
    """A pooling block's input is added in the block that undoes the pooling."""
    bias: bool = False
    ties: bool = True
    """Whether a switch that is used depends on its result."""

    @property
    def pools(self) -> bool:
        return any(STEPS[step].scale < 1 for step in self.steps)

    @property
    def grows(self) -> bool:
        return any(STEPS[step].scale > 1 for step in self.steps)

    @property
    def summary(self) -> str:
        labels = filter(None, (STEPS[step].label for step in self.steps))
        return "+".join(labels).format(self.kernel)

    @property
    def parameters(self) -> int:
        return sum(STEPS[step].parameters(self) for step in self.steps)


class Step(NamedTuple):
    label: str = ""
    scale: float = 1
    """Its result's side over its input's."""
    reach: Callable[[int, Block], int] = lambda reach, block: reach
    """How far beyond whole cells it reads, to give results that far beyond."""
    parameters: Callable[[Block], int] = lambda block: 0


STEPS = {
    "conv": Step(
        "conv{}",
        reach=lambda reach, b: reach + b.kernel // 2,
        parameters=lambda b: b.outputs * (b.inputs * b.kernel**2 + b.bias),
    ),
    "norm": Step("BN", parameters=lambda b: 2 * b.outputs),
    "relu": Step("ReLU"),
    "max_pool": Step("P", 0.5, lambda reach, _: 2 * reach),
    "avg_pool": Step("avg", 0.5, lambda reach, _: 2 * reach),
    "unpool": Step("U", 2, lambda reach, _: (reach + 1) // 2),
    "upsample": Step("up", 2, lambda reach, _: (reach + 1) // 2),
    "bilinear": Step("up", 2, lambda reach, _: reach // 2 + 1),
    # To the size that a pool rounded up.
    "crop": Step(),
    # What came around the pool, if anything did.
    "add": Step(),
    # A 1x1 convolution of the block's input, enlarged bilinearly and added.
    "shortcut": Step(
        "shortcut", 1, lambda reach, b: reach + (b.kernel == 1), lambda b: b.inputs * b.outputs
    ),
}
