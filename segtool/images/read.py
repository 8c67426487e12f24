"""Reading a file as the picture that a viewer would show."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageCms, PngImagePlugin, UnidentifiedImageError

from segtool.errors import SegtoolError, first_line
from segtool.images.picture import Picture

MOST_PIXELS = 500_000_000
Image.MAX_IMAGE_PIXELS = MOST_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo.

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF"]
_ORIENTATION, _SIDEWAYS = 274, (5, 6, 7, 8)
_PNG_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")

if find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")


class Header(NamedTuple):
    size: tuple[int, int]
    """(height, width), once upright."""
    grey: bool


def read_header(path: Path) -> Header:
    """Checks what can be checked without decoding."""
    with _opened(path) as source:
        if isinstance(source, tifffile.TiffPage):
            size, grey = (source.imagelength, source.imagewidth), source.samplesperpixel < 3
            turned = source.tags.valueof(_ORIENTATION) in _SIDEWAYS
        else:
            size, grey = (source.height, source.width), _is_grey(source)
            # Pillow reports a TIFF's size upright already.
            turned = source.format != "TIFF" and _orientation(source) in _SIDEWAYS
        return Header(size[::-1] if turned else size, grey)


def read_picture(path: Path) -> Picture:
    with _opened(path) as source:
        if isinstance(source, tifffile.TiffPage):
            return _deep_tiff(source)
        if source.format == "PNG":
            return _png(path, source)
        return _eight_bit(source)


def read_pair(path: Path, target: Path | None) -> tuple[Picture, Picture | None]:
    picture = read_picture(path)
    truth = None if target is None else read_picture(target)
    check_sizes(path, target, picture.size, (truth or picture).size)
    return picture, truth


def check_sizes(
    path: Path, target: Path | None, size: tuple[int, int], target_size: tuple[int, int]
) -> None:
    if size != target_size:
        ours, theirs = (f"{width}x{height}" for height, width in (size, target_size))
        raise SegtoolError(f"{path} is {ours}, but its target {target} is {theirs}")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image | tifffile.TiffPage]:
    """Pillow's view of the file, or tifffile's where Pillow would lose bits."""
    try:
        if not path.is_file():
            raise SegtoolError("no such file")
        if path.suffix.lower() in HEIC_SUFFIXES and "HEIF" not in _FORMATS:
            raise SegtoolError("HEIC needs the heic extra, segtool[heic]: pip install pillow-heif")
        with path.open("rb") as file:
            is_tiff = imagecodecs.tiff_check(file.read(8))
        if is_tiff:
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                pages = sum(not other.is_reduced for other in tiff.pages)  # type: ignore[union-attr]
                planes = (tiff.imagej_metadata or {}).get("images", page.imagedepth)
                _check(page.imagewidth, page.imagelength, max(pages, planes))
                if np.max(page.bitspersample) > 8:
                    yield page
                    return
        with Image.open(path, formats=_FORMATS) as image:
            _check(*image.size, 1 if is_tiff else _count_frames(image))
            yield image
    except UnidentifiedImageError as error:
        raise SegtoolError(f"{path}: not an image in a format that segtool reads") from error
    except Image.DecompressionBombError as error:
        raise SegtoolError(f"{path}: above the limit of {MOST_PIXELS:,} pixels") from error
    except (SegtoolError, PermissionError, MemoryError) as error:
        raise SegtoolError(f"{path}: {first_line(error)}") from error
    except Exception as error:  # Decoders meet damaged data with every kind of exception.
        raise SegtoolError(f"{path}: damaged image ({first_line(error)})") from error


def _check(width: int, height: int, frames: int) -> None:
    if width * height > MOST_PIXELS:
        raise SegtoolError(f"{width}x{height} is above the limit of {MOST_PIXELS:,} pixels")
    if frames > 1:
        raise SegtoolError(f"holds {frames} frames or pages: save each as a file of its own")


def _count_frames(image: Any) -> int:
    if image.format == "MPO":  # A camera's JPEG, with previews or a gain map after the picture.
        return sum("Multi-Frame" in entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002])
    return getattr(image, "n_frames", 1)


def _orientation(image: Image.Image) -> int | None:
    # PNG's own method would decode the whole picture to look for EXIF behind it.
    exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
    return exif.get(_ORIENTATION)


def _is_grey(image: Image.Image) -> bool:
    if isinstance(
        image, PngImagePlugin.PngImageFile
    ):  # Its mode is RGBA for 16-bit grey and alpha.
        return not str(image.tile[0].args).startswith(("RGB", "P"))
    return image.mode in ("1", "L", "LA")


def _eight_bit(image: Image.Image) -> Picture:
    image.load()
    orientation, profile = _orientation(image), image.info.get("icc_profile")
    mode = ("L" if _is_grey(image) else "RGB") + ("A" if image.has_transparency_data else "")
    if image.mode == "CMYK" and profile:
        ink = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        converted = ImageCms.profileToProfile(
            image, ink, ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
        assert converted is not None
        image, profile = converted, converted.info["icc_profile"]
    elif image.mode == "LAB":
        profile = None
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return _assemble(pixels, orientation, profile)


def _png(path: Path, image: Image.Image) -> Picture:
    data = path.read_bytes()
    stream, colour = io.BytesIO(data), {}
    stream.seek(8)
    chunks = PngImagePlugin.ChunkStream(stream)
    while (chunk := chunks.read())[0] != b"IDAT":
        name, start, length = chunk
        if name in _PNG_COLOUR_CHUNKS:
            colour[name.decode()] = data[start : start + length]
        stream.seek(start + length + 4)
    pixels = imagecodecs.png_decode(data)
    return _assemble(pixels, _orientation(image), image.info.get("icc_profile"), colour)


def _deep_tiff(page: tifffile.TiffPage) -> Picture:
    kinds = tifffile.PHOTOMETRIC
    colours = {kinds.MINISWHITE: 1, kinds.MINISBLACK: 1, kinds.RGB: 3}.get(kinds(page.photometric))
    if page.dtype != np.uint16 or colours is None:
        raise SegtoolError(
            f"{page.dtype} {kinds(page.photometric).name} TIFF: "
            "save it as unsigned 8-bit or 16-bit, grey or RGB"
        )
    if page.samplesperpixel > colours + 1:
        raise SegtoolError(f"holds {page.samplesperpixel} channels: save it as grey or RGB")
    pixels = page.asarray()
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else pixels)
    if page.photometric == kinds.MINISWHITE:
        pixels[..., 0] = (1 << page.bitspersample) - 1 - pixels[..., 0]
    if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        straight = pixels[..., :-1] * (np.float32(65535) / pixels[..., -1:].clip(min=1))
        pixels[..., :-1] = straight.round().clip(max=65535)
    return _assemble(pixels, page.tags.valueof(_ORIENTATION), page.iccprofile)


def _assemble(
    pixels: np.ndarray,
    orientation: int | None,
    profile: bytes | None,
    png_colour: dict[str, bytes] | None = None,
) -> Picture:
    pixels = np.atleast_3d(pixels)
    if orientation in _SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    alpha = None
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1].copy(), pixels[..., -1].copy()
        # Hidden colours would reach visible pixels through the filters, so they are painted over.
        visible = (alpha > 0)[..., None]
        if not visible.all():
            fill = pixels.mean((0, 1), where=visible) if visible.any() else np.zeros(1)
            np.copyto(pixels, fill.astype(pixels.dtype), where=~visible)
    return Picture(pixels, alpha, profile or None, png_colour or {})
