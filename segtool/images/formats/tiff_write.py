"""Writing TIFF, a plane at a time, in the layout of the file that the planes came from."""

import math
import struct
import tempfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin

from segtool.images.description import NODATA, descriptions, page_shape
from segtool.images.formats import exif, palette
from segtool.images.formats.tiff_read import inverted, nodata_value
from segtool.images.picture import Picture, alpha_as
from segtool.images.series import Series

_SOFTWARE, _DESCRIPTION, _ASCII, _LONG = 305, 270, 2, 4
_RATIONALS = {5: "u4", 10: "i4"}
_LARGEST_CLASSIC = (1 << 32) - (1 << 27)
_MASK = 4


def write_tiff(file: IO[bytes], every: list[Series], planes: Iterator[Picture]) -> None:
    every = [_without_palette(series) if series.alpha else series for series in every]
    size = sum(
        math.prod(s.tiff.shape) * math.prod(page_shape(s)[0]) * np.dtype(s.dtype).itemsize
        for s in every
    )
    order: Any = ">" if every[0].tiff.big_endian else "<"
    big, folder = size > _LARGEST_CLASSIC, Path(file.name).parent
    directories = {} if big else _exif_directories(every[0])
    with tifffile.TiffWriter(file, bigtiff=big, byteorder=order, ome=False, shaped=False) as tiff:
        for series, description in zip(every, descriptions(every), strict=True):
            options = _options(series, description)
            if series is every[0]:
                # tifffile will not write these pointers, so the code before each holds its place.
                options["extratags"] += [(code - 1, _LONG, 1, 0, True) for code in directories]
            masks: list[bytes | None] = []
            with tempfile.TemporaryFile(dir=folder) as later:
                pages = _pages(series, islice(planes, series.planes), later, masks)
                if series.tiff.page_tags:
                    _write_each(tiff, series, pages, options)
                else:
                    tiff.write((_as_named(page, series.dtype) for page in pages), **options)
            if series.tiff.masked and any(masks):
                _write_masks(tiff, series, masks)
    if directories:
        _append_directories(file, directories, order)


def _as_named(page: np.ndarray, dtype: str) -> np.ndarray:
    """NumPy has two types for int32 on Windows, and for int64 elsewhere. tifffile takes one."""
    return page.astype(dtype, casting="equiv", copy=False).view(dtype)


def _write_each(tiff: Any, series: Series, pages: Iterator[np.ndarray], options: Any) -> None:
    """With its own text. The first page has the tags of the whole file too."""
    shared = [tag for tag in options["extratags"] if tag[0] == NODATA]
    for number, (page, own) in enumerate(zip(pages, series.tiff.page_tags, strict=True)):
        tags = {tag[0]: tag[:4] for tag in (*(shared if number else options["extratags"]), *own)}
        text, software = (tags.pop(code, [b""])[-1] for code in (_DESCRIPTION, _SOFTWARE))
        changes = {
            "description": text or None,
            "software": software or False,
            "shape": None,
            "dtype": None,
        }
        tiff.write(
            page.reshape(options["shape"][1:]),
            **options | changes | {"extratags": [*tags.values()]},
        )


def _without_palette(series: Series) -> Series:
    """A palette cannot have alpha beside it."""
    layout = series.tiff.model_copy(update={"colormap": None, "indexed": False})
    return series.model_copy(update={"tiff": layout})


def _options(series: Series, description: bytes | None) -> dict[str, Any]:
    layout, (page, axes) = series.tiff, page_shape(series)
    samples = math.prod(page) // math.prod(series.size)
    colour = series.colour and not layout.indexed
    extras = ["unspecified"] * (samples - (3 if colour else 1))
    if series.alpha:
        extras[_alpha_place(series) - samples] = (
            "assocalpha" if layout.premultiplied else "unassalpha"
        )
    elif colour and layout.alpha_at >= 3:
        extras[layout.alpha_at - samples] = "unassalpha"
    white = layout.inverted or layout.shown_inverted
    photometric = "rgb" if colour else "miniswhite" if white else "minisblack"
    tags: dict[int, Any] = {code: (kind, count, value) for code, kind, count, value in layout.tags}
    for code, (kind, count, value) in tags.items():
        if kind in _RATIONALS:  # tifffile miscounts these if they are given as bytes.
            numbers = np.frombuffer(value, "><"[not layout.big_endian] + _RATIONALS[kind])
            tags[code] = kind, count, numbers.tolist()
    for code, value in exif.parsed(series.exif).items():
        if isinstance(value, str):
            tags.setdefault(code, (_ASCII, 0, value.encode("latin-1", "replace")))
    caption, software = (tags.pop(code, (0, 0, None))[2] for code in (_DESCRIPTION, _SOFTWARE))
    options: dict[str, Any] = {
        "shape": (math.prod(layout.shape), *page),
        "dtype": series.dtype,
        "photometric": "palette" if layout.colormap else photometric,
        "planarconfig": {"SYX": "separate", "YXS": "contig"}.get(axes),
        "extrasamples": extras or None,
        "colormap": layout.colormap and palette.table(layout.colormap),
        "iccprofile": series.profile,
        "description": description or (caption if layout.dialect == "plain" else None),
        "software": software or False,
        "metadata": None,
        "extratags": [(code, *tag, True) for code, tag in tags.items()],
    }
    if series.resolution:
        resolution = series.resolution
        options |= {"resolution": (resolution.x, resolution.y), "resolutionunit": resolution.unit}
    if layout.dialect != "imagej":  # ImageJ opens a large stack only if it lies in one piece.
        kind = np.dtype(series.dtype)
        differences = kind.kind != "f" and kind.itemsize <= 2 and not layout.colormap
        options |= {
            "compression": "zlib",
            "compressionargs": {"level": 1},
            "predictor": differences,
        }
    return options


