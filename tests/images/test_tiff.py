"""A TIFF that is read and written again is the same to tifffile."""

from operator import attrgetter

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pictures import copy, photo, read, save_tiff
from PIL import Image

from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image

RAMP = np.arange(256, dtype=np.uint16) * 257
GEO = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True)]


def values(shape, dtype="uint16"):
    return np.random.default_rng(0).uniform(1, 120, shape).astype(dtype)


def contents(path):
    layout = attrgetter(
        "photometric", "extrasamples", "planarconfig", "resolution", "resolutionunit"
    )
    with tifffile.TiffFile(path) as tiff:
        return [
            (s.kind, s.axes, s.shape, s.dtype, s.asarray().tobytes(), *layout(s.keyframe))
            for s in tiff.series
        ]


def round_trip(source):
    written = copy(source, source.with_name("copy.tif"))
    assert contents(written) == contents(source)
    return written


@given(
    dtype=st.sampled_from(["uint8", "int8", "uint16", "int16", "int32", "float32", "float64"]),
    axes=st.sampled_from(["YX", "YXS", "SYX", "ZYX", "CYX", "CZYX", "TCZYX", "TZCYX", "ZYXS"]),
    sizes=st.lists(st.integers(2, 5), min_size=5, max_size=5),
    dialect=st.sampled_from(["shaped", "ome", "plain"]),
    byteorder=st.sampled_from("<>"),
    storage=st.sampled_from([{}, {"compression": "lzw"}, {"bigtiff": True}, {"tile": (16, 16)}]),
)
def test_shape_type_axes_and_values(tmp_path, dtype, axes, sizes, dialect, byteorder, storage):
    data = values(sizes[: len(axes)], dtype)
    source = save_tiff(
        tmp_path / "a.tif",
        data,
        photometric="minisblack",
        planarconfig={"YXS": "contig", "SYX": "separate"}.get(axes[-3:]),
        metadata=None if dialect == "plain" else {"axes": axes},
        ome=dialect == "ome",
        byteorder=byteorder,
        **storage,
    )
    round_trip(source)
    if dialect != "plain":  # A plane has all of its channels, whichever way they are stored.
        named = axes.replace("S", "C")
        data = data if "C" in named else data[..., None]
        planes = np.moveaxis(data, (named + "C").index("C"), -1)
        planes = planes.reshape(-1, *planes.shape[-3:])
        file = ImageFile(source)
        np.testing.assert_array_equal([file.read(i).pixels for i in range(len(file))], planes)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("byteorder", "<>")
def test_an_imagej_hyperstack_keeps_its_calibration(tmp_path, truncate, byteorder):
    facts = {"axes": "TZCYX", "spacing": 0.5, "unit": "um", "finterval": 2, "Info": "größe"}
    facts["LUTs"] = [np.tile(np.arange(256, dtype=np.uint8), (3, 1))] * 2
    options = {"imagej": True, "resolution": (4.5, 2), "truncate": truncate, "byteorder": byteorder}
    source = save_tiff(tmp_path / "a.tif", values((2, 3, 2, 5, 7)), metadata=facts, **options)
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(round_trip(source)) as after:
        np.testing.assert_equal(after.imagej_metadata, before.imagej_metadata)
        assert after.pages.first.resolution == (4.5, 2)
        assert after.series[0].dataoffset, "ImageJ reads a stack as one run of bytes"


def test_ome_keeps_its_images_and_sizes_and_forgets_the_old_file(tmp_path):
    facts = {"axes": "CZYX", "PhysicalSizeX": 0.25, "Channel": {"Name": ["DAPI", "GFP"]}}
    with tifffile.TiffWriter(source := tmp_path / "a.ome.tif") as tiff:
        tiff.write(values((2, 3, 8, 8)), metadata=facts, photometric="minisblack", subifds=1)
        tiff.write(values((2, 3, 4, 4)), subfiletype=1, photometric="minisblack")
        tiff.write(photo(), metadata={"Name": "Übersicht"})
    xml = tifffile.tiffcomment(round_trip(source))
    assert 'PhysicalSizeX="0.25"' in xml and "DAPI" in xml and "bersicht" in xml
    assert "urn:uuid" not in xml


def test_a_file_of_an_ome_set_stands_for_its_own_pages(tmp_path):
    places = "".join(
        f'<TiffData FirstZ="{z}" IFD="0"><UUID FileName="{z}.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in (0, 1)
    )
    sizes = 'SizeX="4" SizeY="4" SizeZ="2" SizeC="1" SizeT="1" DimensionOrder="XYZCT"'
    for z in 0, 1:
        xml = f'<OME UUID="urn:uuid:{z}"><Image><Pixels {sizes}>{places}</Pixels></Image></OME>'
        save_tiff(tmp_path / f"{z}.tif", values((4, 4)) + z, description=xml, metadata=None)
    assert tifffile.imread(tmp_path / "1.tif").shape == (2, 4, 4)
    assert len(ImageFile(tmp_path / "1.tif")) == 1
    np.testing.assert_array_equal(read(tmp_path / "1.tif").pixels[..., 0], values((4, 4)) + 1)


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_of_different_sizes_keep_their_order(tmp_path, metadata):
    with tifffile.TiffWriter(source := tmp_path / "a.tif") as tiff:
        for i, side in enumerate([64, 32, 64, 64]):
            tiff.write(values((side, side)) + i, metadata=metadata)
    with tifffile.TiffFile(round_trip(source)) as tiff:
        assert [page.asarray().min() for page in tiff.pages] == [1, 2, 3, 4]


