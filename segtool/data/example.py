"""A plane that is ready for cropping."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from segtool.images.formats.read import ImageFile
from segtool.images.picture import JPEG_BLOCK
from segtool.images.values.conversion import Conversion


@dataclass(eq=False)
class Example:
    """Arrays are (height, width, channels), in the files' own units. A task may add fields."""

    input: np.ndarray
    target: np.ndarray | None
    """What the network should make of it, if the files say."""
    shown: np.ndarray | None
    """Which of the result's values count. None where all do."""
    conversion: Conversion

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (self.input, self.target, self.shown) if a is not None)

    @property
    def size(self) -> tuple[int, int]:
        return self.input.shape[0], self.input.shape[1]

    @property
    def centre(self) -> tuple[int, int]:
        """Of what counts."""
        if self.shown is None or not len(rows := np.flatnonzero(self.shown.any((1, 2)))):
            return self.size[0] // 2, self.size[1] // 2
        columns = np.flatnonzero(self.shown[row := int(rows[len(rows) // 2])].any(1))
        return row, int(columns[len(columns) // 2])

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        target, shown = (a if a is None else change(a) for a in (self.target, self.shown))
        return replace(self, input=change(self.input), target=target, shown=shown)

    def crop(self, rows: slice, columns: slice) -> Self:
        return self.map(lambda array: array[rows, columns])

    def square(self, corner: tuple[int, int], side: int) -> Self:
        return self.crop(slice(corner[0], corner[0] + side), slice(corner[1], corner[1] + side))

    def random_corner(self, side: int, rng: np.random.Generator) -> tuple[int, int]:
        top, left = (int(rng.random() * (max(length - side, 0) + 1)) for length in self.size)
        return top, left

    def random_crop(self, side: int, rng: np.random.Generator) -> Self:
        top, left = (start - start % JPEG_BLOCK for start in self.random_corner(side, rng))
        return self.square((top, left), side)

    def copy(self) -> Self:
        """One that does not keep the whole of a large picture alive."""
        return self.map(np.array)


Prepare = Callable[[ImageFile, ImageFile | None, int], Example]
"""A task's way from a file, its target and a plane's number to an example."""