def _pages(
    series: Series, planes: Iterator[Picture], later: IO[bytes], masks: list[bytes | None]
) -> Iterator[np.ndarray]:
    """In the file's order. Where that is channel by channel, the later ones wait on the disk."""
    layout = series.tiff
    inner = math.prod(layout.shape[layout.axes.index("C") + 1 :]) if "C" in layout.axes else 1
    for number, picture in enumerate(planes):
        masks.append(None if picture.mask is None else zlib.compress(picture.mask.tobytes(), 1))
        first, *rest = (
            np.ascontiguousarray(np.moveaxis(page, 2, 0) if layout.planar else page)
            for page in np.split(_samples(series, picture), layout.channel_pages, 2)
        )
        for channel, page in enumerate(rest):
            later.seek((channel * inner + number % inner) * page.nbytes)
            later.write(page.data)
        yield first
        if (number + 1) % inner == 0:
            later.seek(0)
            for _ in range(len(rest) * inner):
                yield np.frombuffer(later.read(first.nbytes), first.dtype).reshape(first.shape)


def _samples(series: Series, picture: Picture) -> np.ndarray:
    layout, samples = series.tiff, picture.pixels
    if layout.indexed and layout.colormap:
        nodata = nodata_value(layout, samples.dtype)
        samples = palette.nearest(samples, layout.colormap, None if nodata is None else int(nodata))
        if picture.entries is not None:  # Several may have one colour.
            same = (palette.colours(layout.colormap)[picture.entries] == picture.pixels).all(2)
            np.copyto(samples[..., 0], picture.entries, where=same)
        if nodata is not None and picture.mask is not None:
            samples[~picture.mask] = nodata
    elif layout.inverted:
        samples = inverted(samples)
    if picture.alpha is None:
        return samples
    return np.insert(samples, _alpha_place(series), alpha_as(picture.alpha, samples.dtype), 2)


def _alpha_place(series: Series) -> int:
    at = series.tiff.alpha_at
    return at if (3 if series.colour else 1) <= at < series.channels else series.channels


def _write_masks(tiff: tifffile.TiffWriter, series: Series, masks: list[bytes | None]) -> None:
    def unpacked(mask: bytes | None) -> np.ndarray:
        return (
            np.ones(series.size, bool)
            if mask is None
            else np.frombuffer(zlib.decompress(mask), bool)
        )

    shaped = series.tiff.dialect == "shaped"
    tiff.write(
        map(unpacked, masks),
        shape=(series.planes, *series.size),
        dtype=bool,
        photometric="mask",
        subfiletype=_MASK,
        description=f'{{"shape": {[series.planes, *series.size]}}}' if shaped else None,
        software=False,
        metadata=None,
    )


def _exif_directories(series: Series) -> dict[int, dict[int, Any]]:
    tags = exif.parsed(series.exif)
    return {code: exif.directory(tags, code) for code in exif.SUB_DIRECTORIES if code in tags}


def _append_directories(
    file: IO[bytes], directories: dict[int, dict[int, Any]], order: str
) -> None:
    file.seek(0)
    header = file.read(8)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        places = {code: tiff.pages.first.tags[code - 1].offset for code in directories}
    for code, entries in directories.items():
        directory = TiffImagePlugin.ImageFileDirectory_v2(header, group=code)
        directory.update(entries)
        end = file.seek(0, 2)
        start = end + end % 2
        file.write(bytes(start - end) + directory.tobytes(start))
        file.seek(places[code])
        file.write(struct.pack(f"{order}HHII", code, _LONG, 1, start))
