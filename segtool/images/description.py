"""Keeping a TIFF's descriptions (ImageJ, OME, tifffile) and tags true of the file being written."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from xml.dom import minidom
from xml.etree import ElementTree

import numpy as np
import tifffile

from segtool.images.series import FitsLayout, Series

NODATA, _BAND_FACTS, _IMAGEJ = 42113, 42112, (50838, 50839)
_GEOREFERENCE = 33550, 33920, 33922, 34264, 34735, 34736, 50844
_POSITION, _IPTC, LUT, _SOFTWARE = (286, 287), 33723, 320, 305
CARRIED_TAGS = frozenset((*_GEOREFERENCE, *_IMAGEJ, *_POSITION, _IPTC))
"""Beside all text. Any other tag may hold an offset into its own file."""

_OME_TYPES = {"float32": "float", "float64": "double"}
IMAGEJ_COUNTS = b"images", b"channels", b"slices", b"frames", b"hyperstack"
_IMAGEJ_LAYOUT = b"ImageJ", b"SCIFIO", b"mode", *IMAGEJ_COUNTS
_IMAGEJ_DISPLAY = (b"channels", b"images", b"mode", b"min", b"max", b"cf", b"c0", b"c1", b"vunit")


def recast(series: Series, channels: int, dtype: Any, colour: bool) -> Series:
    """The same planes with other channels or another type, less what described the old values."""
    old, changes = series.tiff, dict[str, Any]()
    tags = [tag for tag in old.tags if tag[0] not in (_BAND_FACTS, LUT, *_IMAGEJ)]
    holes = series.nodata is not None or np.dtype(series.dtype).kind == "f"
    nodata = series.nodata if dtype == series.dtype and not old.inverted else None
    if holes and nodata is None and np.dtype(dtype).kind == "f":
        nodata = math.nan
    if (channels, colour) != (series.channels, series.colour):
        kept = [pair for pair in zip(old.axes, old.shape, strict=True) if pair[0] != "C"]
        if old.dialect == "imagej" and channels > 1 and not colour:  # It has no other samples.
            kept.append(("C", channels))
        changes = {"axes": "".join(a for a, _ in kept), "shape": tuple(n for _, n in kept)}
    changes |= dict.fromkeys(["inverted", "shown_inverted", "indexed", "premultiplied"], False)
    changes |= {"colormap": None, "tags": tuple(tags)}
    if old.dialect == "plain" and changes.get("shape", old.shape) != old.shape:
        # What its software's name and its pages' texts say of the channels no longer holds.
        changes |= {"page_tags": (), "tags": tuple(t for t in tags if t[0] != _SOFTWARE)}
    maskable = old.dialect in ("plain", "shaped")
    changes |= {"masked": maskable and (old.masked or (holes and nodata is None)), "alpha_at": -1}
    layout = old.model_copy(update=changes)
    if old.dialect == "imagej" and old.description:
        counts = {b"images": math.prod(layout.shape), b"channels": layout.channel_pages}
        text = imagej_text(old.description, lambda key: key not in _IMAGEJ_DISPLAY, counts)
        layout = layout.model_copy(update={"description": text})
    elif old.dialect == "plain":
        layout = layout.model_copy(update={"description": None})
    values = {"channels": channels, "dtype": dtype, "colour": colour}
    if colour != series.colour:
        values |= {"profile": None, "png_colour": {}}
    return with_nodata(series.model_copy(update=values | {"tiff": layout}), nodata)


def retyped(series: Series, dtype: Any) -> Series:
    """The same values in floats, which no TIFF palette can tint."""
    tags = tuple(tag for tag in series.tiff.tags if tag[0] != LUT)
    layout = series.tiff.model_copy(
        update={"colormap": None, "shown_inverted": False, "tags": tags}
    )
    return series.model_copy(update={"dtype": dtype, "tiff": layout})


def stripped(series: Series) -> Series:
    """With only what reading and showing it takes: axes, no-data, palette and colour space."""
    old = series.tiff
    changes: dict[str, Any] = {"page_tags": (), "description": None}
    changes["tags"] = tuple(tag for tag in old.tags if tag[0] in (NODATA, LUT))
    if old.dialect == "imagej" and old.description:
        changes["description"] = imagej_text(old.description, _IMAGEJ_LAYOUT.__contains__, {})
    elif old.dialect == "ome" or len(old.shape) > 1:
        changes["dialect"] = "shaped"
    layout = old.model_copy(update=changes)
    fits = series.fits and FitsLayout(mosaic=series.fits.mosaic)
    return series.model_copy(
        update={"exif": None, "png_text": (), "resolution": None, "tiff": layout, "fits": fits}
    )


def one_plane(series: Series, first: Series) -> Series:
    """One of its planes as a file of its own. `first` is the file's, which describes them all."""
    old = series.tiff
    kept = [pair for pair in zip(old.axes, old.shape, strict=True) if pair[0] == "C"]
    changes: dict[str, Any] = {"axes": "C" * len(kept), "shape": tuple(n for _, n in kept)}
    changes |= {"page_tags": (), "tags": tuple(tag for tag in old.tags if tag[0] not in _IMAGEJ)}
    if old.dialect == "imagej" and old.description:
        counts = dict.fromkeys([b"images", b"channels"], old.channel_pages)
        changes["description"] = imagej_text(
            old.description, lambda key: key not in IMAGEJ_COUNTS, counts
        )
    elif old.dialect != "ome" or series is not first:
        changes |= {"description": None, "dialect": "shaped" if kept else "plain"}
    return series.model_copy(update={"planes": 1, "tiff": old.model_copy(update=changes)})


