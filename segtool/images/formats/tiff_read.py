"""Reading TIFF, a plane at a time. A plane has all the channels of one time and depth."""

import math
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from operator import add
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from segtool.errors import SegtoolError, remark
from segtool.images.description import CARRIED_TAGS, IMAGEJ_COUNTS, LUT, NODATA, imagej_text
from segtool.images.formats import exif, palette
from segtool.images.formats.photo import as_rgb, srgb_profile
from segtool.images.picture import Picture, is_sideways, opaque, stored_as, upright
from segtool.images.series import Resolution, Series, Tag, TiffLayout, holds

_DESCRIPTION, _ORIENTATION, _SOFTWARE, _ASCII = 270, 274, 305, 2
_PLAIN = (
    "generic",
    "uniform",
    "scanimage",
)  # Kinds whose descriptions hold in any layout of the file.
_DIALECTS: Any = {"imagej": "imagej", "ome": "ome"} | dict.fromkeys(_PLAIN, "plain")
_THUMBNAILS = ("Thumbnail", "Label", "Macro")  # What slide scanners put beside the slide.
_ALPHAS = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA
# Colours that are read as RGB: Pillow's name for each, and its samples.
_OTHER_COLOURS = {
    PHOTOMETRIC.SEPARATED: ("CMYK", 4),
    PHOTOMETRIC.CIELAB: ("LAB", 3),
    PHOTOMETRIC.YCBCR: ("YCbCr", 3),
}


class _Pages(NamedTuple):
    """Pages that are stored alike."""

    key: Any
    pages: Any
    axes: str
    shape: tuple[int, ...]
    offset: int | None = None
    """Of the pixels, if they run on with no pages of their own, as above 4 GB in ImageJ."""
    masks: "_Pages | None" = None
    split: bool = False
    """Whether each sample counts as a page."""


