"""An image file of any format, as series of planes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from segtool.devices import CPU, require_memory
from segtool.errors import SegtoolError, first_line
from segtool.images.description import stripped
from segtool.images.formats import fits, png
from segtool.images.formats.photo import PhotoReader
from segtool.images.formats.tiff_read import TiffReader
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.images.values.grain import Grain, measure_grain
from segtool.images.values.levels import Levels, Range, enclosing, measure, overall, typical

Result = TypeVar("Result")

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PLANES_MEASURED = 9


class Reader(Protocol):
    series: list[Series]

    def described(self) -> list[Series]: ...

    def read(self, series: int, plane: int) -> Picture: ...

    def entries(self, series: int, plane: int) -> np.ndarray | None: ...


class ImageFile:
    """Opening it reads the header. Planes are numbered through all of its series."""

    def __init__(self, path: Path, reader: Reader | None = None, planes: int = 1) -> None:
        """`planes` is how many it should have, which settles what a TIFF leaves open."""
        self.path = path
        with self._named():
            self._reader = reader or _open(path, planes)
        self.series = self._reader.series
        self.conversion: str | None = getattr(self._reader, "conversion", None)
        """What it holds, if that may be more than the 8-bit RGB that it is read as."""
        self._starts = np.cumsum([0, *(series.planes for series in self.series)])
        self._surveys: dict[tuple[object, str, int], Any] = {}
        self._last: tuple[int, Picture] | None = None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def described(self, strip: bool = False) -> list[Series]:
        """With the metadata that `series` leaves out, as it is slow to parse; or with none."""
        with self._named():
            return [*map(stripped, self.series)] if strip else self._reader.described()

    def series_of(self, plane: int) -> Series:
        return self.series[self._locate(plane)[0]]

    def read(self, plane: int = 0) -> Picture:
        last, self._last = self._last, None
        if last and last[0] == plane:
            return last[1]
        with self._named():
            require_memory(CPU, 2 * self.series_of(plane).plane_bytes, "one plane")
            return self._reader.read(*self._locate(plane))

    def entries(self, plane: int) -> np.ndarray | None:
        """(height, width): each pixel's place in the palette, if `read` gave its colours."""
        with self._named():
            return self._reader.entries(*self._locate(plane))

    def levels(self, series: Series) -> list[Levels | None]:
        """Of each channel, over all the planes that are like those of `series`, so that the frames
        of a stack are treated alike. Bytes are not measured: they always run from 0 to 255."""
        if series.dtype == "uint8":
            return [None] * series.channels
        return [typical(channel) for channel in zip(*self.plane_levels(series), strict=True)]

    def plane_levels(self, series: Series) -> list[list[Levels | None]]:
        """Of some planes from the first to the last, and of none if they are bytes."""
        return [] if series.dtype == "uint8" else self.surveyed(series, _each_measured)

    def range(self, series: Series) -> Range:
        """The file's own, whatever the model: the one for scoring and showing it."""
        return enclosing(overall(self.levels(series)), series.dtype)

    def grain(self, series: Series) -> list[Grain]:
        """Of each channel, over the planes that are like those of `series`."""
        return self.surveyed(series, measure_grain)

    def surveyed(self, series: Series, survey: Callable[[Iterator[Picture]], Result]) -> Result:
        """Of some planes like those of `series`. It is worked out only once."""
        if (key := (survey, series.dtype, series.channels)) not in self._surveys:
            self._surveys[key] = survey(self._sample(key[1:]))
        found: Result = self._surveys[key]
        return found

    def holds_few_counts(self, series: Series) -> bool:
        """Colour bytes are pictures to view. In other bytes, every channel must be dim."""
        if series.dtype == "uint8":
            return not series.colour and all(g.is_few_counts("uint8") for g in self.grain(series))
        return any(grain.is_few_counts(series.dtype) for grain in self.grain(series))

    def _sample(self, kind: tuple[str, int]) -> Iterator[Picture]:
        """Some planes of that type and number of channels, from the first to the last."""
        alike = [(s.dtype, s.channels) == kind for s in self.series]
        planes = np.flatnonzero(np.repeat(alike, np.diff(self._starts)))
        places = np.linspace(0, len(planes) - 1, _PLANES_MEASURED).round().astype(int)
        for plane in np.unique(planes[places]).tolist():
            picture = self.read(plane)
            if len(self) == 1:  # The caller is about to read it.
                self._last = plane, picture
            yield picture

    def _locate(self, plane: int) -> tuple[int, int]:
        series = int(np.searchsorted(self._starts, plane, "right")) - 1
        return series, plane - int(self._starts[series])

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except UnidentifiedImageError as error:
            raise SegtoolError(
                f"{self.path}: not an image in a format that segtool reads"
            ) from error
        except (SegtoolError, PermissionError, MemoryError, Image.DecompressionBombError) as error:
            raise SegtoolError(f"{self.path}: {first_line(error)}") from error
        except Exception as error:  # Decoders meet damaged data with every kind of exception.
            raise SegtoolError(f"{self.path}: damaged image ({first_line(error)})") from error


def require_aligned(file: ImageFile, target: ImageFile) -> None:
    """A pair must match plane by plane."""

    def outline(image: ImageFile) -> str:
        sizes = dict.fromkeys(f"{s.width}x{s.height}" for s in image.series)
        return f"{len(image)} planes of " * (len(image) > 1) + " and ".join(sizes)

    ours, theirs = ([s.size for s in f.series for _ in range(s.planes)] for f in (file, target))
    if ours != theirs:
        hint = ". A mask for plane 3 alone is called NAME.plane3.png" * (theirs == ours[:1])
        raise SegtoolError(
            f"{file.path} is {outline(file)}, but its target {target.path} is {outline(target)}"
            + hint
        )


def _each_measured(pictures: Iterator[Picture]) -> list[list[Levels | None]]:
    return [*map(measure, pictures)]


def _open(path: Path, planes: int) -> Reader:
    if not path.is_file():
        raise SegtoolError("no such file")
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(_TIFF_SIGNATURES):
        return TiffReader(path, planes)
    if start == fits.SIGNATURE:
        return fits.FitsReader(path)
    return png.PngReader(path) if start == png.SIGNATURE else PhotoReader(path)