def imagej_keys(series: Series) -> dict[str, Any]:
    if series.tiff.dialect != "imagej" or not series.tiff.description:
        return {}
    return tifffile.tifffile.imagej_description_metadata(series.tiff.description.decode("latin-1"))


def ome_pixels(series: Series) -> list[ElementTree.Element]:
    """The XML's elements for the images of its size."""
    if series.tiff.dialect != "ome" or not series.tiff.description:
        return []
    every = ElementTree.fromstring(series.tiff.description).findall(".//{*}Pixels")
    return [e for e in every if {int(e.get(f"Size{a}", 0)) for a in "XY"} == set(series.size)]


def imagej_text(text: bytes, keeps: Callable[[bytes], bool], counts: dict[bytes, int]) -> bytes:
    """An ImageJ description with the keys that it `keeps`, and those counts."""
    lines = [line for line in text.splitlines() if keeps(line.partition(b"=")[0])]
    return b"\n".join([*lines, *(b"%s=%d" % pair for pair in counts.items()), b""])


def with_nodata(series: Series, nodata: float | None) -> Series:
    tags = [tag for tag in series.tiff.tags if tag[0] != NODATA]
    if nodata is not None:
        text = f"{nodata:.17g}\0".encode()
        tags.append((NODATA, 2, len(text), text))
    layout = series.tiff.model_copy(update={"tags": tuple(tags)})
    return series.model_copy(update={"nodata": nodata, "tiff": layout})


def page_shape(series: Series) -> tuple[tuple[int, ...], str]:
    """And its axes."""
    layout = series.tiff
    samples = (1 if layout.indexed else series.channels // layout.channel_pages) + series.alpha
    if samples == 1:
        return series.size, "YX"
    return ((samples, *series.size), "SYX") if layout.planar else ((*series.size, samples), "YXS")


def descriptions(every: list[Series]) -> list[bytes | None]:
    """For the first page of each series."""
    if every[0].tiff.dialect == "ome":
        return [_ome(every), *[None] * (len(every) - 1)]
    return [_shaped(s) if s.tiff.dialect == "shaped" else s.tiff.description for s in every]


def _shaped(series: Series) -> bytes:
    layout, (page, axes) = series.tiff, page_shape(series)
    shape, described = [*layout.shape, *page], {}
    with suppress(ValueError):  # An older form is not JSON.
        described = json.loads(layout.description or "{}")
    described.pop("truncated", None)
    if [n for n in described.get("shape", [0]) if n != 1] != [n for n in shape if n != 1]:
        described |= {"shape": shape, "axes": layout.axes + axes}
    return json.dumps(described).encode()


def _ome(every: list[Series]) -> bytes:
    """The old XML names the old file, and its pages."""
    document: Any = minidom.parseString(every[0].tiff.description or b"")
    if document.documentElement.hasAttribute("UUID"):
        document.documentElement.removeAttribute("UUID")
    waiting, first_page = list(every), 0
    for pixels in document.getElementsByTagNameNS("*", "Pixels"):
        size = {int(pixels.getAttribute(name)) for name in ("SizeX", "SizeY")}
        places = pixels.getElementsByTagNameNS("*", "TiffData")
        if not (waiting and places and size == set(waiting[0].size)):
            pixels.parentNode.parentNode.removeChild(pixels.parentNode)
            continue
        series = waiting.pop(0)
        pages = math.prod(series.tiff.shape)
        place = document.createElementNS(places[0].namespaceURI, places[0].tagName)
        _set(place, IFD=first_page, PlaneCount=pages)
        pixels.insertBefore(place, places[0])
        _remove(places)
        _set(pixels, SizeX=series.width, SizeY=series.height)
        _set(pixels, Type=_OME_TYPES.get(series.dtype, series.dtype))
        _fit_planes(pixels, series)
        _fit_channels(pixels, series)
        first_page += pages
    return bytes(document.toxml(encoding="UTF-8"))


def _fit_planes(pixels: Any, series: Series) -> None:
    """A file of a set holds only some of the planes that its XML describes."""
    counts = {f"Size{axis}": int(pixels.getAttribute(f"Size{axis}") or 1) for axis in "ZT"}
    if math.prod(counts.values()) != series.planes:
        along = max(counts, key=counts.__getitem__)
        _set(pixels, **{name: series.planes if name == along else 1 for name in counts})
        _remove(pixels.getElementsByTagNameNS("*", "Plane"))


def _fit_channels(pixels: Any, series: Series) -> None:
    samples = math.prod(page_shape(series)[0]) // math.prod(series.size)
    count, channels = series.tiff.channel_pages, pixels.getElementsByTagNameNS("*", "Channel")
    old_samples = int(channels[0].getAttribute("SamplesPerPixel") or 1) if channels else 1
    if count == 1 and (int(pixels.getAttribute("SizeC")), old_samples) != (samples, samples):
        _remove([*channels[1:], *pixels.getElementsByTagNameNS("*", "Plane")])
        _set(pixels, SizeC=samples, Interleaved=str(not series.tiff.planar).lower())
        for channel in channels[:1]:
            _set(channel, SamplesPerPixel=samples)
            for name in {"Name", "Fluor"}.intersection(channel.attributes.keys()):
                channel.removeAttribute(name)


def _set(element: Any, **values: object) -> None:
    for name, value in values.items():
        element.setAttribute(name, str(value))


def _remove(elements: list[Any]) -> None:
    for element in elements:
        element.parentNode.removeChild(element)