class TiffReader:
    """The file is open only during a call."""

    def __init__(self, path: Path, planes: int = 1) -> None:
        """Samples that have no named axis are taken for planes, if they make that many `planes`."""
        self._lock = threading.Lock()
        # A file stands for its own pages, not for those of the set that it may belong to.
        with tifffile.TiffFile(path, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
            self._tiff, self._groups = tiff, _find_groups(tiff, planes)
            self.series = [_describe(tiff, group) for group in self._groups]
        self.conversion = (other := _other_colours(self._groups[0].key)) and other[0]

    def described(self) -> list[Series]:
        every = [
            self.series[0].model_copy(update={"exif": _exif(self._tiff, *self.series[0].size)})
        ]
        every += self.series[1:]
        with self._opened():
            return [*map(_with_page_tags, every, self._groups)]

    def read(self, series: int, plane: int) -> Picture:
        group, described = self._groups[series], self.series[series]
        layout, key = described.tiff, group.key
        inner = math.prod(layout.shape[layout.axes.find("C") + 1 :])
        first = plane // inner * inner * layout.channel_pages + plane % inner
        with self._opened():
            pages = [self._page(group, first + c * inner) for c in range(layout.channel_pages)]
            mask = group.masks and self._page(group.masks, first)[..., 0] > 0
        parts = [_interpret(page, key, described) for page in pages]
        pixels = parts[0][0] if len(parts) == 1 else np.dstack([part[0] for part in parts])
        if layout.indexed and (index := nodata_value(layout, np.dtype(np.uint8))) is not None:
            mask = (pages[0][..., 0] != index) & (True if mask is None else mask)
        orientation = key.tags.valueof(_ORIENTATION)
        entries = pages[0][..., 0].astype(np.uint8) if layout.indexed else None
        alpha, mask, entries = (
            a if a is None else upright(a, orientation) for a in (parts[0][1], mask, entries)
        )
        return Picture(upright(pixels, orientation), alpha, mask, described.nodata, entries)

    def entries(self, series: int, plane: int) -> np.ndarray | None:
        return self.read(series, plane).entries if self.series[series].tiff.indexed else None

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with self._lock:
            self._tiff.filehandle.open()
            try:
                yield
            finally:
                self._tiff.filehandle.close()

    def _page(self, group: _Pages, index: int) -> np.ndarray:
        """(height, width, samples)."""
        key, file = group.key, self._tiff.filehandle
        number, depth = divmod(index, key.samplesperpixel if group.split else key.imagedepth)
        if group.offset is not None:
            file.seek(group.offset + number * key.nbytes)
            data = file.read_array(self._tiff.byteorder + key.dtype.char, key.size)
        elif (page := group.pages[number]) is None:  # An acquisition that was stopped early.
            data = np.zeros(key.shaped, key.dtype)
        elif max(map(add, page.dataoffsets, page.databytecounts), default=0) > file.size:
            raise ValueError(
                "the file ends before its last pixel"
            )  # tifffile may pad it with black.
        else:
            data = page.asarray()
        data = data.reshape(key.shaped)
        data = data[depth, 0] if group.split else np.moveaxis(data[:, depth], 0, -1)
        return data.reshape(*data.shape[:2], -1)


def nodata_value(layout: TiffLayout, dtype: np.dtype) -> float | None:
    """GDAL's, as the type stores it. None if it cannot."""
    texts = [value for code, _, _, value in layout.tags if code == NODATA]
    with suppress(ValueError, IndexError), np.errstate(over="ignore"):
        value = float(texts[0].rstrip(b"\0").replace(b",", b"."))
        if holds(dtype, value):
            return float(dtype.type(value))
    return None


def inverted(values: np.ndarray) -> np.ndarray:
    """Between a file in which zero is white and one in which it is black, either way."""
    return -values if values.dtype.kind == "f" else ~values


def _find_groups(tiff: Any, planes: int) -> list[_Pages]:
    found = tiff.series
    _require_whole(tiff)
    if found[0].kind in ("generic", "uniform") or _is_excerpt(tiff):
        # tifffile would sort these by size, and take a half-size page for a thumbnail.
        pages = [page.aspage() for page in tiff.pages]
        pages = [page for page in pages if not page.is_reduced] or [
            max((series.keyframe for series in found), key=lambda page: page.size)
        ]
        runs = [list(run) for _, run in groupby(pages, lambda page: (page.hash, page.is_mask))]
        groups = [_group(run[0], run, "", ()) for run in runs]
    else:
        whole = [s for s in found if not (s.keyframe.is_reduced or s.name in _THUMBNAILS)]
        groups = [
            _group(s.keyframe, s, s.axes, s.shape, s.dataoffset if s.is_truncated else None)
            for s in whole or found[:1]
        ]
        groups = [_by_its_axes(g, s, planes) for g, s in zip(groups, whole or found, strict=False)]
    pictures: list[_Pages] = []
    for group in groups:
        if not (group.key.is_mask or group.key.photometric == PHOTOMETRIC.MASK) or not pictures:
            pictures.append(group)
        elif (group.shape, group.key.shaped[1:4]) == (
            pictures[-1].shape,
            pictures[-1].key.shaped[1:4],
        ):
            pictures[-1] = pictures[-1]._replace(masks=group)
    return pictures


def _require_whole(tiff: Any) -> None:
    """tifffile reads what is left of a stack that was cut short, and only logs it."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    following = struct.unpack(tiff.tiff.offsetformat, link.ljust(tiff.tiff.offsetsize, b"\0"))[0]
    if following >= tiff.filehandle.size or (_lacks_images(tiff) and not _is_excerpt(tiff)):
        raise ValueError("the file ends before its last page")


def _lacks_images(tiff: Any) -> bool:
    if not tiff.is_imagej or tiff.is_ome:
        return False
    first, promised = tiff.pages.first, tiff.imagej_metadata.get("images", 1)
    cut = tiff.series[0].kind == "imagej" and len(tiff.pages) < promised and first.compression != 1
    return bool(
        cut or sum(s.size for s in tiff.series) // first.size * first.samplesperpixel < promised
    )


def _is_excerpt(tiff: Any) -> bool:
    """Whether another program saved some slices of an ImageJ stack, with the whole's description.

    ImageJ itself gives a large stack one page, behind which the other slices run on.
    """
    first = tiff.pages.first
    beyond = tiff.filehandle.size - first.dataoffsets[-1] - first.databytecounts[-1]
    return _lacks_images(tiff) and (len(tiff.pages) > 1 or beyond < min(first.nbytes, 1 << 12))


def _by_its_axes(group: _Pages, series: Any, planes: int) -> _Pages:
    """Unasked, tifffile tags any three or four planes as the samples of an RGB picture."""
    key, at = group.key, len(group.shape)
    if (
        series.kind != "shaped"
        or key.shaped[0] == 1
        or key.imagedepth > 1
        or len(series.axes) < at + 3
    ):
        return group
    axis, shape = series.axes[-3], (*group.shape, key.samplesperpixel)
    if axis == "S" and math.prod(shape) != planes:
        return group
    return group._replace(axes=group.axes + axis.replace("S", "Q"), shape=shape, split=True)


def _with_page_tags(series: Series, group: _Pages) -> Series:
    layout = series.tiff
    if layout.dialect != "plain" or not 1 < len(group.pages) == math.prod(layout.shape):
        return series
    pages = (page.aspage() for page in group.pages if page is not None)
    own = tuple(tuple(_raw(tag) for tag in page.tags if tag.dtype == _ASCII) for page in pages)
    if len(own) < len(group.pages) or set(own[0]).issuperset(chain(*own)):
        return series
    return series.model_copy(update={"tiff": layout.model_copy(update={"page_tags": own})})


def _raw(tag: Any) -> Tag:
    file = tag.parent.filehandle
    file.seek(tag.valueoffset)
    return tag.code, int(tag.dtype), tag.count, bytes(file.read(tag.valuebytecount))


def _group(
    key: Any, pages: Any, axes: str, shape: tuple[int, ...], offset: int | None = None
) -> _Pages:
    count = (math.prod(shape) // key.size if shape else len(pages)) * key.imagedepth
    for length in range(max(len(shape), 1)):
        if math.prod(shape[:length]) == count:
            return _Pages(key, pages, axes[:length], shape[:length], offset)
    return _Pages(key, pages, "I", (count,), offset)


def _describe(tiff: Any, group: _Pages) -> Series:
    key = group.key
    if key.dtype is None or key.dtype.kind not in "buif":
        raise SegtoolError(f"its values are {key.dtype or 'of an unknown type'}, not real numbers")
    layout = _layout(tiff, group)
    other = _other_colours(key)
    dtype = np.dtype(np.uint8 if key.dtype.kind == "b" or other else key.dtype.name)
    alpha, profile, samples = layout.alpha_at >= 0, key.iccprofile or None, key.samplesperpixel
    colour = key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and samples >= 3
    if group.split:
        colour, samples = False, 1
    elif tiff.is_shaped and key.photometric == PHOTOMETRIC.RGB:
        # tifffile tags any fourth channel as alpha, and any three as RGB.
        named = group.pages.axes.endswith("C")
        alpha &= not named and (samples != 4 or layout.premultiplied or _is_opacity(key))
        colour = not named or (dtype == np.uint8 and samples == 3)
    channels = samples - alpha
    nodata = None if layout.indexed or other else nodata_value(layout, dtype)
    if other:
        channels, colour = channels - other[1] + 3, True
        profile = profile and (srgb_profile() if other[0] == "CMYK" else None)
    elif layout.indexed and layout.colormap:
        channels = palette.colours(layout.colormap).shape[1]
        colour = channels == 3
    elif layout.inverted and nodata is not None:
        nodata = float(inverted(np.array(nodata).astype(dtype)))
    height, width, resolution = key.imagelength, key.imagewidth, _resolution(key)
    if is_sideways(key.tags.valueof(_ORIENTATION)):
        height, width, resolution = width, height, resolution and resolution.turned()
    return Series(
        height=height,
        width=width,
        channels=channels * layout.channel_pages,
        dtype=dtype.name,  # type: ignore[arg-type]
        colour=colour,
        alpha=alpha,
        planes=math.prod(layout.shape) // layout.channel_pages,
        nodata=nodata,
        profile=profile,
        resolution=resolution,
        tiff=layout,
    )


def _layout(tiff: Any, group: _Pages) -> TiffLayout:
    key, kind = group.key, tiff.series[0].kind

    # Other dialects' descriptions and software names promise a layout that is not written.
    xml = _ome_xml(tiff)
    kind = "ome" if xml else "imagej" if _is_excerpt(tiff) else kind
    known = kind in ("shaped", "imagej", "ome", *_PLAIN)
    texts = [_raw(tag)[3].rstrip(b"\0") for tag in key.tags.getall(_DESCRIPTION, ()) if known]
    start = {"shaped": (b"{", b"shape="), "imagej": (b"ImageJ=", b"SCIFIO=")}.get(kind, b"")
    texts = [xml] if xml else [text for text in texts if text.startswith(start)]
    if texts and _is_excerpt(tiff):
        counts = dict.fromkeys([b"images", b"slices"], math.prod(group.shape))
        texts = [imagej_text(texts[0], lambda key: key not in IMAGEJ_COUNTS, counts)]
    left_out = (_DESCRIPTION,) if known else (_DESCRIPTION, _SOFTWARE)
    carried = CARRIED_TAGS if key.photometric == PHOTOMETRIC.PALETTE else {LUT, *CARRIED_TAGS}
    tags = [
        _raw(tag)
        for tag in key.tags
        if tag.code in carried or (tag.dtype == _ASCII and tag.code not in left_out)
    ]
    extras = enumerate(key.extrasamples, key.samplesperpixel - len(key.extrasamples))
    alphas = [at for at, extra in extras if extra in _ALPHAS and at and "C" not in group.axes]
    alphas *= not group.split
    white = key.photometric == PHOTOMETRIC.MINISWHITE and _fills_its_type(key)
    colormap = None
    if key.photometric == PHOTOMETRIC.PALETTE and key.colormap is not None:
        colormap = palette.packed(key.colormap, key.bitspersample)
    return TiffLayout(
        axes=group.axes,
        shape=group.shape,
        planar=key.shaped[0] > 1 and not group.split,
        alpha_at=alphas[0] if alphas else -1,
        premultiplied=bool(alphas) and EXTRASAMPLE.ASSOCALPHA in key.extrasamples,
        inverted=white and kind != "imagej",
        shown_inverted=white and kind == "imagej",
        masked=group.masks is not None,
        colormap=colormap,
        indexed=bool(colormap and "C" not in group.axes and not palette.is_tint(colormap)),
        big_endian=tiff.byteorder == ">",
        dialect=_DIALECTS.get(kind, "shaped"),
        description=texts[0] if texts else None,
        tags=tuple(tags),
    )


def _is_opacity(key: Any) -> bool:
    """Of a fourth sample. A stain leaves most of a deep type's range unused."""
    values = np.moveaxis(key.asarray().reshape(key.shaped), 0, -1).reshape(-1, 4)[:, 3]
    top, full = values.max(), opaque(values.dtype)
    found = bool(values.itemsize == 1 or top == full or (full / 2 < top < full and full > 1))
    if np.mean(values == full) < 0.01:
        kind = "alpha" if found else "data"
        remark(
            f"a fourth channel that tifffile tagged as alpha is taken for {kind}: to say which it "
            'is, save data with metadata={"axes": "YXC"}, or alpha as PNG'
        )
    return found


def _ome_xml(tiff: Any) -> bytes | None:
    """A member of a set may only name the file beside it that holds the XML."""
    if not tiff.is_ome:
        return None
    with suppress(ElementTree.ParseError, OSError, tifffile.TiffFileError):
        xml = tiff.ome_metadata.encode()
        if (link := ElementTree.fromstring(xml).find("{*}BinaryOnly")) is not None:
            other = Path(tiff.filehandle.dirname, Path(link.get("MetadataFile", "")).name)
            is_tiff = other.suffix.lower().startswith(".tif")
            xml = str(tifffile.tiffcomment(other)).encode() if is_tiff else other.read_bytes()
        return bytes(xml) if ElementTree.fromstring(xml).findall(".//{*}TiffData") else None
    return None


def _interpret(
    samples: np.ndarray, key: Any, series: Series
) -> tuple[np.ndarray, np.ndarray | None]:
    """A page's channels, and its alpha."""
    layout, alpha, bits = series.tiff, None, int(np.max(key.bitspersample))
    if layout.colormap:
        samples = samples.astype(np.uint8) if bits < 8 else samples
    elif bits < 8:
        tops = (1 << np.array(key.bitspersample)) - 1
        samples = stored_as(samples * (255 / tops).astype(np.float32), np.dtype(np.uint8))
    if series.alpha:
        alpha, samples = samples[..., layout.alpha_at], np.delete(samples, layout.alpha_at, 2)
    if layout.inverted:
        samples = inverted(samples)
    elif key.photometric == PHOTOMETRIC.MINISWHITE and not (
        layout.shown_inverted or _is_array(key)
    ):
        samples = (1 << max(bits, 8)) - 1 - samples
    elif layout.indexed and layout.colormap:
        samples = palette.colours(layout.colormap)[samples[..., 0]]
    elif other := _other_colours(key):
        mode, count = other
        eight = (samples >> max(bits - 8, 0)).astype(np.uint8)
        image = Image.frombytes(mode, eight.shape[1::-1], eight[..., :count].tobytes())
        samples = np.dstack([np.asarray(as_rgb(image, key.iccprofile)), eight[..., count:]])
    return samples, alpha


def _other_colours(key: Any) -> tuple[str, int] | None:
    if key.photometric == PHOTOMETRIC.YCBCR and key.compression in (6, 7, 33007, 34892):
        return None  # The JPEG decoder gives RGB.
    other = _OTHER_COLOURS.get(key.photometric)
    return other if other and key.samplesperpixel >= other[1] and key.dtype.kind == "u" else None


def _is_array(key: Any) -> bool:
    """Unasked, tifffile tags booleans as WhiteIsZero. Whoever saved them meant True for white."""
    return bool(key.bitspersample == 1 and key.parent.pages.first.software.startswith("tifffile"))


def _fills_its_type(key: Any) -> bool:
    return bool(key.bitspersample == 8 * key.dtype.itemsize)


def _resolution(key: Any) -> Resolution | None:
    x, y, unit = key.tags.valueof(282), key.tags.valueof(283), key.tags.valueof(296, 2)
    try:
        return Resolution(x=x, y=y or x, unit=int(unit))
    except (ValueError, TypeError):  # It is absent, or divides by zero.
        return None


def _exif(tiff: Any, height: int, width: int) -> bytes | None:
    # Pillow cannot follow a big-endian BigTIFF.
    tagged = any(code in tiff.pages.first.tags for code in (*exif.SUB_DIRECTORIES, 271, 315, 33432))
    if not tagged or (tiff.is_bigtiff and tiff.byteorder == ">"):
        return None
    tags = Image.Exif()
    with Path(tiff.filehandle.path).open("rb") as file:
        tags.bigtiff, tags.endian = tiff.is_bigtiff, tiff.byteorder
        tags.load_from_fp(file, tiff.pages.first.offset)
        if tiff.series[0].kind not in _PLAIN or tiff.is_ome or tiff.is_imagej:
            tags.pop(_DESCRIPTION, None)  # It describes the pages, not the picture.
        return exif.carried(tags, height, width)
