"""What a value means must not depend on the odd pixel, or the odd frame."""

import numpy as np
import pytest
import tifffile
from pictures import TINY, cells, identity_model, photo, random_model, rms, save_tiff

from segtool import load, predict
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.inference.jobs import Job
from segtool.inference.predictor import Predictor

SMALL = "model.encoder=[[16, 16]]", "model.decoder=[[16]]", "train.learning_rate=0.01"
CAMERA = "input.ranges={uint16 = [0, 1023]}", "model.channels=1"


def frame(seed=0, peak=600, offset=100):
    return (offset + peak * cells(seed)).astype(np.uint16)


def test_one_range_is_fitted_whatever_else_the_frames_hold(run, tmp_path):
    def fitted(name, spoil, offset=100):
        for i in range(6):
            pixels = frame(i, offset=offset)
            spoil(pixels, i)
            save_tiff(tmp_path / name / f"{i}.tif", pixels)
        return load(run(tmp_path / name, steps=1, out=f"{name}-run").run).config.input.ranges

    def faults(pixels, i):
        pixels[5, 5], pixels[:, 40], pixels[::9, 3::7] = 65535, 16383, 60000

    def bright_frame(pixels, i):
        pixels *= np.uint16(20 if i == 2 else 1)

    def border(pixels, i):
        pixels[:30] = 0

    assert fitted("hot", faults) == fitted("bright", bright_frame) == {"uint16": [0, 1023]}
    black, white = fitted("offset", border, 20_000)["uint16"]
    assert abs(black - 20_000) <= 32 and white - black == 1023


@pytest.mark.parametrize("preset", ["default", "denoise"])
@pytest.mark.parametrize("settings", [CAMERA, ()], ids=["fitted", "trained on bytes"])
def test_a_hot_pixel_keeps_its_value_and_leaves_the_rest_alone(preset, settings):
    model, plain = random_model(preset, "train.task=reconstruct", *settings), frame()
    hot = plain.copy()
    hot[5, 5] = 60_000
    before, after = (predict(model, x, precision="float32").astype(int) for x in (plain, hot))
    np.testing.assert_array_equal(after[48:], before[48:])
    # Integer products round a whole Winograd tile together, which can tip a value further away.
    before, after = (predict(model, x).astype(int) for x in (plain, hot))
    tipped = np.abs(after - before)[48:]
    assert tipped.max() <= 1 and tipped.mean() < 0.002
    assert abs(after[5, 5] - 60_000) < 3000
    after[5, 5] = before[5, 5]
    assert np.abs(after - before).max() < 3000, "no more than a value of twice white would splash"


def test_dim_and_bright_frames_from_one_camera_share_its_range(tmp_path):
    def ranges(preset, pixels):
        file = ImageFile(save_tiff(tmp_path / "a.tif", pixels))
        (conversion,) = Predictor(random_model(preset, *CAMERA)).conversions(file)
        return conversion.passes[0].source.range

    for peak in 40, 600, 4000:
        assert ranges("denoise", frame(peak=peak)) == (0, 1023)
    assert ranges("default", frame(peak=4000)) == (0, 1023)
    assert ranges("default", frame(peak=40)).span == 63, "it would drown in the model's error"
    shifted = ranges("denoise", frame(peak=40, offset=30_000))
    assert shifted.span == 1023 and abs(shifted.black - 30_000) < 8


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("settings", [CAMERA, ("model.clamp_input=true", "model.channels=1")])
def test_values_far_beyond_the_range_come_back(dtype, settings):
    pixels = (frame() - 400.0 * (dtype != "uint16")).astype(dtype)
    pixels[40:44, 40:44], pixels[0, 0] = 30_000, -30_000 * (dtype != "uint16")
    result = predict(identity_model(*settings), pixels)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, pixels, atol=1e-2)


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 4095), ("uint16", 65535), ("float32", 1)])
def test_a_model_of_bytes_serves_other_depths(dtype, white):
    model, pixels = random_model(), np.random.default_rng(0).integers(0, 16, (32, 32, 3))
    expected = predict(model, (pixels * 17).astype(np.uint8)) / 255
    result = predict(model, (pixels * (white / 15)).astype(dtype)) / white
    assert np.abs(result.clip(0, 1) - expected).max() < 1 / 255


