"""Where each maximum came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from segtool.ops import packing
from segtool.ops.geometry import Geometry, Pair, is_channels_last, pooling, window


@dataclass(frozen=True, eq=False)
class Switches:
    """The position of each maximum inside its window, with the geometry that unpooling needs."""

    packed: Tensor
    geometry: Geometry
    shape: tuple[int, ...]
    """That of the pooled values."""

    @property
    def nbytes(self) -> int:
        return self.packed.numel()

    @property
    def device(self) -> torch.device:
        return self.packed.device

    @property
    def input_size(self) -> tuple[int, int]:
        return self.geometry.height, self.geometry.width

    def to(self, device: torch.device | str) -> Self:
        return replace(self, packed=self.packed.to(device))

    def positions(self) -> Tensor:
        """Each maximum's place inside its window, counted in row order."""
        return packing.unpack(self.packed, self.geometry, self.shape[-3]).reshape(self.shape)

    @classmethod
    def from_positions(cls, positions: Tensor, geometry: Geometry) -> Self:
        batch = positions if positions.dim() == 4 else positions.unsqueeze(0)
        return cls(packing.pack(batch, geometry), geometry, tuple(positions.shape))

    def to_indices(self) -> Tensor:
        """The int64 indices that `torch.nn.functional.max_pool2d` returns."""
        g, positions = self.geometry, self.positions().long()
        tops, lefts = packing.window_corners(g, self.device)
        return (tops + positions // g.kw) * g.width + lefts + positions % g.kw

    @classmethod
    def from_indices(
        cls,
        indices: Tensor,
        input_size: Sequence[int],
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
    ) -> Self:
        """Pack torch's indices. `input_size` ends in the pooled input's height and width."""
        op = "Switches.from_indices"
        if indices.dtype != torch.int64 or indices.dim() not in (3, 4):
            raise TypeError(
                f"{op}: indices must be int64, (N, C, H, W) or (C, H, W), "
                f"got {indices.dtype} {tuple(indices.shape)}"
            )
        windows = window(op, kernel_size, stride, padding)
        g = pooling(op, input_size, windows, True, is_channels_last(indices))
        if indices.shape[-2:] != (g.out_height, g.out_width):
            g = pooling(op, input_size, windows, False, g.channels_last)
        if indices.shape[-2:] != (g.out_height, g.out_width):
            raise ValueError(
                f"{op}: pooling {(g.height, g.width)} gives {(g.out_height, g.out_width)}, "
                f"but the indices are {tuple(indices.shape[-2:])}"
            )
        tops, lefts = packing.window_corners(g, indices.device)
        ky, kx = indices // g.width - tops, indices % g.width - lefts
        inside = (ky >= 0) & (ky < g.kh) & (kx >= 0) & (kx < g.kw)
        if not (inside & (indices >= 0) & (indices < g.height * g.width)).all():
            raise ValueError(
                f"{op}: each index must lie inside its own window of an input of "
                f"{(g.height, g.width)}; was the pooled input another size?"
            )
        return cls.from_positions(ky * g.kw + kx, g)

    def fitted(self, op: str, values: Tensor, channels_last: int) -> Self:
        """These switches in the given layout, once they are known to belong with `values`."""
        if tuple(values.shape) != self.shape:
            raise ValueError(
                f"{op}: values must have the switches' shape {self.shape}, "
                f"got {tuple(values.shape)}"
            )
        if values.device != self.device:
            raise ValueError(
                f"{op}: values must be on the switches' device {self.device}, got {values.device}"
            )
        return self.in_layout(channels_last)

    def in_layout(self, channels_last: int) -> Self:
        if self.geometry.channels_last == channels_last:
            return self
        return self.from_positions(self.positions(), Geometry(channels_last, *self.geometry[1:]))
