"""JPEG, WebP, AVIF, BMP, GIF and HEIC, through Pillow. All are 8-bit, and hold one picture."""

import io
import threading
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError
from PIL.ExifTags import Base

from segtool.errors import SegtoolError
from segtool.images.formats import exif
from segtool.images.formats.suffixes import HEIC_SUFFIXES
from segtool.images.picture import Picture, is_sideways, upright
from segtool.images.series import Series, check_size

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
WRITERS: dict[str, dict[str, Any]] = {
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"format": "WEBP", "lossless": True},
    ".avif": {"format": "AVIF", "quality": 90, "subsampling": "4:4:4"},
    ".bmp": {"format": "BMP"},
    ".gif": {"format": "GIF"},
}
# libjpeg reads a few bytes ahead, which a file that lacks only its end marker does not have.
_READ_AHEAD = bytes(8)
_LIFTING = threading.Lock()


@cache
def _openers() -> list[tuple[Any, Any]]:
    """Each format's class, and its test of a file's first bytes."""
    Image.init()
    known = [
        Image.OPEN[name] for name in ("JPEG", "WEBP", "AVIF", "BMP", "GIF") if name in Image.OPEN
    ]
    if not find_spec("pillow_heif"):
        return known
    from pillow_heif import HeifImageFile, is_supported

    return [*known, (HeifImageFile, is_supported)]


def _opened(file: IO[bytes]) -> Any:
    """`Image.open` would hold it to the program's limit on pixels, which stays as it is."""
    start = file.read(16)
    for kind, accepts in _openers():
        if accepts(start) is True:
            with suppress(Image.DecompressionBombError):
                file.seek(0)
                return kind(file)
            with _LIFTING:  # Pillow 13.1 checks a JPEG in its header, with no way around.
                limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
                try:
                    file.seek(0)
                    return kind(file)
                finally:
                    Image.MAX_IMAGE_PIXELS = limit
    raise UnidentifiedImageError


class PhotoReader:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() in HEIC_SUFFIXES and not find_spec("pillow_heif"):
            raise SegtoolError("HEIC needs the heic extra, segtool[heic]: pip install pillow-heif")
        self._path = path
        with path.open("rb") as file, _opened(file) as image:
            check_size(image.height, image.width)
            refuse_animation(_count_frames(image))
            self._tags = image.getexif()
            self._padding = _READ_AHEAD if image.format in ("JPEG", "MPO") else b""
            grey = image.mode in ("1", "L", "LA") or has_grey_palette(image)
            alpha, bits = image.has_transparency_data, image.info.get("bit_depth", 8)
            self.conversion = "CMYK" if image.mode == "CMYK" else f"{bits}-bit" * (bits > 8)
            self.series = [describe(image, "uint8", grey, alpha, png_colour=_coded_colour(image))]

    def described(self) -> list[Series]:
        (series,) = self.series
        return [series.model_copy(update={"exif": exif.carried(self._tags, *series.size)})]

    def read(self, series: int, plane: int) -> Picture:
        described, data = self.series[0], self._path.read_bytes() + self._padding
        with _opened(io.BytesIO(data)) as opened:
            image = (
                as_rgb(opened, opened.info.get("icc_profile")) if opened.mode == "CMYK" else opened
            )
            mode = ("RGB" if described.colour else "L") + "A" * described.alpha
            samples = np.asarray(image if image.mode == mode else image.convert(mode))
        return assemble(samples, described, self._tags.get(Base.Orientation))

    def entries(self, series: int, plane: int) -> np.ndarray | None:
        with self._path.open("rb") as file, _opened(file) as image:
            return palette_entries(image, self._tags)


def palette_entries(image: Image.Image, tags: Image.Exif) -> np.ndarray | None:
    return upright(np.asarray(image), tags.get(Base.Orientation)) if image.mode == "P" else None


