"""What follows from an architecture's steps: how far it sees, its work and its memory."""

import math

from segtool.config.architecture import Architecture
from segtool.config.steps import STEPS, Block


def reach(architecture: Architecture) -> int:
    """How far beyond a whole number of grid cells the pixels that shape them can lie."""
    pixels, grid = 0, architecture.grid
    for block in reversed(architecture.blocks):
        for step in reversed(block.steps):
            pixels = STEPS[step].reach(pixels, block)
    # Each round's output must be right over whole cells, as the next one's reach starts there.
    earlier = (architecture.rounds - 1) * -(-pixels // grid) * grid
    blended = architecture.shrink > 1  # Enlarging blends neighbours.
    return earlier + pixels + blended + 2 * grid * bool(architecture.linear_overlap)


def multiplies_per_pixel(architecture: Architecture) -> float:
    """What stock layers would do."""
    pooled = sum(b.inputs * b.outputs * b.kernel**2 * _area(b) for b in architecture.blocks)
    return architecture.rounds * pooled + architecture.linear_weights / architecture.grid**2


def memory(architecture: Architecture, batch: int, height: int, width: int, training: bool) -> int:
    """A rough peak in bytes: enough to size tiles, and to refuse what cannot fit."""
    sizes = [
        4 * batch * (b.inputs + b.outputs) * -(-height >> b.level) * -(-width >> b.level)
        for b in architecture.blocks
    ]
    if training:
        return architecture.rounds * sum(sizes) + 20 * architecture.parameters
    return max(sizes) + 8 * architecture.parameters


def _area(block: Block) -> float:
    """Its convolution's positions, per pixel of the picture."""
    after = block.steps[block.steps.index("conv") :]
    return 1 / (2**block.level * math.prod(max(STEPS[step].scale, 1) for step in after)) ** 2
