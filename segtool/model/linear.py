"""The linear branch: each grid cell as a few coefficients, and back. Both backends share it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segtool.config.architecture import Architecture

_COLOUR_COST = 3  # Colour is this much coarser than brightness, in photographs and to the eye.


class _Transform(nn.Module):
    weight: Tensor
    transformed: Callable[..., Tensor]

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.grid, self.overlap = arch.grid, arch.linear_overlap
        basis = F.pad(_cosines(arch.channels, self.grid, arch.linear_channels), [self.overlap] * 4)
        if arch.linear_learns:
            self.weight = nn.Parameter(basis)
        else:
            self.register_buffer("weight", basis)

    def forward(self, x: Tensor, *size: Sequence[int]) -> Tensor:
        """It carries the picture itself, which autocast would cut to 8 or 11 bits."""
        if x.is_meta or not torch.is_autocast_enabled(x.device.type):
            return self.transformed(x, *size)
        with torch.autocast(x.device.type, enabled=False):
            return self.transformed(x.to(self.weight.dtype), *size)

    def matrix(self) -> Tensor:
        """A row for each coefficient, in the order of a channels_last cell."""
        return self.weight.permute(0, 2, 3, 1).flatten(1)


class Analysis(_Transform):
    """A convolution whose stride is the grid. Edge pixels are repeated to fill the last cells."""

    def transformed(self, x: Tensor) -> Tensor:
        grid, overlap = self.grid, self.overlap
        margins = overlap, overlap + -x.shape[3] % grid, overlap, overlap + -x.shape[2] % grid
        x = F.pad(x, margins, "replicate") if any(margins) else x
        if overlap:
            return F.conv2d(x, self.weight, stride=grid)
        # As one product, which is several times faster than the library's strided convolution.
        rows = x.permute(0, 2, 3, 1).unflatten(2, (-1, grid)).unflatten(1, (-1, grid))
        return _product(rows.transpose(2, 3).flatten(3), self.matrix().T).permute(0, 3, 1, 2)


class Synthesis(_Transform):
    """The transposed convolution."""

    def transformed(self, z: Tensor, size: Sequence[int]) -> Tensor:
        grid, overlap = self.grid, self.overlap
        if overlap:
            beyond = F.pad(z, [1] * 4, "replicate")
            out = F.conv_transpose2d(beyond, self.weight, stride=grid, padding=grid + overlap)
        else:
            cells = _product(z.permute(0, 2, 3, 1).contiguous(), self.matrix())
            cells = cells.unflatten(3, (grid, grid, -1))
            out = cells.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        return out[..., : size[0], : size[1]]


def _product(cells: Tensor, matrix: Tensor) -> Tensor:
    """On AMD's processors, oneDNN is twice as fast at it as MKL."""
    if not cells.is_cpu:
        return cells @ matrix
    return F.conv2d(cells.permute(0, 3, 1, 2), matrix.T[..., None, None]).permute(0, 2, 3, 1)


def _cosines(channels: int, side: int, count: int) -> Tensor:
    """The smoothest `count` of the orthonormal cosine basis, which hold a flat colour exactly."""

    def basis(length: int) -> Tensor:
        places = torch.arange(length, dtype=torch.float64)
        return F.normalize(((places + 0.5) * places[:, None] * math.pi / length).cos())

    waves = torch.arange(side).float()
    costs = torch.full((channels, 1, 1), _COLOUR_COST).index_fill(0, torch.tensor(0), 1)
    order = (costs * waves.hypot(waves[:, None])).flatten().argsort(stable=True)[:count]
    colour, down, across = order // side**2, order // side % side, order % side
    parts = basis(channels)[colour], basis(side)[down], basis(side)[across]
    return torch.einsum("nc,ny,nx->ncyx", *parts).float().contiguous()
