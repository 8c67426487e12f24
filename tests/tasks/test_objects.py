"""Learning, finding and measuring objects, as a user would."""

import csv
from pathlib import Path

import numpy as np
import pytest
import roifile
import tifffile
from pictures import discs, photo, read, save, save_tiff
from scipy import ndimage

import segtool as library
from segtool.data.dataset import open_pair
from segtool.images.formats.axes import channel_names
from segtool.images.formats.read import ImageFile
from segtool.images.objects.matching import Matches
from segtool.tasks.objects import head

NUCLEI = "--model", "builtin:nuclei"
SMALL = {
    "model.encoder": [[16], [16, 16]],
    "model.decoder": [[16], []],
    "train.crop": 48,
    "train.batch": 4,
}
OPTIONS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]


def counts(light):
    return (400 + 1500 * light).astype(np.uint16)


def f1(model, seed=99, **options):
    light, labels = discs(seed, count=25, **options)
    return Matches.of(labels, library.predict(model, counts(light))).f1[0]


def rows(path):
    return [*csv.DictReader(Path(path).read_text().splitlines())]


def stains(frames=2):
    """TCYX: a filler, the nuclei, and a marker that is brighter in later frames."""
    planes = [discs(seed) for seed in range(frames)]
    filler = photo(96, 96)[..., 0]
    stack = [[filler, counts(x), 100 * (t + 1) * (n > 0)] for t, (x, n) in enumerate(planes)]
    return np.array(stack, np.uint16), np.array([labels for _, labels in planes])


def test_touching_objects_are_learnt_and_scored(segtool):
    for seed in range(16):
        light, labels = discs(seed, 64, count=12)
        save(Path(f"in/{seed}.png"), counts(light)), save(Path(f"masks/{seed}.png"), labels)
    done = segtool(
        "train", "in", "--masks", "masks", "--objects", "--steps", 150, *OPTIONS, "--json"
    )
    assert done.json["validation_f1"] > 90 and "14 pixels across" in done.err
    assert "only some objects, add" in done.err and f1("runs/in") > 0.9
    scores = segtool("evaluate", "in", "--masks", "masks", "--model", "runs/in", "--json").json
    assert scores["total"]["true"] == sum(each["true"] for each in scores["images"]) > 150
    assert scores["total"]["f1_50"] > 0.9 and 0.5 < scores["threshold"]["f1_50"] <= 1
    assert segtool("train", "in", "--resume", "--steps", 152, "--json").json["steps"] == 152


@pytest.mark.parametrize("rest", ["zero", "ignored"])
def test_a_few_outlined_objects_are_enough(segtool, tmp_path, rest):
    light, labels = discs(0, 128, count=24)
    few, ignore = labels * (labels <= 5), 0 if rest == "ignored" else None
    given = {"masks": few, "objects": True, "ignore": ignore, "overrides": SMALL, "steps": 200}
    model = library.train(counts(light), tmp_path, **given)
    assert model.config.masks.sparse and f1(model) > 0.8
    files = save(Path("a.png"), counts(light)), "--masks", save(Path("few.png"), few)
    scores = segtool("evaluate", *files, "--model", tmp_path, "--json").json["total"]
    assert scores["true"] == 5 and scores["found"] > 20


def test_large_objects_are_learnt_at_a_smaller_size(tmp_path):
    light, labels = discs(0, 384, 28, 25)
    model = library.train(
        counts(light), tmp_path, masks=labels, objects=True, overrides=SMALL, steps=150
    )
    assert model.config.model.shrink == 2 and not model.config.masks.sparse
    assert f1(model, side=384, radius=28) > 0.85


@pytest.mark.parametrize("objects", [["--objects"], ["--set", "masks.objects=true"]])
def test_one_painted_plane_and_a_channel_are_enough(segtool, objects):
    stack, labels = stains(3)
    names = {"axes": "TCYX", "Channel": {"Name": ["Actin", "DAPI", "GFP"]}}
    source = save_tiff(Path("in/a.ome.tif"), stack, metadata=names)
    assert "masks/a.plane2.png" in segtool("plane", source, 2, "--channel", "dapi").out
    assert np.corrcoef(read(Path("a.plane2.png")).pixels.flat, stack[1, 1].flat)[0, 1] > 0.99
    save(Path("masks/a.plane2.png"), labels[1]), save(Path("masks/a.plane3.png"), labels[2])
    command = "train", "in", "--masks", "masks", *objects, "--steps", 80, *OPTIONS, "--channel"
    assert segtool(*command, "RFP").fails_with("1 (Actin), 2 (DAPI), 3 (GFP)")
    assert segtool(*command, 2, "--json").json["training_images"] == 2
    names["Channel"]["Name"] = ["DAPI", "GFP", "Actin"]
    other = save_tiff(Path("b.ome.tif"), np.roll(stack, -1, 1), metadata=names)
    segtool("segment", other, "--model", "runs/in", "--out", "b.tif")
    assert np.mean((tifffile.imread("b.tif") > 0) == (labels > 0)) > 0.95


