"""At strength 0, a file's stored values and its metadata come back as they were."""

import colorsys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pictures import TINY, copy, photo, random_model, save, save_tiff
from PIL import Image, ImageCms

from segtool.errors import SegtoolError
from segtool.images.formats.pixel_size import pixel_size
from segtool.images.formats.read import ImageFile
from segtool.inference.jobs import Job
from segtool.inference.predictor import Predictor
from segtool.tasks.head import Options

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:a fourth channel")
RAMP = np.arange(256)
HUES = np.array([colorsys.hsv_to_rgb(i / 19, 1, 1) for i in range(16)]).T
LUTS = {
    "green": np.outer([0, 257, 0], RAMP),
    "stepped": HUES.repeat(16, 1) * 65535,
    "jumbled, with colours twice": np.random.default_rng(0).integers(65535, size=(3, 99))[
        :, RAMP % 99
    ],
}


def unchanged(source, name="out.tif", **options):
    predictor = Predictor(random_model("default", *TINY), Options(strength=0, **options))
    predictor.write(Job(source, out := source.with_name(name)))
    return out


def numbers(shape, dtype, seed=0):
    """With plenty of zeros, as in alpha, and a hot pixel."""
    rng, top = np.random.default_rng(seed), 255 if dtype == "uint8" else 3000
    values = rng.integers(top, size=shape) * (rng.random(shape) > 0.3)
    values.flat[0] = 255 if dtype == "uint8" else 30000
    return values.astype(dtype)