def describe(image: Image.Image, dtype: Any, grey: bool, alpha: bool, **more: Any) -> Series:
    """From what Pillow has read of the header."""
    tags = Image.Image.getexif(image)  # PNG's own method would decode the pixels to look further.
    width, height = image.size
    across, down = image.info.get("dpi", (0, 0))
    resolution = exif.resolution(across, down, 2) or exif.resolution(
        tags.get(Base.XResolution), tags.get(Base.YResolution), tags.get(Base.ResolutionUnit, 2)
    )
    if is_sideways(tags.get(Base.Orientation)):
        width, height, resolution = height, width, resolution and resolution.turned()
    profile = image.info.get("icc_profile") or None
    if not (profile or grey) and exif.is_adobe_rgb(tags):
        profile = _undated(imagecodecs.cms_profile("adobergb"))
    return Series(
        height=height,
        width=width,
        channels=1 if grey else 3,
        dtype=dtype,
        colour=not grey,
        alpha=alpha,
        profile=srgb_profile() if profile and image.mode == "CMYK" else profile,
        resolution=resolution,
        **more,
    )


def assemble(samples: np.ndarray, series: Series, orientation: int | None) -> Picture:
    samples = upright(np.atleast_3d(samples), orientation)
    return Picture(samples[..., : series.channels], samples[..., -1] if series.alpha else None)


def has_grey_palette(image: Image.Image) -> bool:
    if image.mode != "P" or image.palette is None:
        return False
    layout, data = image.palette.getdata()
    colours = np.frombuffer(bytes(data), np.uint8).reshape(-1, len(layout))[:, :3]
    return not np.ptp(colours, axis=1).any()


def as_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Inks go to sRGB through their profile, if they have one."""
    if image.mode != "CMYK" or not profile:
        return image.convert("RGB")
    ink, screen = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    converted = ImageCms.profileToProfile(image, ink, screen, outputMode="RGB")
    assert converted is not None
    return converted


def srgb_profile() -> bytes:
    return _undated(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())


def _undated(profile: bytes) -> bytes:
    return profile[:24] + bytes.fromhex("07d000010001000000000000") + profile[36:]


def _coded_colour(image: Image.Image) -> dict[str, bytes]:
    """HEIF may name its colour space by numbers, which PNG can hold too. 2 is "unspecified"."""
    named = image.info.get("nclx_profile", {})
    codes = [named.get(key, 2) for key in ("color_primaries", "transfer_characteristics")]
    return {} if 2 in codes or image.info.get("icc_profile") else {"cICP": bytes([*codes, 0, 1])}


def refuse_animation(frames: int) -> None:
    if frames > 1:
        raise SegtoolError(f"an animation of {frames} frames: save it as a TIFF stack")


def write_photo(
    file: IO[bytes], suffix: str, series: Series, samples: np.ndarray, quality: int | None
) -> None:
    """`samples` are uint8, with any alpha last."""
    options = dict(WRITERS[suffix])
    if quality is not None:
        options |= {"quality": quality, "lossless": False}
    image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    if image.has_transparency_data and options["format"] in ("JPEG", "BMP"):
        backdrop = Image.new(image.mode[:-1], image.size, "white")
        backdrop.paste(image, mask=image.getchannel("A"))
        image = backdrop
    elif image.mode == "LA":
        image = image.convert("RGBA")
    dpi = series.resolution and series.resolution.dpi
    fits = dpi and options["format"] in ("JPEG", "BMP") and max(dpi) < 1 << 16
    if fits:
        options["dpi"] = dpi
    tags = exif.for_writing(series, holds_resolution=bool(fits))
    image.save(file, icc_profile=series.profile, exif=tags, **options)


def _count_frames(image: Any) -> int:
    if image.format == "MPO":  # A camera's JPEG, with previews or a gain map after the picture.
        return sum("Multi-Frame" in entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002])
    if image.format == "HEIF":  # One picture is marked as primary, and the others are extras.
        return 1
    return getattr(image, "n_frames", 1)
