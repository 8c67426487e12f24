"""What a short run of `default` must already do, on pictures that it never saw."""

import numpy as np
import pytest
import torch
from pictures import SAMPLES, SHALLOW, as_tensor, photo, read, rms

import segtool
from segtool.errors import SegtoolError
from segtool.training.optimizer import Optimizer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pictures = [SAMPLES / name for name in ("astronaut.png", "coffee.png", "rocket.jpg")]
    return segtool.train(pictures, tmp_path_factory.mktemp("run"), steps=300)


def decibels(result, truth):
    return 20 * np.log10(255 / rms(result, truth))


def test_a_photograph_comes_back_and_the_pooled_branch_earns_its_place(model):
    cat = read(SAMPLES / "chelsea.png").pixels
    alone = model(as_tensor(cat), rounds=0).detach()[0].permute(1, 2, 0).numpy() * 255
    assert decibels(segtool.predict(model, cat), cat) > max(48, decibels(alone, cat) + 8)


def test_flat_colours_and_gradients_have_no_grid_and_no_bands(model):
    for colour in (0, 0, 255), (255, 0, 255), (0, 0, 0), (37, 200, 90):
        flat = np.full((50, 43, 3), colour, np.uint8)
        np.testing.assert_array_equal(segtool.predict(model, flat), flat)
    ramp = np.linspace((255, 0, 40), (0, 90, 255), 200)[None].repeat(30, 0).round().astype(np.uint8)
    assert np.abs(segtool.predict(model, ramp) - ramp.astype(int)).max() <= 1


def test_edges_are_as_good_at_every_size(model):
    def edge_error(side):
        x = torch.cat([as_tensor(photo(side, side, place)) for place in range(12)])
        errors = (model(x) - x).detach()
        return torch.cat([errors[..., -1, :], errors[..., -1]]).square().mean().sqrt()

    assert max(map(edge_error, range(57, 64))) < 1.5 * edge_error(64)


def test_a_dead_pooled_branch_is_not_hidden_by_the_linear_one(run, photos, monkeypatch):
    monkeypatch.setattr(Optimizer, "update", lambda self, *_: self.parameters[0].data.zero_())
    with pytest.raises(SegtoolError, match="pooled branch adds nothing"):
        run(photos, overrides=SHALLOW, steps=110)


def test_it_can_be_taught_another_task(model, photos, tmp_path):
    denoiser = segtool.train(photos, tmp_path / "run", init=model, config="denoise", steps=150)
    clean = photo(64, 64, 11)
    noisy = np.random.default_rng(0).normal(clean, 25).round().clip(0, 255).astype(np.uint8)
    assert decibels(segtool.predict(denoiser, noisy), clean) > decibels(noisy, clean) + 5
