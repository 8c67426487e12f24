"""The denoiser that ships, and adapting it."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from pictures import SAMPLES, cells, correlated_noise, read, rms, save, save_tiff
from PIL import Image
from scipy.ndimage import gaussian_filter

import segtool as library
from segtool.errors import SegtoolError, SegtoolWarning
from segtool.storage.kinds import builtin_names, model_path
from segtool.tasks.self_denoise import fitting

BUILTIN = "builtin:denoise"


def picture(name="chelsea.png"):
    return np.array(Image.open(SAMPLES / name))[:256, 96:352]


def noisy(clean, sigma, correlated=False):
    noise = np.random.default_rng(0).standard_normal(clean.shape)
    if correlated:
        noise = np.dstack([correlated_noise(clean.shape[:2], seed) for seed in range(3)])
    return (clean + sigma * noise).round().clip(0, 255).astype(np.uint8)


def photons(dtype):
    light = np.stack([0.15 + 2 * cells(seed, 96) for seed in range(3)])
    return light, np.random.default_rng(0).poisson(light).astype(dtype)


def test_a_built_in_model_is_small_has_a_card_and_cannot_be_replaced(segtool):
    for name in builtin_names():
        assert model_path(name).stat().st_size < 2e6
        assert "Licence" in model_path(name).with_suffix(".md").read_text()
    assert BUILTIN in segtool("info").out
    assert segtool("info", "builtin:noise").fails_with(BUILTIN)
    with pytest.raises(SegtoolError, match="built-in"):
        library.save(library.load(BUILTIN), BUILTIN)


@pytest.mark.parametrize(("dtype", "gain"), [("uint8", 1), ("uint16", 16), ("float32", 1e-3)])
@pytest.mark.parametrize("channels", [0, slice(None)])
def test_it_serves_any_type_in_grey_and_colour(dtype, gain, channels):
    clean = picture()[..., channels]
    given = noisy(clean, 15).astype(dtype) * np.dtype(dtype).type(gain)
    result = library.predict(BUILTIN, given)
    assert result.dtype == dtype and rms(result / gain, clean) < 0.5 * rms(given / gain, clean)


def test_one_stain_does_not_bleed_into_another(segtool):
    stains = np.stack([noisy(200 * cells(seed, 96), 10) for seed in range(3)])
    save_tiff(Path("a.tif"), stains, imagej=True, metadata={"axes": "CYX"})
    assert segtool("denoise", "a.tif", "--out", "b.tif", "--steps", 0).code == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif")[1], library.predict(BUILTIN, stains[1]))


def test_a_brief_run_keeps_local_colour(tmp_path):
    given = noisy(clean := picture(), 12, correlated=True)
    result = library.predict(library.train(given, tmp_path, config="self-denoise", steps=60), given)
    blurred = [gaussian_filter(each - clean.astype(float), (8, 8, 0)) for each in (result, given)]
    assert rms(blurred[0], 0) < rms(blurred[1], 0) + 0.25, "of a level"
    assert rms(result, clean) < 0.7 * rms(given, clean)


def test_adapting_does_not_make_a_jpeg_worse(segtool):
    Image.fromarray(noisy(clean := picture(), 5, correlated=True)).save(io_ := io.BytesIO(), "JPEG")
    Path("a.jpg").write_bytes(io_.getvalue())
    for steps in 0, 100:
        assert segtool("denoise", "a.jpg", "--out", f"{steps}.png", "--steps", steps).code == 0
    given, ready, adapted = (
        rms(read(Path(n)).pixels, clean) for n in ("a.jpg", "0.png", "100.png")
    )
    assert adapted < 1.01 * ready and ready < 0.95 * given


@pytest.mark.parametrize("name", ["coffee.png", "gravel.png"])
def test_a_clean_picture_comes_back_at_50_db(tmp_path, name):
    model = library.train(clean := picture(name), tmp_path, config="self-denoise", steps=60)
    assert rms(library.predict(model, clean), clean) < 255 / 10**2.5


def test_another_network_starts_from_nothing(tmp_path):
    given, options = noisy(clean := picture(), 20), {"config": "self-denoise", "steps": 1}
    usual = library.train(given, tmp_path / "a", **options)
    other = library.train(given, tmp_path / "b", overrides={"model.bias": False}, **options)
    assert (
        rms(library.predict(usual, given), clean) < 10 < rms(library.predict(other, given), clean)
    )


def test_only_a_sample_of_a_long_stack_is_measured(tmp_path, monkeypatch):
    calls, measure = [], fitting.measure_noise
    monkeypatch.setattr(fitting, "measure_noise", lambda *a: calls.append(1) or measure(*a))
    frames = np.random.default_rng(0).normal(500, 25, (400, 32, 32)).astype(np.uint16)
    library.train(frames, tmp_path, config="self-denoise", steps=20, axes="TYX")
    assert 0 < len(calls) < 60


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
def test_under_a_photon_a_pixel_comes_back_as_floats(dtype):
    light, counts = photons(dtype)
    with pytest.warns(SegtoolWarning, match="floats"):
        result = library.predict(BUILTIN, counts, axes="TYX")
    dim = light < 0.3
    assert result[dim].mean() == pytest.approx(counts[dim].mean(), rel=0.25)
    assert rms(result, light) < 0.4 * rms(counts, light)
    assert library.predict(BUILTIN, counts, axes="TYX", strength=0).dtype == dtype


def test_counts_in_a_png_go_to_a_tiff_unless_a_png_is_asked_for(segtool):
    counts = photons(np.uint8)[1][0]
    command = "denoise", save(Path("a.png"), counts), "--steps", 0, "--out"
    assert "floats" in segtool(*command, "out").err
    assert tifffile.imread("out/a.tif").dtype == np.float32
    assert "write .tif" in segtool(*command, "b.png").err
    assert read(Path("b.png")).pixels.max() <= counts.max()


def test_counts_keep_their_imagej_metadata(segtool):
    facts = {"axes": "CYX", "Labels": ["a", "b", "c"], "LUTs": [np.zeros((3, 256), "u1")] * 3}
    save_tiff(Path("a.tif"), photons(np.uint16)[1], imagej=True, metadata=facts)
    assert segtool("denoise", "a.tif", "--steps", 0, "--out", "b.tif").code == 0
    with tifffile.TiffFile("b.tif") as file:
        assert file.series[0].dtype == np.float32 and file.series[0].axes == "CYX"
        assert file.imagej_metadata["Labels"] == facts["Labels"] and "LUTs" in file.imagej_metadata


def test_one_dark_frame_does_not_make_a_stack_counts():
    frames = noisy(np.full((5, 96, 96), 150), 15)
    frames[2] = photons(np.uint8)[1][0]
    result = library.predict(BUILTIN, frames, axes="TYX")
    assert result.dtype == np.uint8 and result[0].std() < 5


@pytest.mark.parametrize(("dtype", "offset"), [("uint16", 0), ("float64", 1e9)])
def test_a_few_bright_stars_do_not_hide_the_skys_noise(dtype, offset):
    y, x = np.mgrid[:192, :192] % 48 - 24
    stars, near = 30_000 * np.exp(-(y * y + x * x) / 8), y * y + x * x < 100
    given = (np.random.default_rng(0).poisson(400 + stars) + offset).astype(dtype)
    given[:, :12] = 0 if dtype == "uint16" else np.nan
    result = library.predict(BUILTIN, given)
    np.testing.assert_array_equal(result[:, :12], given[:, :12])
    assert (result - offset)[:, 24:][~near[:, 24:]].std() < 6
    near[:, :48] = False
    assert (result[near] - (offset + 400.0)).sum() == pytest.approx(stars[near].sum(), rel=0.03)


def test_adapting_learns_faint_noise_in_a_deep_picture(tmp_path):
    clean = 100 + 3800 * cells(0, 256)
    given = np.random.default_rng(0).normal(clean, 20).astype(np.uint16)
    model = library.train(given, tmp_path, config="self-denoise", steps=150)
    assert rms(library.predict(model, given), clean) < 0.7 * rms(given, clean)
