import numpy as np
import pytest
from pictures import SAMPLES, photo
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from segtool.images.metrics import compare
from segtool.images.picture import Picture
from segtool.images.read import read_picture


def noisy(pixels, sigma, white=255):
    noise = np.random.default_rng(0).normal(0, sigma, pixels.shape)
    return (pixels + noise).round().clip(0, white).astype(pixels.dtype)


@pytest.mark.parametrize("name", ["coffee.png", "camera.png"])
@pytest.mark.parametrize("size", [(7, 7), (260, 300), (400, 512)])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_metrics_agree_with_scikit_image(name, size, white):
    truth = read_picture(SAMPLES / name).pixels[: size[0], : size[1]] * (white / 255)
    truth = truth.astype(np.uint8 if white == 255 else np.uint16)
    truth[0, 0] = white
    result = noisy(truth, white / 50, white)
    quality = compare(Picture(result), Picture(truth))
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


def test_a_perfect_single_pixel_has_finite_scores():
    assert compare(Picture(photo(1, 1)), Picture(photo(1, 1))) == pytest.approx((100, 1))
