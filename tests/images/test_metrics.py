import numpy as np
import pytest
from pictures import SAMPLES, photo, read
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from segtool.images.picture import Picture
from segtool.images.values.levels import Range
from segtool.images.values.metrics import Tally


def compare(picture, truth, white=255):
    tally = Tally()
    tally.add(picture, truth, Range(0, white), Range(0, white))
    return tally.quality


def noisy(pixels, sigma, white=255):
    noise = np.random.default_rng(0).normal(0, sigma, pixels.shape)
    return (pixels + noise).round().clip(0, white).astype(pixels.dtype)


@pytest.mark.parametrize("name", ["coffee.png", "camera.png"])
@pytest.mark.parametrize("size", [(7, 7), (260, 300), (400, 512)])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_metrics_agree_with_scikit_image(name, size, white):
    truth = read(SAMPLES / name).pixels[: size[0], : size[1]] * (white / 255)
    truth = truth.astype(np.uint8 if white == 255 else np.uint16)
    result = noisy(truth, white / 50, white)
    quality = compare(Picture(result), Picture(truth), white)
    psnr = peak_signal_noise_ratio(truth, result, data_range=white)
    ssim = structural_similarity(truth, result, data_range=white, channel_axis=2)
    assert quality == pytest.approx((psnr, ssim), abs=2e-5)


def test_hidden_pixels_do_not_count():
    truth, alpha = photo(), np.full((40, 48), 255, np.uint8)
    alpha[:20] = 0
    result = noisy(truth, 5)
    quality = compare(Picture(result, alpha), Picture(truth, alpha))
    assert quality.psnr == pytest.approx(peak_signal_noise_ratio(truth[20:], result[20:]))
    result[:20] = 0
    assert compare(Picture(result, alpha), Picture(truth, alpha)) == quality


def test_no_data_counts_in_nothing_and_a_stack_is_scored_as_one():
    truth, tally = photo().astype(np.float32), Tally()
    results = truth + 1, truth + 7
    truth[:9] = results[0][:9] = results[1][:9] = np.nan
    for result in results:
        tally.add(Picture(result), Picture(truth), Range(0, 255), Range(0, 255))
    assert tally.quality.psnr == pytest.approx(20 * np.log10(255 / 5), abs=1e-3)
    assert 0.9 < tally.quality.ssim < 1


def test_a_perfect_single_pixel_has_finite_scores():
    assert compare(Picture(photo(1, 1)), Picture(photo(1, 1))) == pytest.approx((100, 1))
