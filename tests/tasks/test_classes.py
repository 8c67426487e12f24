"""Masks as people save them give the same labels as clean ones, or a line that says why not."""

from contextlib import nullcontext

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pictures import photo, save, save_tiff
from PIL import Image, ImageDraw, ImageFilter

from segtool.config.tables import MasksConfig
from segtool.data.dataset import open_pair
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image
from segtool.images.masks.read import read_mask
from segtool.images.masks.write import as_mask, mask_series
from segtool.tasks.segment.classes import find_classes, labels_of, take_census

GREYS = np.array([0, 128, 255], np.uint8)
COLOURS = np.array([[0, 0, 0], [0, 200, 40], [255, 30, 30]], np.uint8)


def shapes(scale=1):
    """Classes 0, 1 and 2, where 2 touches both others."""
    image = Image.new("L", (96 * scale, 80 * scale))
    draw = ImageDraw.Draw(image)
    draw.ellipse([n * scale for n in (6, 8, 60, 66)], 1)
    draw.polygon([n * scale for n in (40, 4, 92, 30, 50, 76)], 2)
    return np.array(image)


def paletted(path, entries, colours, **options):
    image = Image.fromarray(entries.astype(np.uint8)).convert("P")
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    image.save(path, **options)
    return path


def fit(*paths, **settings):
    config, files = MasksConfig(**settings), list(map(ImageFile, paths))
    planes = [take_census(read_mask(f, 0), f.series[0].dtype, config.ignore) for f in files]
    return MasksConfig(**settings | find_classes(planes, config))


def labels(path, config):
    return labels_of(read_mask(ImageFile(path), 0), config)


def colormap(colours):
    return np.pad(colours.T * np.uint16(257), [(0, 0), (0, 256 - len(colours))])


