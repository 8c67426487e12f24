"""Packed switches to plain positions and back, in torch. The kernels use the same layout."""

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.ops.geometry import Geometry


def pack_pairs(codes: Tensor) -> Tensor:
    """Four 2-bit codes to a byte along the last dimension, the first in the lowest bits."""
    four = F.pad(codes.to(torch.uint8), (0, -codes.shape[-1] % 4))
    return four[..., 0::4] | four[..., 1::4] << 2 | four[..., 2::4] << 4 | four[..., 3::4] << 6


def unpack_pairs(packed: Tensor, length: int) -> Tensor:
    codes = torch.stack([packed >> shift & 3 for shift in (0, 2, 4, 6)], -1)
    return codes.flatten(-2)[..., :length]


def pack(positions: Tensor, g: Geometry) -> Tensor:
    """`positions` is (N, C, out_height, out_width), each counted in row order inside its window."""
    lines = positions.permute(0, 2, 3, 1) if g.channels_last else positions
    if g.switch_bits == 2:
        return pack_pairs(lines).contiguous()
    codes = lines.to(torch.uint8 if g.switch_bits == 8 else torch.int32).flatten()
    return codes.view(torch.uint8).view(g.packed_shape(*positions.shape[:2]))


def unpack(packed: Tensor, g: Geometry, channels: int) -> Tensor:
    lines = packed
    if g.switch_bits == 2:
        lines = unpack_pairs(packed, channels if g.channels_last else g.out_width)
    elif g.switch_bits == 32:
        lines = packed.view(torch.int32)
    return lines.permute(0, 3, 1, 2) if g.channels_last else lines


def window_corners(g: Geometry, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each window's top row, as a column vector, and its left column."""
    tops = torch.arange(g.out_height, device=device)[:, None] * g.sh - g.ph
    return tops, torch.arange(g.out_width, device=device) * g.sw - g.pw
