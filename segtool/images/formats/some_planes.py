"""Masks for single planes of a stack, read as one stack that is transparent elsewhere."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.formats.suffixes import plane_in
from segtool.images.picture import Picture
from segtool.images.series import Series


class SomePlanes:
    """Each plane is a series of its own, as the files may be of different kinds."""

    def __init__(self, stack: ImageFile, paths: Sequence[Path]) -> None:
        self._files: dict[int, ImageFile] = {}
        for path in paths:
            number, file = plane_in(path, stack.path) or 0, ImageFile(path)
            if not 1 <= number <= len(stack):
                raise SegtoolError(f"{path}: the planes of {stack.path} are 1 to {len(stack)}")
            if number - 1 in self._files:
                raise SegtoolError(f"{path} and {self._files[number - 1].path} are of one plane")
            if len(file) > 1 or file.series[0].size != stack.series_of(number - 1).size:
                raise SegtoolError(f"{path} is not one picture of the size of {stack.path}")
            self._files[number - 1] = file
        self.series = [
            Series(height=own.height, width=own.width, channels=1, dtype="uint8")
            for own in stack.series
            for _ in range(own.planes)
        ]
        for number, file in self._files.items():
            self.series[number] = file.series[0]

    def described(self) -> list[Series]:
        return self.series

    def read(self, series: int, plane: int) -> Picture:
        if series in self._files:
            return self._files[series].read()
        nothing = np.zeros(self.series[series].size, np.uint8)
        return Picture(nothing[..., None], nothing)

    def entries(self, series: int, plane: int) -> np.ndarray | None:
        return self._files[series].entries(0) if series in self._files else None