def test_georeferencing_no_data_and_the_mask_survive_and_overviews_are_no_frames(tmp_path):
    data, mask = values((32, 32), "float32"), np.tri(32, dtype=bool)
    data[-1, :3] = -3.4e38, np.nan, np.inf
    tags = [*GEO, (42113, "s", 0, "-3.39999999999999996e+38", True)]
    with tifffile.TiffWriter(source := tmp_path / "a.tif", byteorder=">") as tiff:
        tiff.write(data, extratags=tags, metadata=None, resolution=(9, 3), resolutionunit=3)
        tiff.write(mask, photometric="mask", subfiletype=4, metadata=None)
        tiff.write(data[::2, ::2], subfiletype=1, metadata=None)
        tiff.write(mask[::2, ::2], photometric="mask", subfiletype=5, metadata=None)
    assert len(ImageFile(source)) == 1
    assert read(source).missing.sum() == (~mask).sum() + 3
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(round_trip(source)) as after:
        for code in 282, 283, 296, 33550, 33922, 42113:
            assert after.pages[0].tags[code].value == before.pages[0].tags[code].value
        assert after.pages[1].is_mask and len(after.pages) == 2


@pytest.mark.parametrize(
    ("extras", "channels"), [([0], 4), ([2], 3), ([0, 2], 4), ([2, 0], 4), ([0, 0, 0], 6)]
)
def test_only_a_sample_that_says_so_is_alpha(tmp_path, extras, channels):
    data = values((5, 6, 3 + len(extras)))
    source = save_tiff(
        tmp_path / "a.tif",
        data,
        photometric="rgb",
        extrasamples=extras,
        planarconfig="contig",
        metadata=None,
    )
    picture = read(round_trip(source))
    assert picture.channels == channels
    alpha = data[..., 3 + extras.index(2)] if 2 in extras else None
    np.testing.assert_array_equal(picture.alpha, alpha)


def test_premultiplied_colours_are_straightened_only_for_another_format(tmp_path):
    data = np.full((2, 2, 4), [10, 20, 30, 51], np.uint8)
    source = save_tiff(tmp_path / "a.tif", data, photometric="rgb", extrasamples=["assocalpha"])
    round_trip(source)
    assert read(copy(source, tmp_path / "a.png")).pixels[0, 0].tolist() == [50, 100, 150]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_white_is_zero_is_seen_as_shown_and_written_as_stored(tmp_path, dtype):
    source = save_tiff(tmp_path / "a.tif", np.array([[0, 9]], dtype), photometric="miniswhite")
    white, darker = read(round_trip(source)).pixels.ravel()
    assert white - darker == 9


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
def test_one_bit_becomes_eight(tmp_path, photometric):
    source = save_tiff(
        tmp_path / "a.tif", np.array([[False, True]]), photometric=photometric, software="a scanner"
    )
    expected = [255, 0] if photometric == "miniswhite" else [0, 255]
    assert tifffile.imread(copy(source, tmp_path / "b.tif")).ravel().tolist() == expected


@pytest.mark.parametrize("tint", [(1, 1, 1), (0, 1, 0)])
def test_a_ramp_palette_only_tints_one_channel_of_measurements(tmp_path, tint):
    data, colormap = photo()[..., 0], np.outer(tint, RAMP).astype(np.uint16)
    source = save_tiff(tmp_path / "a.tif", data, photometric="palette", colormap=colormap)
    np.testing.assert_array_equal(read(source).pixels[..., 0], data)
    with tifffile.TiffFile(round_trip(source)) as tiff:
        np.testing.assert_array_equal(tiff.pages.first.colormap, colormap)
    shown = Image.open(copy(source, tmp_path / "a.png"))
    assert shown.mode == ("L" if all(tint) else "RGB")
    np.testing.assert_array_equal(shown.convert("RGB"), Image.open(source).convert("RGB"))


def test_any_other_palette_is_read_as_its_colours_and_written_as_its_entries(tmp_path):
    Image.fromarray(photo()).quantize(200).save(source := tmp_path / "a.tif")
    np.testing.assert_array_equal(read(source).pixels, Image.open(source).convert("RGB"))
    written = Image.open(copy(source, tmp_path / "b.tif"))
    assert written.mode == "P"
    np.testing.assert_array_equal(written.convert("RGB"), read(source).pixels)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}, {"metadata": None}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_that_was_cut_short_is_refused(tmp_path, options, compression):
    source = save_tiff(tmp_path / "a.tif", values((6, 32, 32)), compression=compression, **options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    with pytest.raises(SegtoolError, match="damaged"):
        copy(source, tmp_path / "b.tif")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_what_a_format_cannot_hold_is_named_before_any_work(tmp_path):
    for shape, axes, message in ((5, 6, 7), "ZYX", "5 planes"), ((2, 6, 7), "CYX", "2 channels"):
        file = ImageFile(save_tiff(tmp_path / "a.tif", values(shape), metadata={"axes": axes}))
        with pytest.raises(SegtoolError, match=f"only TIFF and FITS hold {message}"):
            write_image(tmp_path / "b.png", file.series, map(pytest.fail, "x"))
    with pytest.raises(SegtoolError, match="complex64, not real"):
        read(save_tiff(tmp_path / "a.tif", np.zeros((4, 4), np.complex64)))


def test_floats_are_stretched_into_a_png_and_no_data_is_transparent(tmp_path):
    data = np.linspace(0, 1, 400, dtype=np.float32).reshape(20, 20)
    data[3, 4] = np.nan
    shown = read(copy(save_tiff(tmp_path / "a.tif", data), tmp_path / "a.png"))
    np.testing.assert_array_equal(shown.alpha == 0, np.isnan(data))
    assert np.nanmax(np.abs(shown.pixels[..., 0] / 65535 - data)) < 1e-4
