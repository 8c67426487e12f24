import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from pictures import copy, photo, read, save
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import IFD, Base

from segtool.errors import SegtoolError
from segtool.images.formats import photo as photo_formats
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_picture
from segtool.images.picture import Picture

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def random_pixels(channels, dtype):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, (9, 7, channels), dtype)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "deep.tif"])
def test_orientation_is_applied(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[274] = orientation
    save(tmp_path / "plain.png", exif=exif)
    if suffix == "deep.tif":
        tifffile.imwrite(path, photo().astype(np.uint16), extratags=[(274, 3, 1, orientation)])
    else:
        save(path, exif=exif, **({} if suffix == "tif" else {"quality": 100}))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "plain.png")))
    assert np.abs(read(path).pixels - upright.astype(float)).mean() < 3
    assert ImageFile(path).series[0].size == upright.shape[:2]


@pytest.mark.parametrize(
    ("name", "mode", "shown"),
    [
        ("a.png", "P", "RGB"),
        ("a.png", "1", "L"),
        ("a.tif", "1", "L"),
        ("a.gif", "P", "RGB"),
        ("a.gif", "L", "L"),
        ("a.tif", "P", "RGB"),
        ("a.tif", "YCbCr", "RGB"),
        ("a.tif", "LAB", "RGB"),
        ("a.bmp", "RGB", "RGB"),
        ("a.jpg", "L", "L"),
        ("a.jpg", "CMYK", "RGB"),
        ("a.tif", "CMYK", "RGB"),
        ("a.avif", "RGB", "RGB"),
    ],
)
def test_modes_and_formats(tmp_path, name, mode, shown):
    image = Image.fromarray(photo()).convert(mode)
    image.save(tmp_path / name, progressive=True)
    picture = read(tmp_path / name)
    expected = np.atleast_3d(image.convert(shown))
    assert picture.pixels.shape == expected.shape
    assert np.abs(picture.pixels - expected.astype(float)).mean() < 5
    assert ImageFile(tmp_path / name).series[0].colour == (shown == "RGB")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_lossless_formats_keep_everything(tmp_path, suffix, dtype, channels, has_alpha):
    alpha = random_pixels(1, dtype)[::-1, :, 0] if has_alpha else None
    picture, path = Picture(random_pixels(channels, dtype), alpha), tmp_path / f"a{suffix}"
    write_picture(path, picture)
    back = read(path)
    np.testing.assert_array_equal(back.pixels, picture.pixels, strict=True)
    np.testing.assert_array_equal(back.alpha, alpha, strict=True)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize("source", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_profile_exif_and_resolution_survive_less_orientation_and_thumbnail(
    tmp_path, source, suffix
):
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Orientation: 6, 282: 300, 283: 150, 296: 2})
    exif[IFD.Exif] = {Base.ExposureTime: 0.25, Base.ExifImageWidth: 48, Base.MakerNote: b"secret"}
    exif[IFD.GPSInfo] = {1: "N"}
    path = save(tmp_path / f"a.{source}", exif=exif.tobytes(), dpi=(300, 150), icc_profile=PROFILE)
    with Image.open(copy(path, tmp_path / f"b.{suffix}")) as image:
        tags = image.getexif()
        assert (image.size, image.info["icc_profile"]) == ((40, 48), PROFILE)
        assert (tags[Base.Make], tags.get(Base.Orientation, 1)) == ("Acme", 1)
        assert tags.get_ifd(IFD.Exif) == exif[IFD.Exif] | {Base.ExifImageWidth: 40}
        assert tags.get_ifd(IFD.GPSInfo) == {1: "N"}
        dpi = image.info.get("dpi") or (tags[282], tags[283])
        assert [*map(float, dpi)] == pytest.approx([150, 300], abs=0.02)


def test_the_old_thumbnail_is_left_behind(tmp_path):
    thumbnail = b"\xff\xd8 the uncropped picture"
    first = struct.pack("<H HHI4s I", 1, Base.Make, 2, 4, b"Acm", 26)
    second = struct.pack("<H HHII HHII I", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    path = save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail)
    assert Image.open(path).getexif().get_ifd(IFD.IFD1)
    written = copy(path, tmp_path / "b.jpg").read_bytes()
    assert b"Acm" in written and thumbnail not in written


def test_quality_is_for_lossy_formats(tmp_path):
    source = save(tmp_path / "a.png")
    for suffix in "jpg", "webp", "avif":
        low, high = (copy(source, tmp_path / f"{q}.{suffix}", q).stat().st_size for q in (20, 95))
        assert low < high
    with pytest.raises(SegtoolError, match="not png"):
        copy(source, tmp_path / "b.png", 50)


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".bmp", ".gif"])
def test_12_bit_data_is_not_black_in_an_8_bit_format(tmp_path, suffix):
    pixels = photo().astype(np.uint16) * 16
    pixels[:4, :4], pixels[9, 9] = np.arange(4000, 4048).reshape(4, 4, 3), 65535
    write_picture(tmp_path / f"a{suffix}", Picture(pixels, np.full((40, 48), 65535, np.uint16)))
    assert np.abs(read(tmp_path / f"a{suffix}").pixels - (pixels / 16).clip(0, 255)).mean() < 4