FORMS = {
    "numbers.png": lambda path, y: save(path, y),
    "greys.png": lambda path, y: save(path, GREYS[y]),
    "deep.png": lambda path, y: save(path, y * np.uint16(1000)),
    "rgb.png": lambda path, y: save(path, COLOURS[y]),
    "grey rgb.png": lambda path, y: save(path, np.dstack([GREYS[y]] * 3)),
    "palette.png": lambda path, y: paletted(path, y, COLOURS),
    "two bits.png": lambda path, y: paletted(path, y, COLOURS, bits=2),
    "palette.tif": lambda path, y: save_tiff(path, y, colormap=colormap(COLOURS)),
    "signed.tif": lambda path, y: save_tiff(path, y.astype(np.int32) - 1),
    "floats.tif": lambda path, y: save_tiff(path, y.astype(np.float32)),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_read_and_written_back_as_it_was(tmp_path, name):
    path = FORMS[name](tmp_path / name, shapes())
    config = fit(path)
    np.testing.assert_array_equal(found := labels(path, config), shapes() + 1)
    assert [each.pixels for each in config.classes] == np.bincount(shapes().ravel()).tolist()
    out, source = (
        path.with_stem("out"),
        ImageFile(save(tmp_path / "a.png", photo(80, 96))).series[0],
    )
    series = mask_series(source, config, False)
    write_image(out, [series], [as_mask(found, config)], paletted=config.form == "palette")
    with Image.open(out) as ours, Image.open(path) as theirs:
        assert (ours.mode, ours.getpalette() and ours.getpalette()[:9]) == (
            theirs.mode,
            theirs.getpalette() and theirs.getpalette()[:9],
        )
        np.testing.assert_array_equal(ours, theirs)


def test_palettes_in_another_order_go_by_colour(tmp_path):
    first = paletted(tmp_path / "a.gif", shapes(), COLOURS)
    second = paletted(tmp_path / "b.gif", 2 - shapes(), COLOURS[::-1])
    for config in fit(first), fit(first, second):
        for path in first, second:
            np.testing.assert_array_equal(labels(path, config), shapes() + 1)
    assert fit(first, second).form == "colours"


def test_a_palette_whose_entries_share_a_colour_goes_by_entry(tmp_path):
    path = paletted(tmp_path / "a.png", shapes(), COLOURS[[0, 1, 1]])
    np.testing.assert_array_equal(labels(path, fit(path)), shapes() + 1)


def test_a_model_of_palettes_reads_plain_numbers_and_plain_colours(tmp_path):
    config = fit(paletted(tmp_path / "a.png", shapes(), COLOURS))
    for pixels in shapes(), COLOURS[shapes()]:
        np.testing.assert_array_equal(
            labels(save(tmp_path / "b.png", pixels), config), shapes() + 1
        )


@pytest.mark.parametrize(
    ("name", "ignore"),
    [
        ("numbers.png", "2"),
        ("palette.png", "2"),
        ("palette.png", "#FF1E1E"),
        ("rgb.png", "255, 30, 30"),
        ("grey rgb.png", "255"),
        ("greys.png", "white"),
    ],
)
def test_the_ignored_value_is_unlabelled(tmp_path, name, ignore):
    path = FORMS[name](tmp_path / name, shapes())
    config = fit(path, ignore=ignore)
    np.testing.assert_array_equal(labels(path, config), (shapes() + 1) % 3)
    assert config.unlabelled is not None


def test_strokes_on_a_transparent_layer(tmp_path):
    layer = np.zeros((40, 40, 4), np.uint8)
    layer[5], layer[20], layer[21] = (0, 0, 0, 100), (255, 0, 0, 100), (250, 5, 0, 20)
    path = save(tmp_path / "a.png", layer)
    expected = np.zeros((40, 40))
    expected[5], expected[20] = 1, 2
    np.testing.assert_array_equal(labels(path, fit(path)), expected)


@given(st.lists(st.integers(0, 255), min_size=2, max_size=9, unique=True), st.integers(1, 3))
def test_thin_strokes_of_any_values_are_never_taken_for_blur(tmp_path_factory, values, width):
    pixels = np.full((64, 20), values[0], np.uint8)
    for number, value in enumerate(values[1:]):
        pixels[2 + 7 * number :][:width, 2:-2] = value
    path = save(tmp_path_factory.mktemp("strokes") / "a.png", pixels)
    config = fit(path, names=[str(n) for n in range(len(values))])
    assert [each.value for each in config.classes] == sorted(values)


@pytest.mark.parametrize("table", [GREYS[[0, 0, 2]], GREYS, COLOURS], ids=["two", "greys", "rgb"])
@pytest.mark.parametrize("damage", ["smoothed", "halved", 95, 75, "jpeg as png"])
def test_blurred_masks_are_snapped(tmp_path, table, damage):
    scale = {"smoothed": 4, "halved": 2}.get(damage, 1)
    image, path = Image.fromarray(table[shapes(scale)]), tmp_path / "a.png"
    if scale > 1:
        image.resize((96, 80), Image.BOX if scale == 2 else Image.LANCZOS).save(path)
    else:
        image.save(jpeg := path.with_suffix(".jpg"), quality=damage if damage in (95, 75) else 90)
        path = jpeg if damage in (95, 75) else save(path, np.array(Image.open(jpeg)))
    config = fit(path)
    looks = np.unique(table.reshape(3, -1), axis=0) * np.ones(3)
    np.testing.assert_allclose([each.look for each in config.classes], looks, atol=3)
    found = labels(path, config)
    truth = (shapes() if len(looks) == 3 else shapes() // 2) + 1
    assert np.mean(found == truth) > 0.95 and np.mean((found != truth) & (found > 0)) < 0.025


def test_thin_smoothed_lines_are_a_class(tmp_path):
    image = Image.new("L", (400, 400))
    for offset in range(0, 400, 70):
        ImageDraw.Draw(image).line([0, offset, 400, offset + 130], 255, 7)
    image.resize((100, 100), Image.BOX).save(path := tmp_path / "a.png")
    assert [each.value for each in fit(path).classes] == [0, 255]


def objects():
    return np.kron(np.arange(1, 21).reshape(4, 5), np.pad(np.ones((6, 6)), 3)).astype(np.uint16)


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("a.png", photo(80, 96), "too wide for an edge"),
        (
            "a.png",
            np.array(Image.fromarray(GREYS[shapes() & 2]).filter(ImageFilter.BoxBlur(9))),
            "edge",
        ),
        ("a.jpg", shapes(), "JPEG"),
        ("a.png", shapes() * 0, "only one class"),
        ("a.png", objects(), "masks.objects=true"),
        ("a.png", np.arange(70, dtype=np.uint8).repeat(4)[None].repeat(99, 0), "limit is 64"),
        ("a.tif", shapes() / 4, "fractions"),
        ("a.tif", np.dstack([shapes()] * 2), "2 channels that overlap"),
    ],
)
def test_what_is_not_clear_is_named(tmp_path, name, pixels, message):
    options = {"planarconfig": "contig", "photometric": "minisblack"}
    path = tmp_path / name
    save_tiff(path, pixels, **options) if name == "a.tif" else save(path, pixels)
    with pytest.raises(SegtoolError, match=message) as caught:
        labels(path, fit(path))
    assert str(path) in str(caught.value)


def test_numbered_objects_can_be_one_class(tmp_path):
    path = save(tmp_path / "a.png", objects())
    np.testing.assert_array_equal(labels(path, fit(path, objects=True)), 1 + (objects() > 0))
    assert len(fit(path, objects=False).classes) == 21


