"""Keeping a crop buffer stocked from the training pictures."""

from collections.abc import Sequence

import numpy as np
import torch

from segtool.data.cache import Cache
from segtool.data.crop_buffer import CropBuffer, Layer, Read, holds_pictures, room_for
from segtool.data.example import Example

_MOST_PIXELS, _FIRST_PIXELS, _MOST_PIECES = 1 << 26, 1 << 24, 4096  # Of a buffer that is refilled.
_PIECE_SIDE = 384
_USES = 8  # Of a pixel that is sent, so that one thread keeps up with the card.


class Stock:
    """A GPU gets all the pictures, if they fit. Otherwise random pieces, which keep changing."""

    def __init__(
        self,
        cache: Cache,
        layers: dict[str, Layer],
        read: Read,
        crops: tuple[int, int],
        device: torch.device,
        fixed: Sequence[Example] = (),
    ) -> None:
        """`crops` are how many a step has, and the side of the largest area that one is made from.
        The `fixed` examples can always be cut from, and are not among `examples`."""
        (count, span), holds = crops, holds_pictures(device)
        self._cache, self._side, self._credit = cache, max(_PIECE_SIDE, 2 * span), 0.0
        pixels, room = sum(map(_pixels, cache.examples)), room_for(layers, device)
        self._refills = holds and (cache.streaming or pixels > room)
        if self._refills:
            passes = max(len(example.conversion.passes) for example in cache.examples)
            pixels = max(min(room, _MOST_PIXELS), 2 * passes * self._side**2)
        size = pixels + sum(map(_pixels, fixed)) if holds else count * span**2
        self.buffer = CropBuffer(layers, read, size, device, holds)
        self._wanted = min(pixels, _FIRST_PIXELS)
        for example in fixed if holds else ():
            self.buffer.add(example)
        self.buffer.keep()
        for example in cache.examples if holds and not self._refills else ():
            self.buffer.add(example, len(example.conversion.passes))

    @property
    def examples(self) -> list[Example]:
        return self.buffer.pictures if self.buffer.holds else self._cache.examples

    def renew(self, pixels: float, seed: list[int]) -> None:
        """Call before each step, with the pixels that it trains on."""
        if not self._refills:
            return
        self._credit += pixels / _USES if self.buffer.pictures else self._wanted
        examples, rng = self._cache.examples, np.random.default_rng(seed)
        while self._credit > 0:
            piece = examples[rng.integers(len(examples))].random_crop(self._side, rng)
            # Placing a crop needs no pixels, and these may be a view of a whole picture.
            hollow = piece.map(lambda array: np.broadcast_to(False, array.shape))
            self.buffer.add(piece, len(piece.conversion.passes), hollow)
            self.buffer.drop(max(len(self.buffer.pictures) - _MOST_PIECES, 0))
            self._credit -= max(_pixels(piece), self._side**2 / 16)  # Each has a fixed cost too.


def _pixels(example: Example) -> int:
    return example.size[0] * example.size[1] * len(example.conversion.passes)
