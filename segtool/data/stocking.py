"""Keeping a crop buffer stocked from the training pictures."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from segtool.data.batches import SMALLEST_SIDE
from segtool.data.cache import Cache
from segtool.data.crop_buffer import CropBuffer, Piece
from segtool.data.example import Example
from segtool.devices import memory_of

_MEMORY_SHARE = 1 / 8
_MOST_PIXELS, _FIRST_PIXELS, _MOST_PIECES = 1 << 26, 1 << 24, 4096  # Of a buffer that is refilled.
_PIECE_SIDE = 384
_USES = 8  # Of a pixel that is sent, so that one thread keeps up with the card.
PADDING = {"input": 0.5, "target": 0.5}


def room_for(like: Piece, device: torch.device) -> int:
    """The pixels that a buffer may hold."""
    return int(_MEMORY_SHARE * memory_of(device)) // like.bytes_per_pixel


def largest_crop(cache: Cache) -> tuple[int, int]:
    """That the pictures can fill. Ask before the first step, when every process has the same ones:
    all must capture graphs of the same sizes."""
    height, width = np.max([example.size for example in cache.examples], 0).tolist()
    return max(height, SMALLEST_SIDE), max(width, SMALLEST_SIDE)


class Stock:
    """All the pictures, where they fit. Otherwise random pieces of them, which keep changing."""

    def __init__(
        self,
        cache: Cache,
        pieces_of: Callable[[Example], list[Piece]],
        span: int,
        rng: np.random.Generator,
        device: torch.device,
        fixed: Sequence[Piece] = (),
    ) -> None:
        """`span` is the side of the largest area that a crop is made from."""
        self._cache, self._pieces_of, self._credit = cache, pieces_of, 0.0
        self._side = max(_PIECE_SIDE, 2 * span)
        like = pieces_of(cache.examples[0].random_crop(1, rng))[0]
        needed = sum(e.size[0] * e.size[1] * len(e.conversion.passes) for e in cache.examples)
        self.refills = cache.streaming or needed > room_for(like, device)
        if self.refills:
            needed = max(min(room_for(like, device), _MOST_PIXELS), 2 * self._side**2)
        most = _MOST_PIECES if self.refills else math.inf
        self.buffer = CropBuffer(like, needed, PADDING, device, fixed, most)
        if self.refills:
            self._send(min(needed, _FIRST_PIXELS), rng)
            return
        for example in cache.examples:
            for piece in pieces_of(example):
                self.buffer.add(piece)

    def renew(self, step: int, pixels: int, rng: np.random.Generator) -> None:
        """Call before each step, with the pixels that it trains on."""
        if self.refills:
            self._cache.advance_rarely(step)
            self._send(pixels / _USES, rng)

    def _send(self, pixels: float, rng: np.random.Generator) -> None:
        self._credit += pixels
        examples = self._cache.examples
        while self._credit > 0:
            example = examples[rng.integers(len(examples))].random_crop(self._side, rng)
            for piece in self._pieces_of(example):
                self.buffer.add(piece)
                self._credit -= max(piece.pixels, self._side**2 / 16)  # Each has a fixed cost too.