def test_any_number_of_channels_goes_through_either_model():
    bands = np.dstack([photo(), photo(place=1)[..., :2]])
    grey, colour = random_model("default", "model.channels=1"), random_model()
    singly = [[predict(model, bands[..., i]) for i in range(5)] for model in (grey, colour)]
    np.testing.assert_array_equal(predict(grey, bands, axes="YXC"), np.dstack(singly[0]))
    expected = np.dstack([predict(colour, photo()), *singly[1][3:]])
    np.testing.assert_array_equal(predict(colour, bands, axes="YXC"), expected)


@pytest.mark.parametrize(("dtype", "nodata"), [("float32", np.nan), ("int16", -9999), ("uint8", 0)])
def test_no_data_stays_where_it_is_and_has_no_say(tmp_path, dtype, nodata):
    results = []
    for mark in nodata, 255:
        pixels = (1 + 200 * cells(0)).astype(dtype)
        pixels[:, :30] = mark
        source = save_tiff(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, str(mark), True)])
        Predictor(random_model("default", *TINY)).write(Job(source, tmp_path / "b.tif"))
        results.append(tifffile.imread(tmp_path / "b.tif"))
        np.testing.assert_array_equal(results[-1][:, :30], pixels[:, :30], strict=True)
        assert not np.isin(results[-1][:, 30:], mark).any()
    np.testing.assert_allclose(*(result[:, 30:].astype(float) for result in results), atol=1)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (lambda s: (200 * s).astype("uint8"), lambda s: (9000 + 3500 * s).astype("uint16")),
        (lambda s: (3500 * s).astype("uint16"), lambda s: np.dstack([200 * s] * 3).astype("uint8")),
        (
            lambda s: np.stack([s, -s, s, s, s]).astype("float32"),
            lambda s: (s - 1).astype("float32"),
        ),
    ],
    ids=["bytes to offset words", "grey to colour", "five channels to one"],
)
def test_pairs_write_their_targets_channels_type_and_units(run, tmp_path, given, wanted):
    for i in range(4):
        pixels = given(cells(i, 48))
        axes = "CYX" if pixels.ndim == 3 else "YX"
        save_tiff(tmp_path / "x" / f"{i}.tif", pixels, imagej=True, metadata={"axes": axes})
        save_tiff(tmp_path / "y" / f"{i}.tif", wanted(cells(i, 48)))
    model = load(run(tmp_path / "x", *SMALL, targets=tmp_path / "y", steps=100).run)
    Predictor(model).write(Job(tmp_path / "x" / "0.tif", tmp_path / "out.tif"))
    result, truth = tifffile.imread(tmp_path / "out.tif"), wanted(cells(0, 48))
    assert (result.shape, result.dtype) == (truth.shape, truth.dtype)
    assert rms(result, truth) < 0.05 * np.ptp(truth)


@pytest.mark.parametrize("holes", [False, True])
def test_no_data_becomes_a_mask_where_a_pair_models_type_cannot_hold_it(tmp_path, holes):
    settings = "train.task=pairs", "output.dtype=uint8", "output.ranges={uint8 = [0, 255]}"
    pixels = cells(0).astype(np.float32)
    pixels[:9] = np.nan if holes else pixels[:9]
    job = Job(save_tiff(tmp_path / "a.tif", pixels), tmp_path / "b.tif")
    Predictor(identity_model(*settings)).write(job)
    with tifffile.TiffFile(job.output) as tiff:
        assert len(tiff.pages) == 1 + holes
    assert not holes or (ImageFile(job.output).read().mask == ~np.isnan(pixels)).all()


def test_a_pair_model_names_a_picture_with_other_channels():
    settings = "train.task=pairs", "model.outputs=1", "model.residual=false", "output.dtype=uint8"
    model = random_model("denoise", *settings, "output.ranges={uint8 = [0, 255]}")
    assert predict(model, photo()[..., 0]).shape == (40, 48)
    with pytest.raises(SegtoolError, match="has 2 channels, and this model takes 3"):
        predict(model, photo()[..., :2])


@pytest.mark.parametrize(("removed", "expected"), [(False, 30_000), (True, 0)])
def test_pairs_treat_values_far_beyond_their_range_as_their_targets_do(
    run, tmp_path, removed, expected
):
    for i in range(4):
        save_tiff(tmp_path / "y" / f"{i}.tif", frame(i) // 2)
        pixels = frame(i)
        pixels[::31, ::29] = 60_000 if removed else pixels[::31, ::29]
        save_tiff(tmp_path / "x" / f"{i}.tif", pixels)
    model = run(tmp_path / "x", *SMALL, targets=tmp_path / "y", steps=100).run
    hot = frame(9)
    hot[50, 50] = 60_000
    assert int(predict(model, hot)[50, 50]) == pytest.approx(expected, abs=1500)
