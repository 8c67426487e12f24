"""What any denoiser must do, after a short seeded run."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from pictures import (
    SAMPLES,
    cells,
    correlated_noise,
    photo,
    random_model,
    read,
    rms,
    save,
    save_tiff,
)

import segtool as library
from segtool.tasks.self_denoise import scenes

SMALL = {"model.encoder": [[16, 16], [16, 16]], "model.decoder": [[16, 16], [16]], "train.crop": 32}
SMALL |= {"train.batch": 8, "train.learning_rate": 0.008}


def truth(seed):
    return 200 + 1500 * cells(seed, 160)


def shot(clean, seed):
    """Correlated, growing with the signal, and banded."""
    bands = np.random.default_rng(seed).normal(0, 20, (len(clean), 1))
    return (
        (clean + 4 * np.sqrt(clean) * correlated_noise(clean.shape, seed) + bands)
        .clip(0)
        .astype(np.uint16)
    )


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    stack = save_tiff(folder / "a.tif", np.stack([shot(truth(i), i) for i in range(6)]))
    options = {"config": "self-denoise", "overrides": SMALL, "steps": 2000}
    return library.train(stack, folder / "run", **options)


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    pictures = [SAMPLES / name for name in ("astronaut.png", "coffee.png", "rocket.jpg")]
    options = {"config": "denoise", "overrides": SMALL | {"noise.sigma": [5, 60]}, "steps": 500}
    return library.train(pictures, tmp_path_factory.mktemp("run"), **options)


def test_correlated_noise_goes_and_dim_and_bright_parts_keep_their_means(learnt):
    assert learnt.config.noise.measured.correlation == pytest.approx(0.55, abs=0.1)
    noisy = shot(clean := truth(9), 9)
    result = library.predict(learnt, noisy)
    assert rms(result, clean) < 0.6 * rms(noisy, clean)
    for half in (dim := clean < np.median(clean)), ~dim:
        assert result[half].mean() == pytest.approx(noisy[half].mean(), rel=0.05)
    assert (result - clean).mean(1).std() < (noisy - clean).mean(1).std() / 2, "the banding"
    assert rms(library.predict(learnt, clean.astype(np.uint16)), clean) < rms(result, clean)


def star_field(spacing, side):
    """Each peak is 8 times the noise there."""
    y, x = np.mgrid[:side, :side] % spacing - spacing // 2
    return shot(200 + 1200 * np.exp(-(y * y + x * x) / 2 / 1.2**2), 9), y * y + x * x <= 25


def kept_light(model, noisy, near):
    result = library.predict(model, noisy)
    return (result - 200.0)[near].sum() / (noisy - 200.0)[near].sum()


def test_stars_keep_their_light(learnt):
    assert kept_light("builtin:denoise", *star_field(20, 480)) == pytest.approx(1, abs=0.05)
    # A tiny network, from nothing and on no star, ends from 1% under to 7% over with its seed.
    assert kept_light(learnt, *star_field(20, 480)) == pytest.approx(1, abs=0.09)


@pytest.mark.parametrize("seed", range(3))
def test_stars_keep_their_light_when_a_model_adapts_to_them(tmp_path, seed):
    noisy, near = star_field(48, 480)
    model = library.train(noisy, tmp_path, config="self-denoise", steps=150, seed=seed)
    assert kept_light(model, noisy, near) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("sigma", [4, 12, 50])
def test_one_model_serves_any_level(blind, sigma):
    clean = photo(96, 96, 3)
    noisy = np.random.default_rng(0).normal(clean, sigma).round().clip(0, 255).astype(np.uint8)
    for model in blind, "builtin:denoise":
        assert rms(library.predict(model, noisy), clean) < 0.95 * rms(noisy, clean)


def test_shadows_are_not_crushed(blind):
    clean = photo(96, 96) * np.where(np.arange(96) < 48, 0.05, 1)[:, None]
    noisy = np.random.default_rng(0).normal(clean, 2).round().clip(0, 255).astype(np.uint8)
    shadow = [pixels[:, :40].mean((0, 1)) for pixels in (library.predict(blind, noisy), noisy)]
    np.testing.assert_allclose(*shadow, atol=2)


def test_even_a_biased_denoiser_keeps_each_channels_mean():
    model = random_model("denoise", "model.encoder=[[8, 8]]", "model.decoder=[[8]]")
    model.decoder["out"].conv.bias.data += 0.1
    given = photo().clip(1, 254)
    np.testing.assert_allclose(
        library.predict(model, given).mean((0, 1)), given.mean((0, 1)), rtol=0.01
    )


def test_a_perfect_result_is_not_shifted_back_to_a_clipped_mean():
    model = random_model("denoise", "model.residual=false")
    model.decoder["out"].conv.weight.data.zero_()
    model.decoder["out"].conv.bias.data.fill_(5 / 255 - 0.5)
    noisy = np.random.default_rng(0).normal(5, 25, (128, 128, 3)).round().clip(0).astype(np.uint8)
    assert noisy.mean() > 12 and (library.predict(model, noisy) == 5).all()
    assert library.predict("builtin:denoise", noisy).mean() == pytest.approx(5, abs=2.5)


def test_strength_blends_and_the_report_gives_the_noise(segtool, learnt):
    library.save(learnt, "model")
    noisy, reports = shot(truth(9), 9), {}
    for strength in 0, 0.5, 1:
        command = "reconstruct", save_tiff(Path("a.tif"), noisy), "--model", "model", "--json"
        (reports[strength],) = segtool(
            *command, "--out", f"{strength}.tif", "--strength", strength
        ).json["images"]
    none, half, whole = (tifffile.imread(f"{strength}.tif").astype(int) for strength in reports)
    np.testing.assert_array_equal(none, noisy)
    assert rms(half, (none + whole) / 2) < 3
    assert reports[1]["noise_before"] == pytest.approx(rms(noisy, truth(9)), rel=0.25)
    assert reports[1]["noise_after"] < reports[0.5]["noise_after"] < reports[0]["noise_after"]
    assert reports[1]["psnr"] is None


def test_denoise_learns_from_one_picture_keeps_its_model_and_uses_it_again(segtool, model_file):
    noisy = np.random.default_rng(0).normal(photo(96, 96), 20).round().clip(0, 255).astype(np.uint8)
    command = "denoise", save(Path("a.png"), noisy), "--minutes", 0.02, "--out", "out"
    first = segtool(*command)
    assert first.code == 0 and "noise before" in first.out and "typical noise" in first.err
    (model,) = Path("out").glob("model-*")
    before = read(Path("out/a.png")).pixels
    assert segtool(*command).fails_with("--force")
    assert segtool(*command, "--force", "--json").json["model"] == str(model)
    assert segtool("denoise", "a.png", "--model", model, "--out", "b.png").code == 0
    np.testing.assert_array_equal(read(Path("b.png")).pixels, before)
    assert segtool("denoise", "a.png", "--model", model_file, "--out", "c.png").fails_with(
        "reconstructs", 2
    )
    assert segtool("denoise", "a.png", "--out", "a.png", "--force").fails_with("never replaced")


def test_a_stack_does_not_crowd_out_the_pictures_beside_it(segtool, monkeypatch):
    def noisy(*shape):
        return np.random.default_rng(0).normal(100, 20, shape).clip(0, 255)

    save(Path("in/a.png"), noisy(96, 96).astype(np.uint8))
    save_tiff(Path("in/b.tif"), noisy(60, 32, 32).astype(np.uint16) * 16)
    seen, values_of = [], scenes.values_of
    monkeypatch.setattr(
        scenes, "values_of", lambda x, n: seen.append(x.measured.path.name) or values_of(x, n)
    )
    done = segtool("denoise", "in", "--out", "out", "--steps", 24)
    assert "% of the range" in done.err
    assert seen.count("a.png") / len(seen) == pytest.approx(0.5, abs=0.15)