def test_ones_beside_255s_are_ambiguous(tmp_path):
    paths = [save(tmp_path / f"{top}.png", shapes() // 2 * np.uint8(top)) for top in (1, 255)]
    with pytest.raises(SegtoolError, match="marks with 1 and"):
        fit(*paths)
    assert len(fit(*paths, names=["a", "b", "c"]).classes) == 3


def test_a_value_that_the_model_never_met_is_named(tmp_path):
    config = fit(save(tmp_path / "a.png", shapes() // 2))
    with pytest.raises(SegtoolError, match=r"holds 2, .* --ignore 2"):
        labels(save(tmp_path / "b.png", shapes()), config)


def test_names(tmp_path):
    path = paletted(tmp_path / "a.png", shapes(), COLOURS)
    assert [c.name for c in fit(path, names=["a", "b", "c"]).classes] == ["a", "b", "c"]
    assert [c.name for c in fit(path, names=["2=z", "#00C828=y"]).classes] == ["0", "y", "z"]
    for names, message in (["a"], "classes are 3"), (["7=a"], "none of"), (["a"] * 3, "its own"):
        with pytest.raises(SegtoolError, match=message):
            fit(path, names=names)


@pytest.mark.parametrize("form", ["imagej", "white is zero", "palette", "stepped"])
def test_a_lut_changes_no_class(tmp_path, form):
    stored, ramp = shapes() // 2 * np.uint8(255), np.arange(256)[::-1, None].repeat(3, 1)
    plain, path = save(tmp_path / "a.png", stored), tmp_path / "b.tif"
    if form == "palette":
        path = paletted(tmp_path / "b.png", stored, ramp)
    elif form == "stepped":
        save_tiff(path, stored, imagej=True, colormap=colormap(ramp // 32 * 32).astype(np.uint16))
    else:
        text = "ImageJ=1.54f\n" if form == "imagej" else None
        save_tiff(path, stored, photometric="miniswhite", description=text, metadata=None)
    config = fit(plain, path, names=["255=cell"])
    assert [each.name for each in config.classes] == ["0", "cell"]
    np.testing.assert_array_equal(labels(path, config), labels(plain, config))


def test_entry_0_is_the_background_whatever_its_colour(tmp_path):
    for colours in [[255] * 3, [0] * 3, [99] * 3], COLOURS[::-1]:
        path = paletted(tmp_path / "a.png", shapes(), colours)
        np.testing.assert_array_equal(labels(path, fit(path, objects=True)), 1 + (shapes() > 0))
        np.testing.assert_array_equal(labels(path, fit(path, ignore=0)) > 0, shapes() > 0)


@pytest.mark.parametrize("touching", [False, True])
def test_a_half_opaque_stroke_is_a_class(tmp_path, touching):
    layer, top = np.zeros((40, 40, 4), np.uint8), 12 if touching else 20
    layer[4:12], layer[top : top + 8] = (255, 0, 0, 255), (0, 0, 255, 100)
    path = save(tmp_path / "a.png", layer)
    assert (labels(path, fit(path))[top + 1 : top + 7] == 1).all()


@pytest.mark.parametrize("channels", [2, 4, 5])
def test_a_channel_for_each_class(tmp_path, channels):
    classes = np.where(shapes() == 2, channels, shapes())
    marked = np.stack([classes == c + 1 for c in range(channels)]) * np.uint8(255)
    path = save_tiff(tmp_path / "a.tif", marked, imagej=True, metadata={"axes": "CYX"})
    assert [each.value for each in fit(path).classes] == [0, 1, channels]
    np.testing.assert_array_equal(labels(path, fit(path)), shapes() + 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_labels_for_three_planes_are_not_rgb(tmp_path):
    planes = np.stack([shapes(), shapes()[::-1], shapes()[:, ::-1]])
    path, stack = (
        save_tiff(tmp_path / "a.tif", planes),
        save_tiff(tmp_path / "b.tif", planes, photometric="minisblack"),
    )
    np.testing.assert_array_equal(read_mask(open_pair(stack, path)[1], 1).places, planes[1])
    with pytest.raises(SegtoolError, match="three planes of labels"):
        fit(path)


@pytest.mark.parametrize(
    ("counts", "numbered"), [([6] * 3, True), ([2, 4, 3, 2], True), ([3] * 4, False)]
)
def test_a_few_numbered_objects_are_noticed(tmp_path, counts, numbered):
    masks = (np.where(objects() <= count, objects(), 0) for count in counts)
    paths = [save(tmp_path / f"{i}.png", mask) for i, mask in enumerate(masks)]
    with pytest.raises(SegtoolError, match=r"masks\.objects") if numbered else nullcontext():
        assert len(fit(*paths).classes) == 4


def test_booleans_and_three_named_channels_are_read_as_they_were_meant(tmp_path):
    truth = np.arange(48).reshape(6, 8) % 3
    tifffile.imwrite(tmp_path / "a.tif", truth == 1)
    channels = np.eye(3, dtype=np.uint8)[truth].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "b.tif", channels, imagej=True, metadata={"axes": "CYX"})
    for name, expected in ("a.tif", 255 * (truth == 1)), ("b.tif", truth + 1):
        mask = read_mask(ImageFile(tmp_path / name), 0)
        np.testing.assert_array_equal(mask.spread(mask.numbers, -1), expected)
