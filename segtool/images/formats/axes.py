"""What a file says of its channels and planes: their names, times and depths."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from segtool.errors import ChannelError
from segtool.images.description import imagej_keys, ome_pixels
from segtool.images.formats.pixel_size import unit_name
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series

COLOURS = "red", "green", "blue"
_FILE = re.compile(r"\.[a-z]\w{2,3}\b|^c:\d", re.IGNORECASE)


class Place(NamedTuple):
    """Of a plane, from the first one's. Each is None where the file has no such axis."""

    time: float | None
    time_unit: str | None
    depth: float | None
    depth_unit: str | None


def channel_names(file: ImageFile, series: Series) -> list[str]:
    """Empty for a channel that has none."""
    names: Any = []
    if (pixels := _ome(file, series)) is not None:
        names = [c.get("Name") or c.get("Fluor") or "" for c in pixels.findall("{*}Channel")]
    elif series.tiff.dialect == "imagej":
        with tifffile.TiffFile(file.path) as tiff:
            labels = (tiff.imagej_metadata or {}).get("Labels", [])
        names = [labels] if isinstance(labels, str) else labels[: series.channels]
        # Bio-Formats labels a slice by its place and its file, and Merge Channels by a file.
        names = [re.sub(r"^c:\d+/\d+.*? - ", "", name.partition("\n")[0]) for name in names]
        names = [name * (names.count(name) == 1 and not _FILE.search(name)) for name in names]
    names = [name.strip() for name in names]
    if len(names) == series.channels and any(names):
        return list(names)
    return [*COLOURS * series.colour, *[""] * series.channels][: series.channels]


def channel_in(file: ImageFile, series: Series, wanted: int | str) -> int:
    """Its place from 0, by its number from 1, its name, or a part of one name alone."""
    names = [name.casefold() for name in channel_names(file, series)]
    if isinstance(wanted, int):
        found = [wanted - 1] * (wanted <= len(names))
    else:
        found = [n for n, name in enumerate(names) if name == wanted.casefold()]
        found = found or [n for n, name in enumerate(names) if wanted.casefold() in name]
    if len(found) != 1:
        how_many = "several channels called" if found else "no channel"
        raise ChannelError(
            f"{file.path} has {how_many} {wanted}, which the model is to look at: "
            + choices(file, series)
        )
    return found[0]


def choices(file: ImageFile, series: Series) -> str:
    listed = (
        f"{number} ({name})" if name else str(number)
        for number, name in enumerate(channel_names(file, series), 1)
    )
    return f"choose with --channel among {', '.join(listed)}"


def plane_places(file: ImageFile) -> list[Place]:
    """In the file's own units or, where it has none, in frames and slices."""
    return [place for series in file.series for place in _places(file, series)]


def _places(file: ImageFile, series: Series) -> list[Place]:
    steps: dict[str, tuple[float, str]] = {"T": (1, "frame"), "Z": (1, "slice")}
    stamps: dict[tuple[int, int], tuple[float, str]] = {}
    with suppress(ValueError):  # Nonsense says nothing.
        keys, pixels = imagej_keys(series), _ome(file, series)
        given: dict[str, Any] = {
            "T": (keys.get("finterval"), keys.get("tunit", "s")),
            "Z": (keys.get("spacing"), keys.get("zunit", keys.get("unit", "slice"))),
        }
        if pixels is not None:
            names = ("T", "TimeIncrement", "s"), ("Z", "PhysicalSizeZ", "um")
            given = {a: (pixels.get(key), pixels.get(f"{key}Unit", u)) for a, key, u in names}
            stamps = _time_stamps(pixels)
        steps |= {a: (float(n), unit_name(str(u))) for a, (n, u) in given.items() if float(n or 0)}

    def place(at: dict[str, int]) -> Place:
        time, depth = (
            (at[axis] * size, unit) if axis in at else (None, None)
            for axis, (size, unit) in steps.items()
        )
        return Place(*stamps.get((at.get("T", 0), at.get("Z", 0)), time), *depth)

    return [*map(place, plane_indices(series))]


def plane_indices(series: Series) -> list[dict[str, int]]:
    """Of each plane, along each axis but the channels'."""
    axes = [
        pair for pair in zip(series.tiff.axes, series.tiff.shape, strict=True) if pair[0] != "C"
    ]
    every = np.ndindex(*(length for _, length in axes))
    return [{axis: n for (axis, _), n in zip(axes, index, strict=True)} for index in every]


def _time_stamps(pixels: Element) -> dict[tuple[int, int], tuple[float, str]]:
    """Of each time and depth, from the first channel that has one."""
    return {
        (int(p.get("TheT", 0)), int(p.get("TheZ", 0))): (float(time), p.get("DeltaTUnit", "s"))
        for p in reversed(pixels.findall("{*}Plane"))
        if (time := p.get("DeltaT"))
    }


def _ome(file: ImageFile, series: Series) -> Element | None:
    alike = [each for each in file.series if set(each.size) == set(series.size)]
    number = next((n for n, each in enumerate(alike) if each is series), 0)
    return next(iter(ome_pixels(series)[number:]), None)
