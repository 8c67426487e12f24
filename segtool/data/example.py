"""A plane that is ready for cropping."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from segtool.images.formats.read import ImageFile
from segtool.images.values.conversion import Conversion


class Example(NamedTuple):
    """Arrays are (height, width, channels), in the files' own units."""

    input: np.ndarray
    target: np.ndarray | None
    """What the network should make of it, if the files say."""
    shown: np.ndarray | None
    """Which of the result's values count. None where all do."""
    conversion: Conversion
    notes: Any = None
    """What the task found out about the whole plane."""
    anchors: np.ndarray | None = None
    """The row, column and label of some labelled pixels. A random crop holds one of them."""

    @property
    def arrays(self) -> tuple[np.ndarray | None, ...]:
        return self.input, self.target, self.shown

    @property
    def size(self) -> tuple[int, int]:
        return self.input.shape[0], self.input.shape[1]

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Example":
        target, shown = (a if a is None else change(a) for a in (self.target, self.shown))
        return self._replace(input=change(self.input), target=target, shown=shown)

    def crop(self, rows: slice, columns: slice) -> "Example":
        part = self.map(lambda array: array[rows, columns])
        if self.anchors is None:
            return part
        moved = self.anchors - np.array([rows.start or 0, columns.start or 0, 0], np.int32)
        down, across = moved.view(np.uint32).T[:2]
        return part._replace(anchors=moved[(down < part.size[0]) & (across < part.size[1])])

    def anchors_of(self, label: int) -> np.ndarray:
        assert self.anchors is not None
        return self.anchors[self.anchors[:, 2] == label]

    def random_crop(self, side: int, rng: np.random.Generator) -> "Example":
        return self.square(self.random_corner(side, rng), side)

    def square(self, corner: tuple[int, int], side: int) -> "Example":
        return self.crop(slice(corner[0], corner[0] + side), slice(corner[1], corner[1] + side))

    def random_corner(self, side: int, rng: np.random.Generator) -> tuple[int, int]:
        top, left = (int(rng.random() * (max(length - side, 0) + 1)) for length in self.size)
        if self.anchors is not None and len(self.anchors):
            anchor = self.anchors[int(rng.random() * len(self.anchors))]
            top, left = (
                max(min(int(at) - int(rng.random() * side), length - side), 0)
                for at, length in zip(anchor, self.size, strict=False)
            )
        return top, left

    def copy(self) -> "Example":
        """One that does not keep the whole of a large picture alive."""
        return self.map(np.array)


def turned(array: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight turns and flips of the first two axes."""
    # Each pixel moves as one item. Through a view, all later work would go three values at a time.
    array = np.ascontiguousarray(array)
    pixels = array.reshape(*array.shape[:2], -1).view(f"V{array[0, 0].nbytes}")
    pixels = pixels.swapaxes(0, 1) if turn & 4 else pixels
    pixels = pixels[:: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1].copy()
    return pixels.view(array.dtype).reshape(*pixels.shape[:2], *array.shape[2:])


Prepare = Callable[[ImageFile, ImageFile | None, int], Example]
"""A task's way from a file, its target and a plane's number to an example."""
