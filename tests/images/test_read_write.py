import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from pictures import photo, save
from PIL import Image, ImageCms, ImageOps

from segtool.errors import SegtoolError
from segtool.images import read
from segtool.images.picture import Picture
from segtool.images.read import read_header, read_picture
from segtool.images.write import write_picture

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
    assert np.abs(read_picture(path).pixels - upright.astype(float)).mean() < 3
    assert read_header(path).size == upright.shape[:2]


@pytest.mark.parametrize(
    ("name", "mode", "shown"),
    [
        ("a.png", "P", "RGB"),
        ("a.png", "1", "L"),
        ("a.tif", "1", "L"),
        ("a.gif", "P", "RGB"),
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
    picture = read_picture(tmp_path / name)
    expected = np.atleast_3d(image.convert(shown))
    assert picture.pixels.shape == expected.shape
    assert np.abs(picture.pixels - expected.astype(float)).mean() < 5
    assert read_header(tmp_path / name).grey == (shown == "L")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_lossless_formats_keep_everything(tmp_path, suffix, dtype, channels, has_alpha):
    alpha = random_pixels(1, dtype)[::-1, :, 0] if has_alpha else None
    picture, path = Picture(random_pixels(channels, dtype), alpha, PROFILE), tmp_path / f"a{suffix}"
    write_picture(path, picture)
    back = read_picture(path)
    np.testing.assert_array_equal(back.with_alpha(), picture.with_alpha(), strict=True)
    assert back.profile == PROFILE
    assert read_header(path).grey == (channels == 1)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".bmp", ".gif"])
def test_12_bit_data_is_not_black_in_an_8_bit_format(tmp_path, suffix):
    pixels = photo().astype(np.uint16) * 16
    write_picture(tmp_path / f"a{suffix}", Picture(pixels, np.full((40, 48), 65535, np.uint16)))
    assert np.abs(read_picture(tmp_path / f"a{suffix}").pixels - photo().astype(float)).mean() < 4


def test_png_gamma_is_carried(tmp_path):
    write_picture(tmp_path / "a.png", Picture(photo(), png_colour={"gAMA": (100_000).to_bytes(4)}))
    write_picture(tmp_path / "b.png", read_picture(tmp_path / "a.png"))
    assert Image.open(tmp_path / "b.png").info["gamma"] == 1


@pytest.mark.parametrize(
    "options", [{"byteorder": ">"}, {"planarconfig": "separate"}, {"compression": "lzw"}]
)
def test_deep_tiff_layouts(tmp_path, options):
    pixels = random_pixels(3, np.uint16)
    stored = np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif").pixels, pixels, strict=True)


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 2), np.uint16), photometric="miniswhite")
    assert read_picture(tmp_path / "a.tif").pixels.min() == 65535


def test_colours_hidden_under_alpha_are_gone(tmp_path):
    pixels = np.dstack([photo(), np.full((40, 48), 255, np.uint8)])
    pixels[:20, :, 3] = 0
    first = read_picture(save(tmp_path / "a.png", pixels))
    pixels[:20, :, :3] = 255
    second = read_picture(save(tmp_path / "b.png", pixels))
    np.testing.assert_array_equal(first.with_alpha(), second.with_alpha())
    np.testing.assert_array_equal(first.with_alpha()[20:], pixels[20:])


def test_a_transparent_palette_entry_becomes_alpha(tmp_path):
    image = Image.fromarray(photo()).quantize(4)
    for name in "a.png", "a.gif":
        image.save(tmp_path / name, transparency=2)
        np.testing.assert_array_equal(
            read_picture(tmp_path / name).alpha == 0, np.asarray(image) == 2
        )


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.tif"])
def test_several_frames_are_refused(tmp_path, name):
    save(tmp_path / name, save_all=True, append_images=[Image.fromarray(photo(place=1))])
    with pytest.raises(SegtoolError, match="holds 2 frames"):
        read_picture(tmp_path / name)


def test_a_thumbnail_is_not_a_frame(tmp_path):
    save(tmp_path / "a.jpg", format="MPO", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(photo())
        tiff.write(photo(8, 8), subfiletype=1)
    assert (
        read_picture(tmp_path / "a.jpg").size == read_picture(tmp_path / "a.tif").size == (40, 48)
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 1_000_000])
def test_the_pixel_limit_is_judged_from_the_header(tmp_path, side):
    data = bytearray(imagecodecs.png_encode(photo()))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(SegtoolError, match="limit of 500,000,000 pixels"):
        read_picture(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "gif"])
def test_a_cut_off_file_is_named(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}")
    whole = path.read_bytes()
    for length in 0, 10, len(whole) // 2:
        path.write_bytes(whole[:length])
        with pytest.raises(SegtoolError, match=f"a.{suffix}: (damaged|not an image)"):
            read_picture(path)


def test_float_tiff_is_refused_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((4, 4), np.float32))
    with pytest.raises(SegtoolError, match="float32"):
        read_picture(tmp_path / "a.tif")


def test_heic_is_read_with_its_extra_and_names_it_without(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif")
    path = save(tmp_path / "a.HEIC", quality=95)
    assert np.abs(read_picture(path).pixels - photo().astype(float)).mean() < 4
    monkeypatch.setattr(read, "_FORMATS", ["PNG"])
    with pytest.raises(SegtoolError, match=r"segtool\[heic\]"):
        read_picture(path)
