"""Pictures on the device that trains, for it to cut its own crops from.

They lie end to end, a row for each pixel. A crop of any picture, flipped or turned in any way, is
then the sum of an offset for each of its rows and one for each of its columns. The host works out
those few numbers, and the device gathers the pixels.

A GPU holds whole pictures. As floats they would fill a laptop's memory, so a CPU reads only the
parts that each step's crops are cut from.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.devices import memory_of
from segtool.images.values.tensors import sent

SMALLEST_SIDE = 3
_OUTSIDE, _MEMORY_SHARE = -(1 << 40), 1 / 8

Area = tuple[slice, slice]
Layers = dict[str, np.ndarray]
Read = Callable[[Any, int, Area], Layers]
"""Of a picture, a numbered pass and an area: its layers, each (H, W, channels). One channel stands
for all, and a missing layer is all ones."""


class Layer(NamedTuple):
    channels: int
    padding: float = 0
    """What lies beyond an edge."""
    dtype: torch.dtype = torch.float32


def holds_pictures(device: torch.device) -> bool:
    return device.type != "cpu"


def room_for(layers: dict[str, Layer], device: torch.device) -> int:
    """The pixels that a buffer may hold."""
    each = sum(layer.channels * layer.dtype.itemsize for layer in layers.values())
    return int(_MEMORY_SHARE * memory_of(device)) // each


class CropBuffer:
    def __init__(
        self,
        layers: dict[str, Layer],
        read: Read,
        pixels: int,
        device: torch.device,
        holds: bool = False,
    ) -> None:
        """With room for that many `pixels`: of whole pictures if it `holds` any, or of a step."""
        self._read, self._end, self.holds = read, 1 + pixels, holds
        self._layers = {}
        for name, (channels, padding, dtype) in layers.items():
            self._layers[name] = torch.empty(self._end, channels, dtype=dtype, device=device)
            self._layers[name][0] = padding
        # NumPy copies a small crop in a fifth of the time.
        self._arrays = {} if holds else {name: t.numpy() for name, t in self._layers.items()}
        self._places: dict[Any, tuple[int, int, int]] = {}  # Each one's start, height and width.
        self._first = self._next = 1
        self.pictures: list[Any] = []
        """Those that it holds and may drop, oldest first."""
        self.unused: set[str] = set()
        """The layers that are all ones in the crops that were last placed."""

    def add(self, picture: Any, passes: int = 1, key: Any = None) -> None:
        """Drops the oldest pictures to make room. It goes by `key`, if there is one."""
        (height, width), key = picture.size, key or picture
        start = self._free(passes * height * width)
        for number in range(passes):
            found = self._read(picture, number, np.s_[:, :])
            for name, layer in self._layers.items():
                plane = layer[start : self._next].view(passes, height, width, -1)[number]
                plane[...] = sent(found[name], layer.device) if name in found else 1
        self._places[key] = start, height, width
        self.pictures.append(key)

    def keep(self) -> None:
        """Those so far are never dropped, and leave `pictures`."""
        self._first, self.pictures = self._next, []

    def drop(self, count: int) -> None:
        for picture in self.pictures[:count]:
            del self._places[picture]
        del self.pictures[:count]
        self._next = self._next if self.pictures else self._first

    def lines(
        self, pictures: Sequence[Any], passes: np.ndarray, places: np.ndarray, turns: np.ndarray
    ) -> np.ndarray:
        """Offsets for `gather`, of the (crops, 2, n) rows and columns of those pictures. A negative
        place lies outside. Where a turn swaps the axes, so does this."""
        outside = places < 0
        if self.holds:
            starts, heights, widths = np.array([self._places[each] for each in pictures]).T
            starts, corners = starts + passes * heights * widths, np.zeros((1, 2), np.int64)
        else:
            corners, ends = np.where(outside, -_OUTSIDE, places).min(2), places.max(2) + 1
            self.unused = set() if outside.any() else set(self._layers)
            starts, widths = self._stage(pictures, np.column_stack([passes, corners, ends]))
        offsets = places - corners[..., None]
        offsets[:, 0] = starts[:, None] + offsets[:, 0] * widths[:, None]
        return swapped(np.where(outside, _OUTSIDE, offsets), turns)

    def gather(self, rows: Tensor, columns: Tensor, *names: str) -> list[Tensor]:
        """Those layers, as channels_last (crops, channels, rows, columns)."""
        at = (rows[:, :, None] + columns[:, None]).clamp_(min=0)
        found = (self._layers[name].index_select(0, at.flatten()) for name in names)
        return [layer.view(*at.shape, -1).permute(0, 3, 1, 2) for layer in found]

    def _stage(self, pictures: Sequence[Any], areas: np.ndarray) -> np.ndarray:
        """Reads an area of each picture. Gives where each starts, and its width."""
        start, found = 1, []
        for picture, (number, top, left, bottom, right) in zip(
            pictures, areas.tolist(), strict=True
        ):
            layers = self._read(picture, number, (slice(top, bottom), slice(left, right)))
            height, width = bottom - top, right - left
            for name, array in self._arrays.items():
                area = array[start : start + height * width].reshape(height, width, -1)
                area[...] = layers.get(name, 1)
            self.unused -= layers.keys()
            found.append((start, width))
            start += height * width
        return np.array(found).T

    def _free(self, pixels: int) -> int:
        """Where that many may go. Work that is queued on the device still comes first."""
        wraps = self._next + pixels > self._end
        start = self._first if wraps else self._next
        while self.pictures:
            oldest = self._places[self.pictures[0]][0]
            if not (start <= oldest < start + pixels or (wraps and oldest >= self._next)):
                break
            del self._places[self.pictures.pop(0)]
        self._next = start + pixels
        return start


def trimmed(lines: np.ndarray, largest: Sequence[int]) -> dict[str, np.ndarray]:
    """The rows and the columns, less those that no crop could fill."""
    height, width = (max(length, SMALLEST_SIDE) for length in largest)
    return {"rows": lines[:, 0, :height], "columns": lines[:, 1, :width]}


def swapped(pairs: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """(crops, 2, n), with the two axes changed over where a turn does that."""
    return np.where(np.reshape(turns, (-1, 1, 1)) & 4, pairs[:, ::-1], pairs)


def turned_steps(lengths: np.ndarray, count: int, turns: np.ndarray) -> np.ndarray:
    """(crops, 2, count): along each axis of a crop of those (crops, 2) `lengths`, the place that
    its turn puts first, second and so on. Beyond its length, the place is negative.

    A turn is the sum of 1 for upside down, 2 for mirrored and 4 for transposed."""
    flips = swapped(turns[:, None, None] & np.array([[1], [2]]), turns)
    steps, lengths = np.arange(count), lengths[..., None]
    return np.where(steps < lengths, np.where(flips, lengths - 1 - steps, steps), -1)
