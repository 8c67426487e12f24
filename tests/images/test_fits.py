"""FITS files come back as astropy wrote them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from pictures import photo, save_tiff

from segtool.images.formats import suffixes
from segtool.images.formats.read import ImageFile

TYPES = "uint8 int8 int16 uint16 int32 uint32 int64 uint64 float32 float64"


def values(dtype, shape=(6, 8)):
    rng = np.random.default_rng(0)
    if dtype[0] == "f":
        return rng.normal(0, 1e3, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def copied(segtool, source="a.fits", out="b.fits", *more):
    done = segtool("denoise", source, "--steps", 0, "--strength", 0, "--out", out, *more)
    assert done.code == 0, done.err
    return out


@pytest.mark.parametrize("dtype", TYPES.split())
@pytest.mark.parametrize("shape", [(6, 8), (3, 6, 8), (2, 1, 6, 8)])
def test_values_and_header_come_back(segtool, dtype, shape):
    header = fits.Header({"OBJECT": "M 31", "CRVAL1": 10.68, "HISTORY": "dark subtracted"})
    fits.writeto("a.fits", given := values(dtype, shape), header, checksum=True)
    with fits.open(copied(segtool), checksum=True) as units:
        units.verify("exception")
        np.testing.assert_array_equal(units[0].data, given, strict=False)
        assert units[0].data.dtype.name == dtype
        assert all(str(header[key]) in str(units[0].header[key]) for key in header)


def test_every_image_and_table_stays_in_its_place(segtool):
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5, 2])], name="STARS")
    first, second = (fits.ImageHDU(values(t), name=t) for t in ("float32", "uint16"))
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": "small"}))
    fits.HDUList([primary, first, table, second, table.copy()]).writeto("a.fits")
    with fits.open(copied(segtool)) as units:
        for name in "float32", "uint16":
            del units[name].header["HISTORY"]
        assert fits.FITSDiff("a.fits", units, ignore_comments=["*"]).identical
    assert "TELESCOP" not in fits.getheader(copied(segtool, "a.fits", "c.fits", "--strip"))


def test_errors_and_flags_are_not_denoised(segtool):
    units = [fits.ImageHDU(values("int16"), name=name) for name in ("SCI", "ERR", "DQ", "VAR_FLAT")]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto("a.fits")
    assert len(ImageFile(Path("a.fits"))) == 1
    assert segtool("denoise", "a.fits", "--steps", 0, "--out", "b.fits").code == 0
    for unit in units[1:]:
        np.testing.assert_array_equal(fits.getdata("b.fits", unit.name), unit.data)


def test_three_frames_do_not_come_back_as_colours(segtool):
    save_tiff(Path("a.tif"), values("uint16", (3, 6, 8)), imagej=True, metadata={"axes": "TYX"})
    assert len(ImageFile(Path(copied(segtool, "a.tif")))) == 3


def test_scaled_and_blank_values_are_read_as_they_are_meant(segtool):
    stored = np.array([[1, 2], [-99, 4]], np.int16)
    for name, scale in ("a.fits", 0.5), ("c.fits", 1):
        unit = fits.PrimaryHDU(stored)
        unit.header.update(BSCALE=scale, BLANK=-99)
        unit.writeto(name)
        assert ImageFile(Path(name)).read().missing[..., 0].tolist() == (stored < 0).tolist()
        out = copied(segtool, name, f"new-{name}")
        np.testing.assert_array_equal(
            fits.getdata(out), np.where(stored < 0, np.nan, scale * stored)
        )


def test_a_bayer_frame_is_four_channels_and_a_frame_again(segtool):
    fits.writeto("a.fits", given := values("uint16"), fits.Header({"BAYERPAT": "RGGB"}))
    np.testing.assert_array_equal(ImageFile(Path("a.fits")).read().pixels[..., 1], given[::2, 1::2])
    np.testing.assert_array_equal(fits.getdata(copied(segtool)), given)


def test_it_converts_to_and_from_tiff_and_reads_compressed_tiles(segtool):
    save_tiff(Path("a.tif"), photo())
    back = copied(segtool, copied(segtool, "a.tif"), "c.tif")
    np.testing.assert_array_equal(tifffile.imread(back), photo())
    fits.CompImageHDU(given := values("int16", (5, 6, 8))).writeto("d.fits.fz")
    np.testing.assert_array_equal(fits.getdata(copied(segtool, "d.fits.fz", "d.fits")), given)
    np.testing.assert_array_equal(tifffile.imread(copied(segtool, "d.fits", "d.tif")), given)


def test_faults_get_one_line(segtool, monkeypatch):
    command = "denoise", "a.fits", "--steps", 0, "--out", "b.png"
    fits.PrimaryHDU().writeto("a.fits")
    assert segtool(*command).fails_with("no image")
    fits.writeto("a.fits", values("float32", (90, 90)), overwrite=True)
    Path("a.fits").write_bytes(Path("a.fits").read_bytes()[:20_000])
    assert segtool(*command).fails_with("cut short")
    monkeypatch.setattr(suffixes, "find_spec", lambda _: None)
    assert segtool(*command).fails_with("pip install astropy")
