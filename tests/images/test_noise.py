import numpy as np
import pytest
from pictures import SAMPLES, cells, correlated_noise, read

from segtool.images.noise.making import clipped_gaussian
from segtool.images.noise.measuring import measure_noise
from segtool.images.picture import Picture

SCENE = (0.2 + 0.6 * cells(0, 256))[..., None].repeat(3, 2)


def white(shape=SCENE.shape):
    return np.random.default_rng(0).standard_normal(shape)


def made(noise):
    return noise.field(128, np.random.default_rng(1))


def test_white_noise():
    noise = measure_noise(np.float32(SCENE + 0.04 * white()))
    assert noise.sigma == pytest.approx(0.04, rel=0.05) and abs(noise.correlation) < 0.05
    assert noise.independent and noise.additive
    np.testing.assert_allclose(np.cov(made(noise).reshape(-1, 3).T), np.eye(3), atol=0.06)


def test_photon_noise_grows_with_the_signal():
    noise = measure_noise(np.float32(np.random.default_rng(0).poisson(SCENE * 200) / 200))
    levels = np.full((1, 2, 3), [[0.2], [0.6]], np.float32)
    np.testing.assert_allclose(noise.strength(levels), np.sqrt(levels / 200), rtol=0.12)
    assert noise.independent and not noise.additive


def test_correlated_noise_is_made_again_with_its_correlations():
    noise = measure_noise(np.float32(SCENE + 0.04 * correlated_noise(SCENE.shape[:2])[..., None]))
    assert noise.sigma == pytest.approx(0.04, rel=0.12) and not noise.independent
    field = made(noise)
    assert (field[1:] * field[:-1]).mean() / field.var() == pytest.approx(0.5, abs=0.08)
    np.testing.assert_allclose(field[..., 0], field[..., 1], atol=1e-3)


def test_banding_is_found_and_keeps_its_direction():
    field = made(measure_noise(np.float32(SCENE + 0.04 * white() + 0.02 * white((256, 1, 3)))))
    assert field.mean(1).var() == pytest.approx(0.2, abs=0.07) and field.mean(0).var() < 0.03


def test_white_noise_is_found_between_thin_lines():
    y, x = np.mgrid[:256, :256]
    lines = np.exp(-(((y + 0.2 * x + 2 * np.sin(x / 9)) % 34 - 17) ** 2) / 3)
    noise = measure_noise(np.float32(0.1 + 0.6 * lines[..., None] + 0.02 * white((256, 256, 1))))
    assert noise.independent and noise.typical == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize("sigma", [0, 15])
def test_a_clean_texture_is_not_noise(sigma):
    pixels = read(SAMPLES / "chelsea.png").pixels[50:250, 100:350]
    noise = measure_noise(np.float32(pixels + sigma * white(pixels.shape)) / 255)
    assert 255 * noise.typical == pytest.approx(sigma, abs=3)


def test_a_blank_border_has_no_say_and_a_blank_picture_no_noise():
    pixels = np.float32(SCENE + 0.04 * white())
    pixels[:, :128] = 0
    assert measure_noise(pixels).sigma == pytest.approx(0.04, rel=0.1)
    assert measure_noise(np.zeros((40, 40, 1), np.float32)).sigma == 0


def test_clipped_noise_has_the_mean_and_sigma_asked_for():
    mean, sigma = np.array([0.01, 0.05, 0.5, 0.98]), np.full(4, 0.04)
    centre, spread = clipped_gaussian(mean, sigma, (0, 1))
    values = (centre + spread * white((400_000, 1))).clip(0, 1)
    np.testing.assert_allclose([values.mean(0), values.std(0)], [mean, sigma], atol=6e-4)


@pytest.mark.parametrize("rows", [20, 40])
def test_a_narrow_visible_strip_is_measured_by_itself(rows):
    pixels = np.random.default_rng(0).normal(0.5, 0.04, (140, 150, 1)).astype(np.float32)
    alpha = np.zeros((140, 150), np.float32)
    alpha[-rows:] = 1
    picture = Picture(pixels, alpha)
    assert measure_noise(picture.filled(), ~picture.hidden).typical == pytest.approx(0.04, rel=0.15)