@given(
    layout=st.sampled_from(
        [
            *[((9, 11), {"photometric": kind}) for kind in ("minisblack", "miniswhite")],
            (
                (9, 11),
                {"photometric": "miniswhite", "description": "ImageJ=1.54f\n", "metadata": None},
            ),
            *[
                (shape, {})
                for shape in [(9, 11, 3), (9, 11, 4), (3, 9, 11), (4, 9, 11), (2, 4, 9, 11)]
            ],
            *[((4, 9, 11), {"metadata": {"axes": axes}}) for axes in ("ZYX", "CYX")],
            ((9, 11, 4), {"photometric": "rgb", "metadata": None}),
            ((9, 11, 4), {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
            ((9, 11, 2), {"photometric": "minisblack", "extrasamples": ["unassalpha"]}),
            ((2, 3, 9, 11), {"ome": True, "photometric": "minisblack"}),
        ]
    ),
    dtype=st.sampled_from(["uint8", "uint16", "int16", "int32", "float32", "float64"]),
    seed=st.integers(0, 99),
)
def test_every_value_of_a_tiff_comes_back(tmp_path, layout, dtype, seed):
    stored = numbers(layout[0], dtype, seed) / (7 if "float" in dtype else 1)
    source = save_tiff(tmp_path / "a.tif", stored := stored.astype(dtype), **layout[1])
    np.testing.assert_array_equal(tifffile.imread(unchanged(source)), stored, strict=True)


@given(st.sampled_from(["uint8", "uint16"]), st.integers(1, 4), st.integers(0, 99))
def test_every_value_of_a_png_comes_back(tmp_path, dtype, channels, seed):
    stored = numbers((9, 11, channels), dtype, seed).squeeze()
    (source := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(stored))
    written = imagecodecs.png_decode(unchanged(source, "out.png").read_bytes())
    np.testing.assert_array_equal(written, stored, strict=True)


@pytest.mark.parametrize("suffix", [".webp", ".bmp", ".jpg", ".gif"])
def test_every_value_of_a_photograph_comes_back(tmp_path, suffix):
    source = save(tmp_path / f"a{suffix}")
    ours, theirs = Image.open(unchanged(source, "out.png")), Image.open(source).convert("RGB")
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("lut", LUTS)
@pytest.mark.parametrize("imagej", [False, True])
def test_a_lut_loses_no_level(tmp_path, lut, imagej):
    stored, options = (
        RAMP.astype(np.uint8).reshape(16, 16),
        {"colormap": LUTS[lut].astype(np.uint16)},
    )
    source = save_tiff(tmp_path / "a.tif", stored, imagej=imagej, photometric="palette", **options)
    np.testing.assert_array_equal(tifffile.imread(unchanged(source)), stored)
    assert ImageFile(source).series[0].channels == (3 if "jumbled" in lut else 1)


@pytest.mark.parametrize(
    ("shape", "axes", "planes", "channels"),
    [
        ((9, 11, 4), None, 1, 4),
        ((9, 11, 4), "YXC", 1, 4),
        ((4, 9, 11), "CYX", 1, 4),
        ((3, 9, 11), "ZYX", 3, 1),
        ((2, 4, 9, 11), "TZYX", 8, 1),
    ],
)
def test_named_axes_and_stains_come_before_tifffiles_tags(tmp_path, shape, axes, planes, channels):
    metadata = {"axes": axes} if axes else {}
    (series,) = ImageFile(
        save_tiff(tmp_path / "a.tif", numbers(shape, "uint16"), metadata=metadata)
    ).series
    assert (series.planes, series.channels, series.alpha) == (planes, channels, False)


@pytest.mark.parametrize("storage", [{"compression": "lzw"}, {"tile": (16, 16)}, {}])
def test_a_cut_off_picture_is_never_padded(tmp_path, monkeypatch, storage):
    source = save_tiff(tmp_path / "a.tif", numbers((64, 64), "uint16"), **storage)
    source.write_bytes(source.read_bytes()[:-9])
    monkeypatch.setattr(tifffile.TiffPage, "asarray", lambda page: np.zeros(page.shape, page.dtype))
    with pytest.raises(SegtoolError, match="ends before its last pixel"):
        ImageFile(source).read()


def test_each_frame_keeps_its_own_text_unless_it_is_stripped(tmp_path):
    texts = [f"frameNumbers = {i + 1}\nframeTimestamps_sec = {i / 30}" for i in range(6)]
    with tifffile.TiffWriter(source := tmp_path / "a.tif") as tiff:
        for text in texts:
            tiff.write(
                numbers((9, 11), "int16"), description=text, software="SI.x = 1", metadata=None
            )
    with tifffile.TiffFile(unchanged(source)) as tiff:
        assert [page.aspage().description for page in tiff.pages] == texts and tiff.is_scanimage
        np.testing.assert_array_equal(tiff.asarray(), tifffile.imread(source))
    assert b"frame" not in unchanged(source, strip=True).read_bytes()


def test_imagejs_lut_for_16_bits_and_a_position_are_kept(tmp_path):
    tags, lut = [(286, 5, 1, (3, 2), True)], LUTS["green"].astype(np.uint16)
    source = save_tiff(
        tmp_path / "a.tif", numbers((9, 11), "uint16"), imagej=True, colormap=lut, extratags=tags
    )
    with tifffile.TiffFile(unchanged(source)) as tiff:
        assert tiff.pages.first.tags.valueof(286) == (3, 2)
        np.testing.assert_array_equal(tiff.pages.first.colormap, lut)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_slice_that_was_saved_out_of_a_stack_is_whole_and_calibrated(tmp_path, compression):
    facts = {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "ZYX", "unit": "nm"}}
    stack = save_tiff(tmp_path / "a.tif", numbers((6, 64, 64), "uint16"), **facts)
    Image.open(stack).save(
        source := tmp_path / "b.tif",
        compression=compression,
        resolution=2,
        description=tifffile.tiffcomment(stack),
    )
    np.testing.assert_array_equal(
        tifffile.imread(out := unchanged(source)), tifffile.imread(stack)[0]
    )
    assert pixel_size(ImageFile(out)) == (0.25, "nm", 1)


@pytest.mark.parametrize("holds_the_xml", [True, False])
def test_a_member_of_an_ome_set_keeps_its_pixel_size_and_leaves_the_set(tmp_path, holds_the_xml):
    places = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{t}.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in (0, 1)
    )
    sizes = 'SizeX="11" SizeY="9" SizeC="1" SizeZ="1" SizeT="2" PhysicalSizeX="2" PhysicalSizeY="3"'
    whole = f'<Image><Pixels DimensionOrder="XYCZT" {sizes}><Channel/>{places}</Pixels></Image>'
    for t, inside in enumerate(
        [whole, whole if holds_the_xml else '<BinaryOnly MetadataFile="0.tif"/>']
    ):
        xml = f'<OME UUID="urn:uuid:{t}">{inside}</OME>'
        save_tiff(
            tmp_path / f"{t}.tif", numbers((9, 11), "uint16", t), description=xml, metadata=None
        )
    out = unchanged(tmp_path / "1.tif")
    np.testing.assert_array_equal(tifffile.imread(out), numbers((9, 11), "uint16", 1))
    assert pixel_size(ImageFile(out)).area == pixel_size(ImageFile(tmp_path / "1.tif")).area == 6


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_accents_in_exif_survive_and_strip_removes_it_all(segtool, model_file, suffix):
    name, tags = "José 山田".encode(), Image.Exif()
    tags.update({0x013B: name, 0x8769: {0xA430: name}, 0x8825: {1: "N"}})
    command = "reconstruct", save(Path("a.jpg"), exif=tags), "--model", model_file, "--out"
    segtool(*command, f"b{suffix}"), segtool(*command, f"c{suffix}", "--strip")
    assert Path(f"b{suffix}").read_bytes().count(name) == 2
    assert (
        name not in Path(f"c{suffix}").read_bytes()
        and 0x8825 not in Image.open(f"c{suffix}").getexif()
    )


