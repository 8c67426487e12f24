import numpy as np
import pytest
import torch
from pictures import random_model, save

from segtool.errors import SegtoolError
from segtool.inference.evaluate import evaluate


@pytest.fixture
def identity():
    """A denoiser with nothing but the skip from its input to its output."""
    model = random_model("denoise", "model.encoder=[[8]]", "model.decoder=[[]]")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    return model


def test_noise_is_seeded_on_the_255_scale_and_the_mean_is_of_psnrs(tmp_path, identity):
    for name, level in ("grey.png", 128), ("black.png", 0):
        save(tmp_path / name, np.full((200, 200, 3), level, np.uint8))
    lowest = []
    identity.register_forward_pre_hook(lambda _, inputs: lowest.append(inputs[0].min()))
    result = evaluate(identity, tmp_path, noise=25, warn=pytest.fail)
    plain = 20 * np.log10(255 / 25)
    assert [score.name for score in result.images] == ["grey.png", "black.png"]
    assert [score.psnr for score in result.images] == pytest.approx([plain, plain + 3.01], abs=0.1)
    assert result.mean["psnr"] == pytest.approx(plain + 1.5, abs=0.1)
    assert min(lowest) < 0, "the noise must reach the model unclipped"
    assert evaluate(identity, tmp_path, noise=25, warn=pytest.fail) == result
    assert evaluate(identity, tmp_path, noise=25, seed=1, warn=pytest.fail) != result


def test_targets_and_a_size_that_differs(tmp_path, identity):
    for name, level, side in (
        ("in/a.png", 100, 8),
        ("to/a.bmp", 110, 8),
        ("in/b.png", 0, 8),
        ("to/b.png", 0, 9),
    ):
        save(tmp_path / name, np.full((side, side, 3), level, np.uint8))
    problems = []
    result = evaluate(identity, tmp_path / "in", targets=tmp_path / "to", warn=problems.append)
    assert result.mean["psnr"] == pytest.approx(20 * np.log10(25.5))
    assert len(problems) == 1 and "b.png is 8x8, but its target" in problems[0]


def test_a_denoiser_is_not_scored_against_its_input(photos, identity):
    with pytest.raises(SegtoolError, match="--noise"):
        evaluate(identity, photos, warn=pytest.fail)
