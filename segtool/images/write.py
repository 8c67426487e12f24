"""Writing a picture with all that the chosen format can hold of it."""

import io
import zlib
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

from segtool.errors import SegtoolError, first_line
from segtool.files import require_suffix, write_file
from segtool.images.picture import Picture

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
_EIGHT_BIT: dict[str, dict[str, Any]] = {
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"format": "WEBP", "lossless": True},
    ".avif": {"format": "AVIF", "quality": 90, "subsampling": "4:4:4"},
    ".bmp": {"format": "BMP"},
    ".gif": {"format": "GIF"},
}
TIFF_SUFFIXES = (".tif", ".tiff")
WRITABLE = (".png", *TIFF_SUFFIXES, *_EIGHT_BIT)
_PNG_HEADER_END = 33


def write_picture(path: Path, picture: Picture) -> None:
    require_suffix(path, *WRITABLE)
    suffix, stream = path.suffix.lower(), io.BytesIO()
    try:
        if suffix == ".png":
            _png(stream, picture)
        elif suffix in TIFF_SUFFIXES:
            _tiff(stream, picture)
        else:
            _eight_bit(stream, picture, _EIGHT_BIT[suffix])
    except (OSError, ValueError, RuntimeError) as error:
        raise SegtoolError(f"cannot write {path}: {first_line(error)}") from error
    write_file(path, stream.getvalue())


def _samples(picture: Picture) -> np.ndarray:
    samples = np.ascontiguousarray(picture.with_alpha())
    return samples[..., 0] if samples.shape[2] == 1 else samples


def _png(stream: io.BytesIO, picture: Picture) -> None:
    # zlib's default effort takes several times as long as the network, for a few per cent.
    fast = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.PAETH
    data = imagecodecs.png_encode(_samples(picture), 1, strategy=fast[0], filter=fast[1])
    chunks = dict(picture.png_colour)
    if picture.profile:
        chunks["iCCP"] = b"ICC Profile\0\0" + zlib.compress(picture.profile)
    stream.write(data[:_PNG_HEADER_END])
    for name, content in chunks.items():
        PngImagePlugin.putchunk(stream, name.encode(), content)
    stream.write(memoryview(data)[_PNG_HEADER_END:])


def _tiff(stream: io.BytesIO, picture: Picture) -> None:
    tifffile.imwrite(
        stream,
        _samples(picture),
        photometric="rgb" if picture.channels == 3 else "minisblack",
        planarconfig="contig" if picture.channels == 3 or picture.alpha is not None else None,
        extrasamples=None if picture.alpha is None else ["unassalpha"],
        iccprofile=picture.profile,
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,
        metadata=None,
    )


def _eight_bit(stream: io.BytesIO, picture: Picture, options: dict[str, Any]) -> None:
    if picture.deep:
        pixels = (picture.pixels * np.float32(255 / picture.white())).round().astype(np.uint8)
        alpha = None if picture.alpha is None else (picture.alpha >> 8).astype(np.uint8)
        picture = Picture(pixels, alpha, picture.profile)
    image = Image.fromarray(_samples(picture))
    if picture.alpha is not None and options["format"] in ("JPEG", "BMP"):
        backdrop = Image.new(image.mode[:-1], image.size, "white")
        backdrop.paste(image, mask=image.getchannel("A"))
        image = backdrop
    elif image.mode == "LA":
        image = image.convert("RGBA")
    image.save(stream, icc_profile=picture.profile, **options)