def test_a_stripped_hyperstack_keeps_its_axes(tmp_path):
    facts = {"axes": "ZCYX", "unit": "nm", "Info": "patient"}
    for dialect in "imagej", "ome":
        source = save_tiff(
            tmp_path / "a.tif", numbers((5, 2, 9, 11), "uint16"), metadata=facts, **{dialect: True}
        )
        with tifffile.TiffFile(out := unchanged(source, strip=True)) as tiff:
            assert tiff.series[0].axes == "ZCYX" and b"patient" not in out.read_bytes()


def test_a_colour_space_with_no_profile_is_still_named(tmp_path):
    tags = Image.Exif()
    tags[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    assert Image.open(copy(save(tmp_path / "a.jpg", exif=tags), tmp_path / "a.png")).info[
        "icc_profile"
    ]
    pytest.importorskip("pillow_heif").register_heif_opener()
    coded = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    source = save(tmp_path / "b.heic", save_nclx_profile=True, full_range_flag=1, **coded)
    assert b"cICP\x09\x10\x00\x01" in copy(source, tmp_path / "b.png").read_bytes()


def test_a_profile_of_another_colour_space_is_left_out(tmp_path):
    grey, rgb = imagecodecs.cms_profile("gray", gamma=1.0), ImageCms.createProfile("sRGB")
    source = save(tmp_path / "a.png", photo()[..., 0], icc_profile=grey)
    assert Image.open(copy(source, tmp_path / "b.jpg")).info["icc_profile"] == grey
    assert not Image.open(copy(source, tmp_path / "b.webp")).info.get("icc_profile")
    Image.open(source).convert("P").save(
        source, icc_profile=ImageCms.ImageCmsProfile(rgb).tobytes()
    )
    assert not Image.open(copy(source, tmp_path / "b.png")).info.get("icc_profile")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
def test_pillows_own_limit_is_neither_changed_nor_applied(tmp_path, monkeypatch, suffix):
    assert Image.MAX_IMAGE_PIXELS < 100_000_000
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert ImageFile(save(tmp_path / f"a{suffix}")).read().size == (40, 48)
    assert Image.MAX_IMAGE_PIXELS == 10