def test_channels_that_cannot_be_told_apart_are_listed(segtool):
    stack, labels = stains(1)
    source = save_tiff(Path("a.tif"), stack[0], imagej=True, metadata={"axes": "CYX"})
    command = "segment", source, *NUCLEI, "--out", "b.tif"
    assert segtool(*command).fails_with("among 1, 2, 3") and not Path("b.tif").exists()
    assert segtool(*command, "--channel", 4).fails_with("no channel 4")
    assert segtool(*command, "--channel", 0).fails_with("from 1")
    assert segtool(*command, "--channel", 2, "--json").json["images"][0]["channel"] == "2"
    found = library.predict("builtin:nuclei", stack[0], axes="CYX", channel=2)
    np.testing.assert_array_equal(found, tifffile.imread("b.tif"))
    assert found.max() == labels.max()


@pytest.mark.parametrize("colour", [(1, 1, 1), (0, 0, 1)])
def test_one_stain_saved_as_rgb_needs_no_channel(colour):
    light, labels = discs(0)
    pixels = (light[..., None].clip(0, 1) * colour * 200).astype(np.uint8)
    assert library.predict("builtin:nuclei", pixels).max() == labels.max()


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_results_have_the_sources_planes_units_and_values(segtool, dialect):
    stack, labels = stains()
    names = ["Actin", "DAPI", "=GFP"]
    options = {
        "imagej": {
            "resolution": (2, 2),
            "metadata": {
                "axes": "TCYX",
                "unit": "um",
                "finterval": 2.5,
                "tunit": "min",
                "Labels": names * 2,
            },
        },
        "ome": {
            "metadata": {
                "axes": "TCYX",
                "PhysicalSizeX": 0.5,
                "PhysicalSizeY": 0.5,
                "Channel": {"Name": names},
            }
            | {"TimeIncrement": 2.5, "TimeIncrementUnit": "min"}
        },
    }[dialect]
    source = save_tiff(Path("a.tif"), stack, **{dialect: True}, **options)
    extras = "--measure", "m.csv", "--csv", "c.csv", "--rois", "--overlay"
    done = segtool("segment", source, *NUCLEI, "--out", "b.tif", *extras)
    found, table = tifffile.imread("b.tif"), rows("m.csv")
    assert "2 DAPI" in done.out and "\N{MICRO SIGN}m" in done.out and found.dtype == np.uint16
    assert Matches.joined(map(Matches.of, labels, found)).f1[0] == 1
    assert (
        len(table)
        == len(roifile.roiread("b.rois.zip"))
        == sum(int(r["objects"]) for r in rows("c.csv"))
    )
    assert {(r.position, r.t_position) for r in roifile.roiread("b.rois.zip")} == {(0, 1), (0, 2)}
    for row in table:
        own = found[t := int(row["plane"]) - 1] == int(row["object"])
        assert (float(row["time"]), row["time_unit"], row["depth"]) == (2.5 * t, "min", "")
        assert float(row["area"]) == own.sum() / 4
        assert float(row["x"]) == pytest.approx(own.nonzero()[1].mean() / 2)
        assert int(row["DAPI_sum"]) == stack[t, 1][own].sum() and int(row["'=GFP_max"]) == 100 * (
            t + 1
        )
    again = segtool("segment", "b.tif", *NUCLEI, "--out", "c.tif", "--json").json["images"][0]
    assert again["pixel_area"] == 0.25 and read(Path("b.overlay.png")).pixels.shape == (96, 96, 3)


def test_a_job_that_is_carried_on_measures_every_file(segtool):
    save(Path("in/a.png"), counts(discs(0)[0])), Path("in/b.png").write_text("?")
    command = "segment", "in", *NUCLEI, "--out", "out", "--measure", "m.csv"
    assert segtool(*command).code == 1
    save(Path("in/b.png"), (discs(1)[0].clip(0, 1)[..., None] * [0, 0, 200]).astype(np.uint8))
    assert segtool(*command).code == 0
    first, *_, last = rows("m.csv")
    assert (first["file"], first["blue_sum"], last["channel1_sum"]) == (
        str(Path("in/a.png")),
        "",
        "",
    )


