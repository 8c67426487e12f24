"""A picture in memory, and its conversion to and from the network's 0..1."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright, as a viewer shows it."""

    pixels: np.ndarray
    """(height, width, 1 or 3), uint8 or uint16."""
    alpha: np.ndarray | None = None
    """(height, width), of the same type."""
    profile: bytes | None = None
    """ICC."""
    png_colour: dict[str, bytes] = field(default_factory=dict)
    """PNG's other chunks that say what the colours mean."""

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def channels(self) -> int:
        return self.pixels.shape[2]

    @property
    def deep(self) -> bool:
        return self.pixels.dtype == np.uint16

    @cached_property
    def bits(self) -> int:
        """How many the data uses. Cameras often keep 10, 12 or 14 in a 16-bit file."""
        used = int(self.pixels.max()).bit_length() if self.deep else 8
        return max(8, used + used % 2)

    def white(self, bits: int | None = None) -> int:
        """The value that the network sees as 1. `bits` overrides a 16-bit picture's own."""
        return (1 << (bits if bits and self.deep else self.bits)) - 1

    def crop(self, rows: slice, columns: slice) -> Self:
        alpha = None if self.alpha is None else self.alpha[rows, columns]
        return replace(self, pixels=self.pixels[rows, columns], alpha=alpha)

    def with_alpha(self) -> np.ndarray:
        return self.pixels if self.alpha is None else np.dstack([self.pixels, self.alpha])


def to_tensor(pixels: np.ndarray, white: float) -> Tensor:
    """(H, W, C) of any type to a float32 (1, C, H, W), channels_last."""
    scaled = np.divide(pixels, white, dtype=np.float32, order="C")
    return torch.from_numpy(scaled)[None].permute(0, 3, 1, 2)


def to_pixels(x: Tensor, white: int) -> np.ndarray:
    """(1, C, H, W) in 0..1 to (H, W, C) whole numbers, still as floats."""
    return x[0].permute(1, 2, 0).mul(white).clamp_(0, white).round_().cpu().numpy()


def as_model_input(x: Tensor, channels: int) -> Tensor:
    """Grey is repeated for a colour model. Colour goes through a grey model plane by plane."""
    return x.transpose(0, 1) if x.shape[1] > channels else x.expand(-1, channels, -1, -1)


def from_model_output(y: Tensor, channels: int) -> Tensor:
    """Undoes `as_model_input`, for a picture with that many channels."""
    if y.shape[1] < channels:
        return y.transpose(0, 1)
    return y.mean(1, keepdim=True) if y.shape[1] > channels else y
