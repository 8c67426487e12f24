import numpy as np
import pytest
from pictures import cells, identity_model, save, save_tiff

from segtool.errors import SegtoolError
from segtool.inference.evaluate import evaluate
from segtool.inference.predictor import Predictor


@pytest.fixture
def identity():
    return Predictor(identity_model())


def test_noise_is_seeded_on_the_255_scale_and_the_mean_is_of_psnrs(tmp_path, identity):
    for name, level in ("grey.png", 128), ("black.png", 0):
        save(tmp_path / name, np.full((200, 200, 3), level, np.uint8))
    lowest = []
    identity.network.register_forward_pre_hook(lambda _, inputs: lowest.append(inputs[0].min()))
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


def test_a_hot_pixel_a_border_or_an_offset_does_not_flatter_a_score(tmp_path, identity):
    truth = (100 + 600 * cells(0)).astype(np.uint16)
    hot, framed = truth.copy(), truth + 9000
    hot[5, 5], framed[:, :20] = 65535, 0
    for name, pixels in {
        "plain": truth,
        "hot": hot,
        "offset": truth + 9000,
        "framed": framed,
    }.items():
        save_tiff(tmp_path / "to" / f"{name}.tif", pixels)
        save_tiff(tmp_path / "in" / f"{name}.tif", pixels ^ 8)
    result = evaluate(identity, tmp_path / "in", targets=tmp_path / "to", warn=pytest.fail)
    assert [s.psnr for s in result.images] == pytest.approx([20 * np.log10(1023 / 8)] * 4, abs=0.01)


def test_a_denoiser_is_not_scored_against_its_input(photos, identity):
    with pytest.raises(SegtoolError, match="--noise"):
        evaluate(identity, photos, warn=pytest.fail)