def test_more_objects_than_16_bits_hold_keep_their_numbers(segtool, monkeypatch):
    numbers = np.arange(1, 70_001, dtype=np.int32).reshape(200, 350)
    monkeypatch.setattr(head, "separated", lambda *_: numbers)
    command = "segment", save(Path("a.png"), numbers.astype(np.uint8)), *NUCLEI, "--out"
    assert segtool(*command, "b.png").fails_with("70,000 objects")
    segtool(*command, "b.tif")
    np.testing.assert_array_equal(tifffile.imread("b.tif"), numbers)


@pytest.mark.parametrize("radius", [4, 12, 40, 70])
def test_the_built_in_model_takes_any_size_gain_offset_and_type(radius):
    light, labels = discs(2, 12 * radius, radius, 16)
    for pixels in counts(light), light * 1e-6 - 3, (40 + 60 * light).astype(np.uint8):
        assert Matches.of(labels, library.predict("builtin:nuclei", pixels)).f1[0] > 0.9


def test_a_blank_frame_has_no_objects_and_a_nearly_blank_one_its_own():
    rng, (y, x) = np.random.default_rng(0), np.ogrid[-1:1:256j, -1:1:256j]
    noise = rng.normal(size=(256, 256))
    shaded, soft = 1000 - 200 * (x * x + y * y) + 5 * noise, ndimage.gaussian_filter(noise, 0.8)
    for blank in 0 * noise, noise, shaded, soft, rng.poisson(0.1, noise.shape).astype(np.uint8):
        assert not library.predict("builtin:nuclei", blank).any()
    frame = rng.normal(0, 0.02, (1000, 1000))
    frame[500:540, 300:340] = discs(0, 40, 8, 1)[0]
    assert library.predict("builtin:nuclei", frame).max() == 1


def test_wrong_requests_get_one_line(segtool):
    light, labels = discs(0)
    source, command = (
        save(Path("a.png"), counts(light)),
        ["train", "a.png", "--objects", "--steps", 1, "--masks"],
    )
    assert segtool("train", source, "--objects").fails_with("need --masks", 2)
    assert segtool(*command, save(Path("none.png"), 0 * labels)).fails_with("marks an object")
    inverted = save(Path("white.png"), np.uint8(255) * (labels == 0))
    assert "white.png has an object that reaches all four" in segtool(*command, inverted).err
    assert segtool("segment", source, *NUCLEI, "--out", "b.jpg").fails_with("numbers", 2)
    assert segtool("segment", source, *NUCLEI, "--out", "b.tif", "--channel", 2).fails_with(
        "no channel 2"
    )
    assert segtool("plane", source, 2).fails_with("its last is 1", 2)


def test_a_transparent_layer_that_marks_all_teaches_the_background(segtool):
    light, labels = discs(0, 128, count=24)
    layer = np.dstack([labels * 10, 255 * (labels > 0)]).astype(np.uint8)
    files = save(Path("a.png"), counts(light)), "--masks", save(Path("m.png"), layer)
    segtool("train", *files, "--objects", "--set", "masks.sparse=false", "--steps", 150, *OPTIONS)
    assert f1("runs/a") > 0.9


def test_a_mask_goes_by_the_plane_that_it_adds_to_the_name(tmp_path):
    source = save_tiff(
        tmp_path / "w_plane2.tif", counts(np.zeros((5, 8, 8))), metadata={"axes": "TYX"}
    )
    mask = open_pair(source, save(tmp_path / "w_plane2.plane5.png", np.eye(8, dtype=np.uint8)))[1]
    assert [mask.read(plane).hidden is None for plane in range(5)] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["c:1/2 - f0.nd2", "c:2/2 - f0.nd2"], ["", ""]),
        (["c:1/2 t:1/9 - Series 3", "c:2/2 t:1/9 - Series 3"], ["", ""]),
        (["c:1/2 - DAPI", "c:2/2 - GFP"], ["DAPI", "GFP"]),
        (["a1_w1.tif", "a1_w2.tif"], ["", ""]),
    ],
)
def test_a_label_that_names_a_file_names_no_channel(tmp_path, labels, names):
    options = {"imagej": True, "metadata": {"axes": "CYX", "Labels": labels}}
    file = ImageFile(save_tiff(tmp_path / "a.tif", np.zeros((2, 8, 8), np.uint8), **options))
    assert channel_names(file, file.series[0]) == names
