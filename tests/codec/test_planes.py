"""What the built-in codec promises of any plane."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pictures import SAMPLES, cells, photo, read

import segtool
from segtool.codec.plane import PlaneCoder
from segtool.config.aim import Aim
from segtool.images.other_formats import lossless_sizes, lossy_sizes
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.images.values.levels import enclosing, measure, overall
from segtool.images.values.metrics import Tally

DTYPES = [f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)]
DTYPES += ["float16", "float32", "float64"]
SHAPES = st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4))


@cache
def coder():
    return PlaneCoder(segtool.load("builtin:compact"), "auto")


def through(picture, colour=False, **aim):
    """The decoded picture, its bytes and its PSNR."""
    picture = picture if isinstance(picture, Picture) else Picture(picture)
    facts = dict(zip(("height", "width", "channels"), picture.pixels.shape, strict=True))
    series = Series(**facts, dtype=picture.pixels.dtype.name, colour=colour, nodata=picture.nodata)
    lossy = "psnr" in aim
    scale = enclosing(overall(measure(picture)) if lossy else None, series.dtype)
    coded = coder().encode(picture, series, scale, Aim(**aim))
    back = coder().decode(coded.data, series)
    assert back.pixels.tobytes() == coded.picture.pixels.tobytes()
    if lossy:
        (tally := Tally()).add(back, picture, scale, scale)
    return back, len(coded.data), tally.quality.psnr if lossy else None


@given(st.sampled_from(DTYPES).flatmap(lambda dtype: arrays.arrays(dtype, SHAPES)), st.booleans())
def test_every_bit_comes_back(pixels, colour):
    back = through(pixels, colour and pixels.shape[2] >= 3)[0].pixels
    assert back.dtype == pixels.dtype and back.tobytes() == pixels.tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(
    st.sampled_from(DTYPES).flatmap(lambda dtype: arrays.arrays(dtype, SHAPES)),
    st.sampled_from([1e-9, 0.4, 1, 2.5, 200, 1e30]),
)
def test_no_value_strays_further_than_it_may(pixels, error):
    back = through(pixels, max_error=error)[0].pixels
    for ours, right in zip(back.ravel().tolist(), pixels.ravel().tolist(), strict=True):
        assert abs(ours - right) <= error if np.isfinite(float(right)) else str(ours) == str(right)


@settings(max_examples=25)
@given(
    st.sampled_from(
        [("uint8", 1, 0), ("uint16", 16, 90), ("int32", 999, -4e6), ("float32", 1e-5, 1)]
    ),
    st.sampled_from([[1], [0, 2], [0, 1, 2], [0, 1, 2, 1, 0]]),
    st.floats(30, 48),
    st.integers(0, 9),
)
def test_a_psnr_lands_just_above_its_target(kind, channels, target, place):
    pixels = (photo(75, 90, place)[..., channels].astype(float) * kind[1] + kind[2]).astype(kind[0])
    assert target <= through(pixels, len(channels) == 3, psnr=target)[2] <= target + 0.2


@pytest.mark.parametrize("aim", [{}, {"max_error": 3}, {"psnr": 35}])
def test_tiles_join_up(monkeypatch, aim):
    monkeypatch.setattr("segtool.codec.plane._TILE_SIDE", 100)
    monkeypatch.setattr("segtool.codec.stream._MOST_WAITING", 5000)
    back, _, psnr = through(pixels := photo(150, 131), True, **aim)
    worst = np.abs(back.pixels.astype(int) - pixels).max()
    assert 35 <= psnr <= 35.2 if psnr else worst == aim.get("max_error", 0)


@pytest.mark.parametrize("aim", [{"max_error": 30}, {"psnr": 30}])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint16", 1400), ("int16", -9999), ("float32", np.nan)]
)
def test_no_data_stays_where_it_is_and_a_hot_pixel_keeps_its_value(aim, dtype, nodata):
    pixels = (photo(60, 70)[..., :2] * 10.0).astype(dtype)
    pixels[:20, :30], pixels[40, 40] = nodata, 30_000
    picture = Picture(pixels, nodata=nodata)
    back, _, psnr = through(picture, **aim)
    np.testing.assert_array_equal(back.missing, picture.missing)
    assert np.abs(back.pixels[40, 40] - 30_000.0).max() <= aim.get("max_error", 0)
    assert psnr is None or 30 <= psnr <= 30.2


def test_alpha_and_masks_are_exact_and_what_they_hide_costs_little():
    alpha, mask = photo(60, 70, 3)[..., 0], np.tri(60, 70, 40, bool)
    alpha[:30] = 0
    hidden = photo(60, 70)
    hidden[:30] = np.random.default_rng(0).integers(256, size=hidden[:30].shape)
    (back, size, psnr), (_, plain, _) = (
        through(Picture(pixels, alpha, mask), True, psnr=36) for pixels in (hidden, photo(60, 70))
    )
    assert (back.alpha == alpha).all() and (back.mask == mask).all()
    assert size == plain and 36 <= psnr <= 36.2 and not back.pixels[:30].any()


def test_what_cannot_be_rounded_or_gains_nothing_by_it_is_exact():
    flat = np.full((300, 300, 3), 77, np.uint8)
    for pixels, target in (flat, 30), (photo(), 70):
        back, size, _ = through(pixels, True, psnr=target)
        assert (back.pixels == pixels).all() and size == through(pixels, True)[1]
    assert through(flat, True)[1] < 30


def test_it_beats_the_simple_alternatives_on_a_picture_that_it_never_saw():
    picture = Picture(read(SAMPLES / "chelsea.png").pixels[:256, 96:352].copy())
    _, size, psnr = through(picture, True, psnr=35)
    others = lossy_sizes(picture, True, psnr)
    assert size < 0.95 * others["AVIF"] and size < 0.6 * others["JPEG"]
    assert through(picture, True)[1] < 0.8 * lossless_sizes(picture, True)["PNG"]


def test_gaps_in_a_histogram_and_repeats_in_a_drawing_cost_little():
    counts = np.random.default_rng(0).poisson(5 + 40 * cells(0, 128))[..., None]
    plain, stretched = (through(values)[1] for values in (counts.astype("u1"), counts * 257.0))
    assert stretched < 1.03 * plain
    assert through(np.tile(photo(16, 16), (10, 10, 1)), True)[1] < 2 * 16 * 16 * 3


@pytest.mark.parametrize("aim", [{}, {"psnr": 33}])
def test_threads_and_instruction_sets_make_no_difference_to_decoding(fused_backend, aim):
    series = Series(height=40, width=48, channels=3, dtype="uint8", colour=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("segtool.ops.odds.fuses", lambda *_: False)
        coded = coder().encode(Picture(photo()), series, enclosing(None, "uint8"), Aim(**aim))
    torch.set_num_threads(3)
    back = PlaneCoder(segtool.load("builtin:compact"), "float32").decode(coded.data, series)
    assert np.abs(back.pixels.astype(int) - coded.picture.pixels).max() <= bool(aim)
