import numpy as np
import pytest
from pictures import ROUNDED, random_model

from segtool import predict
from segtool.errors import SegtoolError
from segtool.inference.tiles import cut
from segtool.model import costs

NARROW_BASIC = "segnet-basic", "model.encoder=[[8], [8]]", "model.decoder=[[8], [8]]"


def speckle(height, width, channels=3):
    return np.random.default_rng(0).integers(0, 65535, (height, width, channels), np.uint16)


@pytest.mark.parametrize(
    "variant",
    [
        ("default",),
        ("denoise",),
        ("bottleneck",),
        (ROUNDED,),
        NARROW_BASIC,
        (*NARROW_BASIC, "model.kernel=3", "model.smooth=true", "model.shrink=2"),
        (*NARROW_BASIC, "model.kernel=1", "model.smooth=true", "model.decoder=[[8], []]"),
    ],
)
@pytest.mark.parametrize("side", [21, 48])
def test_tiles_give_the_untiled_result(variant, side):
    model, picture = random_model(*variant), speckle(163, 178)
    assert len(list(cut(model, picture.shape[:2], side))) >= 9
    tiled, whole = (
        predict(model, picture, tile=s, precision="float32").astype(int) for s in (side, 1000)
    )
    assert whole.std() > 500
    assert np.abs(tiled - whole).max() <= 1


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_integer_products_leave_no_seam_and_keep_flat_areas_as_they_were(preset):
    model, picture = random_model(preset), speckle(384, 384)
    exact = predict(model, picture, precision="float32")
    errors = np.abs(predict(model, picture, tile=48).astype(int) - exact)
    seams = np.isin(np.arange(384) % 48, [0, 47])
    assert np.quantile(errors[seams], 0.9) <= 1.5 * np.quantile(errors[~seams], 0.9) + 1
    assert np.median(errors) < 0.003 * exact.std()  # Elsewhere, a near tie has moved a switch.
    flat = np.full_like(picture, 30000)
    ours, theirs = (
        predict(model, flat, precision=p)[128:256, 128:256] for p in ("auto", "float32")
    )
    np.testing.assert_array_equal(ours[8:, 8:], ours[:-8, :-8])
    np.testing.assert_allclose(ours, theirs, atol=8)


def test_a_tile_of_a_huge_picture_stays_small_and_the_work_is_linear():
    model = random_model()
    for side in 3_000, 10_000, 22_000:
        sizes = [[s.stop - s.start for s in tile.seen] for tile in cut(model, (side, side))]
        assert max(costs.memory(model.config.model, 1, *size, False) for size in sizes) < 300e6
        assert sum(height * width for height, width in sizes) < 1.15 * side**2


def test_a_tile_that_cannot_fit_is_refused():
    with pytest.raises(SegtoolError, match="needs about"):
        next(cut(random_model(), (10**6, 10**6), 10**6))