def png_with(path, name, content, damage=0):
    data, checksum = imagecodecs.png_encode(photo()), zlib.crc32(name + content) ^ damage
    chunk = len(content).to_bytes(4) + name + content + checksum.to_bytes(4)
    path.write_bytes(data[:33] + chunk + data[33:])
    return path


def test_png_gamma_is_carried(tmp_path):
    source = png_with(tmp_path / "a.png", b"gAMA", (100_000).to_bytes(4))
    assert Image.open(copy(source, tmp_path / "b.png")).info["gamma"] == 1


def test_what_a_viewer_opens_is_read(tmp_path):
    jpeg = save(tmp_path / "a.jpg")
    whole = read(jpeg).pixels
    jpeg.write_bytes(jpeg.read_bytes()[:-2])
    np.testing.assert_array_equal(read(jpeg).pixels, whole)
    for chunk in (b"zTXt", b"a\0\0" + zlib.compress(bytes(2 << 20))), (b"tEXt", b"a\0b", 1):
        np.testing.assert_array_equal(read(png_with(tmp_path / "a.png", *chunk)).pixels, photo())


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp"])
def test_a_grey_palette_stays_grey(tmp_path, name):
    image = Image.fromarray(photo()[..., 0]).convert("RGB").quantize(16)
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name).pixels, np.atleast_3d(image.convert("L")))


def test_hidden_values_are_continued_from_their_surroundings(tmp_path):
    pixels = np.dstack([photo(), np.full((40, 48), 255, np.uint8)])
    pixels[:21, :, 3] = 0
    first = read(save(tmp_path / "a.png", pixels)).filled()
    pixels[:21, :, :3] = 255
    np.testing.assert_array_equal(read(save(tmp_path / "b.png", pixels)).filled(), first)
    np.testing.assert_array_equal(first[21:], photo()[21:])
    assert np.abs(first[20] - first[21].astype(float)).mean() < 6


def test_a_transparent_palette_entry_becomes_alpha(tmp_path):
    image = Image.fromarray(photo()).quantize(4)
    for name in "a.png", "a.gif":
        image.save(tmp_path / name, transparency=2)
        np.testing.assert_array_equal(read(tmp_path / name).alpha == 0, np.asarray(image) == 2)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animations_are_refused(tmp_path, name):
    save(tmp_path / name, save_all=True, append_images=[Image.fromarray(photo(place=1))])
    with pytest.raises(SegtoolError, match="animation of 2 frames"):
        read(tmp_path / name)


def test_a_thumbnail_is_not_a_frame(tmp_path):
    save(tmp_path / "a.jpg", format="MPO", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(photo())
        tiff.write(photo(8, 8), subfiletype=1)
    assert read(tmp_path / "a.jpg").size == read(tmp_path / "a.tif").size == (40, 48)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 1_000_000])
def test_the_pixel_limit_is_judged_from_the_header(tmp_path, side):
    data = bytearray(imagecodecs.png_encode(photo()))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(SegtoolError, match="limit of 500,000,000 pixels"):
        read(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "gif"])
def test_a_cut_off_file_is_named(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}")
    whole = path.read_bytes()
    for length in 0, 10, len(whole) // 2:
        path.write_bytes(whole[:length])
        with pytest.raises(SegtoolError, match=f"a.{suffix}: (damaged|not an image)"):
            read(path)


def test_heic_is_read_with_its_extra_and_names_it_without(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif").register_heif_opener()
    pytest.importorskip("pillow_heif")
    views = {"save_all": True, "append_images": [Image.fromarray(photo())], "primary_index": 1}
    path = save(tmp_path / "a.HEIC", photo(place=3), quality=95, **views)
    assert np.abs(read(path).pixels - photo().astype(float)).mean() < 4
    monkeypatch.setattr(photo_formats, "find_spec", lambda name: None)
    with pytest.raises(SegtoolError, match=r"segtool\[heic\]"):
        read(path)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_png_of_many_strips_is_one_valid_stream(tmp_path, dtype, channels):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(1100, 999, channels))
    write_picture(tmp_path / "a.png", Picture(pixels.astype(dtype)))
    found = imagecodecs.png_decode((tmp_path / "a.png").read_bytes())
    assert found.dtype == dtype and np.array_equal(np.atleast_3d(found), pixels)
