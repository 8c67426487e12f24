"""What launchers take besides tensors. The CPU kernels read these by name: see kernels.h."""

from typing import NamedTuple

import torch
from torch import Tensor

GATES_PER_WORD = 16


class Conv(NamedTuple):
    """Height and width are the unpooled ones. A `transposed` filter is read as the input gradient
    needs it: flipped, with inputs and outputs swapped."""

    batch: int
    height: int
    width: int
    inputs: int
    outputs: int
    kernel: int
    transposed: bool = False
    dtype: torch.dtype = torch.float32
    """What the operands are rounded to. Sums are float32."""

    def reversed(self) -> "Conv":
        """The convolution that takes this one's output gradient to its input gradient."""
        return Conv(
            *self[:3], self.outputs, self.inputs, self.kernel, not self.transposed, self.dtype
        )

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width


class Finish(NamedTuple):
    """A result becomes (result + skip) * scale + shift. ReLU follows, and then a 2x2 max pool if
    there is room for `switches`. Where `gate` is zero, so is the result. What is pooled takes no
    skip and no gate."""

    out: Tensor
    skip: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None
    relu: bool = False
    switches: Tensor | None = None
    gate: Tensor | None = None


class Moments(NamedTuple):
    """Of one parameter's gradients, in its bases."""

    mean: Tensor
    square: Tensor
    bases: list[Tensor]
    """Orthonormal columns, for a filter's outputs, inputs and taps. None at all is plain Adam."""
    covariances: list[Tensor]


class Rates(NamedTuple):
    step: float | Tensor
    """A tensor on a GPU, so that a graph can be replayed with another."""
    momentum: float
    variance: float
    covariance: float
    """These three are the share of each average that is kept."""
    epsilon: float


class Sites(NamedTuple):
    """A grid of places in a flat int32 sheet, and where the neighbours of each lie."""

    sheet: Tensor
    start: int
    images: int
    rows: int
    columns: int
    image_pitch: int
    row_pitch: int
    offsets: Tensor
    """int32, from a site to each neighbour's value, nearest first."""
    to_misses: int
    """From a value to how far it was from its predicted mean."""
    to_base: int
    """From a site to the brightness that is expected there."""
    tops: Tensor
    """int32: each image's greatest brightness."""
    floor: int
    """The least unit that neighbours are measured in."""
    depth: int


class Layers(NamedTuple):
    """Flat int16 matrices, with a row for each output."""

    first: Tensor
    second: Tensor
    last: Tensor
    width: int
    second_width: int
