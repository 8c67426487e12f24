"""Separating, matching, measuring and outlining numbered objects."""

import numpy as np
import pytest
import roifile
from hypothesis import given
from hypothesis import strategies as st
from pictures import discs, save
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.measure import grid_points_in_poly, label, regionprops

from segtool.config.fitted import Thresholds
from segtool.images.formats.pixel_size import PixelSize
from segtool.images.formats.read import ImageFile
from segtool.images.masks.read import read_mask
from segtool.images.objects import separating
from segtool.images.objects.matching import Matches
from segtool.images.objects.measuring import measured
from segtool.images.objects.outlines import outlined, rois
from segtool.images.objects.reading import objects_in
from segtool.images.objects.separating import depths, separated
from segtool.images.objects.threshold import by_threshold
from segtool.images.picture import Picture

SEEDS = st.integers(0, 1000)


def maps(labels):
    return labels > 0, (255 * depths(labels)).astype(np.uint8)


@given(SEEDS)
def test_true_maps_give_the_true_objects(seed):
    labels = discs(seed, count=30)[1]
    found = separated(*maps(labels), Thresholds())
    assert Matches.of(labels, found).f1 == [1, 1]
    assert np.unique(found).tolist() == [*range(labels.max() + 1)]


def test_an_object_that_crosses_tiles_is_one(monkeypatch):
    labels = discs(0, 200, count=150)[1]
    whole = separated(*maps(labels), Thresholds())
    assert whole.max() > label(labels > 0).max() + 20
    for name, value in ("_TILE", 33), ("_MARGIN", 20), ("_ROWS_AT_ONCE", 7):
        monkeypatch.setattr(separating, name, value)
    tiled = separated(*maps(labels), Thresholds())
    assert Matches.of(whole, tiled).f1 == [1, 1] and np.mean(tiled != whole) < 0.002


def test_ripples_specks_and_faint_lumps_are_no_objects():
    inside, depth = np.zeros((9, 40), bool), np.zeros((9, 40), np.uint8)
    inside[1:8, 1:20] = inside[1:8, 22:28] = inside[1:8, 30:36] = inside[4, 38] = True
    depth[4, 3], depth[4, 17], depth[4, 25], depth[4, 33], depth[4, 38] = 250, 140, 110, 40, 250
    found = separated(inside, depth, Thresholds(least_area=2))
    assert found[4, [3, 17, 25, 33, 38]].tolist() == [1, 1, 2, 0, 0]
    assert not separated(inside & False, depth, Thresholds()).any()


def test_matches_count_hits_merges_and_splits():
    truth = np.array([[1] * 4 + [2] * 4 + [3] * 6 + [4] * 4 + [5] * 4 + [0] * 4])
    found = np.array([[1] * 8 + [2] * 3 + [3] * 3 + [4] * 4 + [5] * 3 + [0] * 3 + [6] * 2])
    matches = Matches.of(truth, found)
    assert (matches.hits.tolist(), matches.merges, matches.splits) == ([2, 1], 1, 1)
    assert matches.f1[0] == 4 / 11 and matches.average_precision[0] == pytest.approx(2 / 9)
    assert matches.count_error == pytest.approx(0.2) and matches.area_error == 3 / 4 - 1
    assert len(Matches.of(truth, found, truth > 0).found_areas) == 5


@given(SEEDS, st.sampled_from([1.0, 4.0]), st.sampled_from(["uint8", "uint16", "int32", "float32"]))
def test_measurements_are_scikit_images(seed, aspect, dtype):
    rng = np.random.default_rng(seed)
    labels = label(ndimage.gaussian_filter(rng.normal(size=(30, 37)), 1.5) > 0.1)
    pixels, size = rng.integers(200, 256, (30, 37, 2)).astype(dtype), PixelSize(0.09, "m", aspect)
    spacing = 0.3 / aspect**0.5, 0.3 * aspect**0.5
    rows = zip(*measured(labels, Picture(pixels), size), strict=True)
    regions = regionprops(labels, pixels, spacing=spacing), regionprops(labels)
    for row, r, plain in zip(rows, *regions, strict=True):
        edge = 0 in r.bbox[:2] or r.bbox[2] == 30 or r.bbox[3] == 37
        shape = r.num_pixels, r.area, *r.centroid[::-1], 0.3 * plain.perimeter
        light = np.stack([r.intensity_mean, r.intensity_max, r.intensity_mean * r.num_pixels], 1)
        expected = *shape, r.axis_major_length, r.axis_minor_length, edge, *light.flat
        np.testing.assert_allclose(row, expected, 1e-5, 1e-5)


def test_no_data_is_in_no_channels_figures():
    pixels = np.array([[[4, 9], [9, 9], [2, 9]]], np.uint16)
    columns = measured(np.ones((1, 3), int), Picture(pixels, nodata=9), PixelSize(1, "m"))
    np.testing.assert_equal(np.ravel(columns[8:]), [3, 4, 6, np.nan, np.nan, 0])


@given(SEEDS)
def test_a_roi_holds_its_objects_pixels(seed):
    labels = discs(seed, 48, 5)[1][3:, :-4]
    for number, (name, data) in enumerate(rois(labels, 3, {}), 1):
        roi = roifile.ImagejRoi.frombytes(data)
        assert (roi.name, roi.position) == (name, 3)
        within = grid_points_in_poly(labels.shape, roi.coordinates()[:, ::-1] - 0.5)
        np.testing.assert_array_equal(within, labels == number)
    assert number == labels.max()


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (255, 230, 0)])
def test_outlines_show_on_any_colour(colour):
    shown = outlined(np.full((96, 96, 3), colour, np.uint8), discs(0)[1])
    assert np.count_nonzero(np.abs(shown - np.array(colour)).max(2) > 200) > 300


@pytest.mark.parametrize("form", ["numbers", "binary", "outlines", "jpeg", "smoothed", "layer"])
def test_masks_of_any_form_give_the_same_objects(tmp_path, form):
    image, path = Image.new("RGBA", (480, 240)), tmp_path / "a.png"
    whole = Image.new("L", image.size)
    for number in range(3):
        box, paint = (20 + 150 * number, 40, 140 + 150 * number, 190), (255, 255, 255, 255)
        ImageDraw.Draw(image).ellipse(box, None if form == "outlines" else paint, paint, 4)
        ImageDraw.Draw(whole).ellipse(box, 255)
    truth = label(np.array(whole)[::4, ::4])
    image = image.reduce(4) if form == "smoothed" else Image.fromarray(np.array(image)[::4, ::4])
    if form == "numbers":
        save(path, truth.astype(np.uint16) * 1000)
    elif form == "layer":
        image.save(path)
    else:
        grey = Image.fromarray(np.array(image)[..., 3])
        grey.save(path := path.with_suffix(".jpg") if form == "jpeg" else path)
    labels, unknown = objects_in(read_mask(ImageFile(path), 0), None)
    assert Matches.of(truth, labels).f1 == [1, 1]
    assert np.array_equal(unknown, labels == 0) if form == "layer" else not unknown.any()


@pytest.mark.parametrize("dark", [False, True])
def test_the_threshold_is_a_fair_rival(dark):
    light, labels = discs(1, count=25)
    assert Matches.of(labels, by_threshold(-light if dark else light, 14, dark)).f1[0] > 0.9
