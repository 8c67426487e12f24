import numpy as np
import pytest
from pictures import cells

from segtool.config.draft import Draft
from segtool.config.file import load_config
from segtool.tasks.segment.geometry import fit_to_shapes, fitting_shrink, grain, safe_turns

Y, X = np.mgrid[:96, :96]


def planes(make, count=16):
    return [make(np.random.default_rng(seed)).astype(np.uint8) + 1 for seed in range(count)]


def blobs(rng):
    return cells(rng.integers(1000)) > 0.5


def landscape(rng):
    return rng.uniform(30, 60) + 15 * np.sin(X / 8 + rng.uniform(0, 7)) < Y


def lungs(rng):
    row = rng.uniform(30, 66)
    return (np.hypot(Y - row, X - 25) < 15) + 2 * (np.hypot(Y - row, X - 70) < 15)


@pytest.mark.parametrize(
    ("make", "turns"),
    [
        (blobs, [*range(8)]),
        (landscape, [0, 2]),
        (lungs, [0, 1]),
        (lambda rng: (X + rng.integers(9)) % 9 < 3, [0, 1, 2, 3]),
        (lambda rng: (X + Y + rng.integers(9)) % 9 < 3, [0]),
    ],
)
def test_only_turns_that_keep_the_meaning_are_safe(make, turns):
    assert safe_turns(planes(make), np.ones((4, 3)), photographs=False) == turns


@pytest.mark.parametrize(
    ("side", "fitted"), [(300, (4, 128, 3)), (48, (3, 48, 21)), (9, (2, 9, 32))]
)
def test_small_pictures_get_fewer_stages_and_more_crops(side, fitted):
    classes = [{"name": name, "pixels": 1} for name in "ab"]
    draft = Draft(load_config("segment").changed("masks", classes=classes), {})
    fit_to_shapes(draft, [np.eye(side, dtype=np.uint8) + 1], np.ones((4, 2)), False)
    config = draft.config
    assert (len(config.model.encoder), config.train.crop, config.train.batch) == fitted


def test_one_photograph_has_an_up_and_one_micrograph_does_not():
    assert not any(
        turn & 1 for turn in safe_turns(planes(landscape, 1), np.ones((4, 2)), photographs=True)
    )
    assert 1 in safe_turns(planes(landscape, 1), np.ones((4, 2)), photographs=False)


@pytest.mark.parametrize(
    ("side", "width", "shrink"), [(512, 1, 1), (512, 12, 2), (128, 12, 1), (1600, 400, 8)]
)
def test_thin_classes_and_small_pictures_are_shrunk_less(side, width, shrink):
    stripes = (np.arange(side) % (3 * width + 9) < width).astype(np.uint8) + 1
    assert fitting_shrink([np.tile(stripes, (side, 1))], 2) == shrink


@pytest.mark.parametrize(
    ("textures", "turns"),
    [((X, Y), [0, 1, 2, 3]), ((X + Y, X - Y), [0]), ((X * Y, X * Y), [*range(8)])],
)
def test_classes_that_differ_by_the_way_that_their_texture_runs(textures, turns):
    labels = planes(blobs)
    pictures = [np.sin(np.choose(each - 1, textures))[..., None] for each in labels]
    grains = sum(grain(*pair, 2) for pair in zip(pictures, labels, strict=True))
    assert safe_turns(labels, grains, photographs=False) == turns
