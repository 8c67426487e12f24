"""Short, seeded runs must learn what their task is for."""

import numpy as np
import pytest
import tifffile
import torch
from pictures import SAMPLES, WIDE, as_tensor, photo, photo_folder, rms, save

from segtool import load, predict
from segtool.images.values.metrics import psnr

DENOISER = "model.encoder=[[16, 16]]", "model.decoder=[[16]]", "train.learning_rate=0.01"
CLEAN = photo(64, 64, place=11)


def add_noise(pixels, sigma, white=255, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, pixels.shape)
    return (pixels + noise).round().clip(0, white).astype(pixels.dtype)


def gain(run_folder, noisy, clean):
    return 20 * np.log10(rms(noisy, clean) / rms(predict(run_folder, noisy), clean))


def test_reconstruction_and_soap_beats_adam(run):
    soap, adam = (
        run(
            SAMPLES,
            overrides=(*WIDE, "train.learning_rate=0.003", f"train.optimizer={name}"),
            steps=300,
            out=name,
        )
        for name in ("soap", "adam")
    )
    assert soap.validation > max(26, adam.validation + 1)


@pytest.mark.parametrize("noise", ["noise.sigma=25", "noise.sigma=[10, 40]", "noise.kind=poisson"])
def test_denoise(run, photos, noise):
    outcome = run(photos, *DENOISER, noise, config="denoise", steps=200)
    assert gain(outcome.run, add_noise(CLEAN, 25), CLEAN) > 5


def test_pairs_learn_a_change_of_brightness_in_16_bits(run, tmp_path):
    for i in range(4):
        pixels = photo(place=i).astype(np.uint16) // (1 + i % 2 * 2)
        for side, scale in ("dim", 4), ("bright", 200):
            (tmp_path / side).mkdir(exist_ok=True)
            tifffile.imwrite(tmp_path / side / f"{i}.tif", pixels * scale)
    outcome = run(tmp_path / "dim", *DENOISER, targets=tmp_path / "bright", steps=120)
    for divisor in 1, 3:
        dim = CLEAN.astype(np.uint16) // divisor
        result = predict(outcome.run, dim * 4)
        assert np.abs(result / 200 - dim).mean() < 4


def test_12_bit_data_trains_as_well_as_8_bit(run, photos, tmp_path):
    (tmp_path / "deep").mkdir()
    for i in range(4):
        pixels = (photo(place=i) * (4095 / 255)).round().astype(np.uint16)
        tifffile.imwrite(tmp_path / "deep" / f"{i}.png", pixels)  # The names decide the split.
    eight, twelve = (run(f, steps=100, out=f"{f.name}-run") for f in (photos, tmp_path / "deep"))
    assert twelve.validation == pytest.approx(eight.validation, abs=1)


def test_batch_norm_is_as_good_in_eval_mode_after_a_short_run(run, tmp_path):
    folder = photo_folder(tmp_path / "photos", 8)
    outcome = run(
        folder, "model.batch_norm=true", "train.batch=16", "train.learning_rate=0.02", steps=15
    )
    model, x = load(outcome.run), torch.cat([as_tensor(photo(16, 16, i)) for i in range(8)])
    in_eval, in_training = (
        psnr((model.train(mode)(x) - x).square().mean().item()) for mode in (False, True)
    )
    assert in_eval > in_training - 0.5


def test_hidden_colours_do_not_change_the_model(run, tmp_path):
    weights = []
    for hidden in 0, 255:
        for i in range(3):
            pixels = np.dstack([photo(place=i), np.full((40, 48), 255, np.uint8)])
            pixels[10:30] = hidden, hidden, 0, 0
            save(tmp_path / f"in{hidden}" / f"{i}.png", pixels)
        weights.append(load(run(tmp_path / f"in{hidden}", out=f"out{hidden}").run).state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
