import numpy as np
import pytest
from pictures import random_model

from segtool.errors import SegtoolError
from segtool.images.picture import Picture
from segtool.inference.tiles import cut, restore

NARROW_BASIC = "segnet-basic", "model.encoder=[[8], [8]]", "model.decoder=[[8], [8]]"


def speckle(height, width, channels=3):
    return Picture(
        np.random.default_rng(0).integers(0, 65535, (height, width, channels), np.uint16)
    )


@pytest.mark.parametrize("variant", [("default",), ("denoise",), ("bottleneck",), NARROW_BASIC])
@pytest.mark.parametrize("side", [21, 48])
def test_tiles_give_the_untiled_result(variant, side):
    model, picture = random_model(*variant), speckle(139, 153)
    assert len(list(cut(model, picture.size, side))) >= 9
    tiled, whole = (restore(model, picture, s).pixels.astype(int) for s in (side, 1000))
    assert whole.std() > 500
    assert np.abs(tiled - whole).max() <= 1


def test_a_tile_of_a_huge_picture_stays_small_and_the_work_is_linear():
    model = random_model()
    for side in 3_000, 10_000, 22_000:
        sizes = [[s.stop - s.start for s in tile.seen] for tile in cut(model, (side, side))]
        assert max(model.config.model.memory(1, *size, False) for size in sizes) < 300e6
        assert sum(height * width for height, width in sizes) < 1.15 * side**2


def test_a_tile_that_cannot_fit_is_refused():
    with pytest.raises(SegtoolError, match="needs about"):
        next(cut(random_model(), (10**6, 10**6), 10**6))


def test_grey_and_colour_come_back_as_they_were_from_either_model():
    colour, grey_model = speckle(9, 11), random_model("default", "model.channels=1")
    planes = [restore(grey_model, Picture(colour.pixels[..., i : i + 1])).pixels for i in range(3)]
    np.testing.assert_array_equal(restore(grey_model, colour).pixels, np.dstack(planes))
    assert restore(random_model(), speckle(9, 11, 1)).pixels.shape == (9, 11, 1)


def test_12_bit_data_meets_the_network_at_full_brightness():
    model, picture = random_model(), speckle(16, 16)
    twelve = picture.pixels // 4369 * 273  # Both are whole multiples of a 15th of white.
    full = restore(model, Picture(twelve // 273 * 4369)).pixels
    assert np.abs(restore(model, Picture(twelve)).pixels - full * (4095 / 65535)).max() < 1
