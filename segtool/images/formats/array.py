"""An array in memory, read as if it were an image file."""

import math
from collections.abc import Iterable

import numpy as np

from segtool.config.architecture import MOST_CHANNELS
from segtool.errors import SegtoolError
from segtool.images.picture import Picture
from segtool.images.series import Series, TiffLayout


class ArrayReader:
    """`axes` has a letter for each: Y and X, C for channels, and any other for planes."""

    def __init__(self, array: np.ndarray, axes: str | None, usual_channels: int = 3) -> None:
        array = array.view(np.uint8) if array.dtype == bool else array
        if array.dtype.kind not in "uif" or array.ndim < 2 or not array.size:
            raise SegtoolError(f"expected a picture of numbers, not {array.dtype} {array.shape}")
        self.axes = axes = (axes or _guess_axes(array.shape, usual_channels)).upper()
        if (
            len(axes) != array.ndim
            or axes.count("C") > 1
            or not axes.count("Y") == axes.count("X") == 1
        ):
            raise SegtoolError(
                f"axes {axes!r} do not fit {array.shape}: give a letter for each, with one Y, "
                "one X and at most one C"
            )
        self._places = [(axes + "C").index(axis) for axis in "YXC"]
        array = array.astype(array.dtype.name, copy=False)
        self._planes = np.moveaxis(
            array if "C" in axes else array[..., None], self._places, [-3, -2, -1]
        )
        *stack, height, width, channels = self._planes.shape
        self.series = [
            Series(
                height=height,
                width=width,
                channels=channels,
                dtype=array.dtype.name,  # type: ignore[arg-type]
                colour=channels == 3,
                planes=math.prod(stack),
                tiff=TiffLayout(axes="I" * len(stack), shape=tuple(stack)),
            )
        ]

    def described(self) -> list[Series]:
        return self.series

    def read(self, series: int, plane: int) -> Picture:
        return Picture(self._planes[np.unravel_index(plane, self._planes.shape[:-3])])

    def entries(self, series: int, plane: int) -> None:
        return None

    def assemble(self, result: Series, planes: Iterable[Picture]) -> np.ndarray:
        """With the array's own axes. If it had no channels and the result has, they come last."""
        out = np.empty((*self._planes.shape[:-1], result.channels), result.dtype)
        for index, picture in zip(np.ndindex(out.shape[:-3]), planes, strict=True):
            out[index] = picture.pixels
        out = np.moveaxis(out, [-3, -2, -1], self._places)
        return out[..., 0] if "C" not in self.axes and result.channels == 1 else out

    def without_channels(self, result: np.ndarray) -> np.ndarray:
        """Of a result that has one."""
        return result.squeeze(self.axes.index("C")) if "C" in self.axes else result


def _guess_axes(shape: tuple[int, ...], usual_channels: int) -> str:
    if len(shape) == 2:
        return "YX"
    if shape[-1] <= 4 or shape[-1] == usual_channels:
        return "I" * (len(shape) - 3) + "YXC"
    if shape[-1] > MOST_CHANNELS:
        return "I" * (len(shape) - 2) + "YX"
    raise SegtoolError(
        f'the last axis of {shape} could be channels or columns: give axes, such as "YXC" or "ZYX"'
    )
