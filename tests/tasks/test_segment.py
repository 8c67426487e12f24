"""Training, running and scoring segmenters, from the command line."""

import csv
import json
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from pictures import as_tensor, cells, save, save_tiff
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn import metrics

import segtool as library
from segtool.data import cache
from segtool.inference import tiles
from segtool.training.optimizer import Optimizer

SMALL = {
    "model.encoder": [[16], [16, 16]],
    "model.decoder": [[16], []],
    "train.crop": 32,
    "train.batch": 4,
}
SMALL |= {"train.learning_rate": 0.01}
OPTIONS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
VALUES = np.array([0, 7, 200], np.uint8)


def scene(seed, side=96):
    """Grey ground, bright lumps and a thin red line that is one pixel in fifty."""
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[:side, :side]
    truth, angle = (cells(seed, side) > 0.5).astype(np.uint8), rng.uniform(0, np.pi)
    truth[np.abs((y - side / 2) * np.cos(angle) + (x - side / 2) * np.sin(angle)) < 1] = 2
    colours = np.array([[70, 80, 70], [160, 170, 190], [170, 60, 60]])
    return rng.normal(colours[truth], 15).clip(0, 255).astype(np.uint8), truth


def folders(root, seeds):
    for seed in seeds:
        pixels, truth = scene(seed)
        save(root / "in" / f"{seed}.png", pixels)
        save(root / "masks" / f"{seed}_mask.png", VALUES[truth])
    return root / "in", root / "masks"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    pictures, masks = folders(root := tmp_path_factory.mktemp("scenes"), range(17))
    names = "ground", "[b]lump", "=line"
    library.train(pictures, root / "run", masks=masks, names=names, overrides=SMALL, steps=150)
    return root / "run"


@pytest.fixture(scope="module")
def shrinking(trained):
    """The same weights, at a quarter of the size."""
    model = library.load(trained)
    other = library.build_model(model.config.changed("model", shrink=4))
    other.load_state_dict(model.state_dict())
    return other.eval()


def test_scores_are_scikit_learns_and_the_thin_class_is_learnt(segtool, trained):
    pictures, masks = folders(Path(), (20, 21, 22))
    truths = np.stack([VALUES[scene(seed)[1]] for seed in (20, 21, 22)])
    truths[0, :30] = 99
    save(masks / "20_mask.png", truths[0])
    command = "evaluate", pictures, "--masks", masks, "--model", trained
    assert "--ignore 99" in segtool(*command).err
    result = segtool(*command, "--ignore", 99, "--json").json
    assert segtool("segment", pictures, "--model", trained, "--out", "out").code == 0
    found = np.stack([Image.open(f"out/{seed}.png") for seed in (20, 21, 22)])
    pair = truths[truths != 99], found[truths != 99]
    assert result["confusion"] == metrics.confusion_matrix(*pair).tolist()
    for key, measure in ("iou", metrics.jaccard_score), ("dice", metrics.f1_score):
        assert [c[key] for c in result["classes"]] == pytest.approx(measure(*pair, average=None))
        assert result["mean"][key] == pytest.approx(measure(*pair, average="macro"))
    assert result["mean"]["accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    assert min(each["iou"] for each in result["classes"]) > 0.8
    assert [i["iou"] for i in result["images"]] == sorted(i["iou"] for i in result["images"])
    assert "[b]lump" in segtool(*command, "--ignore", 99).out
    assert json.loads((trained / "metrics.json").read_text())["best"]["validation_miou"] > 80


def test_a_stack_keeps_its_planes_and_gets_areas_in_its_units(segtool, trained):
    stack = np.stack([scene(seed)[0] for seed in (1, 2, 3)])
    facts = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "nm", "axes": "ZYXS"}}
    command = (
        "segment",
        save_tiff(Path("a.tif"), stack, **facts),
        "--model",
        trained,
        "--out",
        "out",
    )
    (report,) = segtool(*command, "--overlay", "--probabilities", "--csv", "a.csv", "--json").json[
        "images"
    ]
    with tifffile.TiffFile("out/a.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["unit"]) == ("ZYX", "nm")
        mask = file.asarray()
    np.testing.assert_array_equal(mask, library.predict(trained, stack))
    with tifffile.TiffFile("out/a.probabilities.tif") as file:
        assert file.series[0].axes == "ZCYX"
        chances = file.asarray()
    np.testing.assert_allclose(chances.sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(VALUES[chances.argmax(1)], mask)
    assert Image.open("out/a.overlay.png").size == (96, 96)
    assert report["unit"] == "nm\N{SUPERSCRIPT TWO}"
    assert [c["area"] for c in report["classes"]] == [(mask == v).sum() / 4 for v in VALUES]
    *_, last = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (last["plane"], last["class"], float(last["area"])) == (
        "2",
        "'=line",
        (mask[2] == 200).sum() / 4,
    )


def test_no_data_and_transparency_get_no_class(segtool, trained):
    pixels = scene(1)[0].clip(1)
    pixels[:20] = 0
    save_tiff(Path("in/a.tif"), pixels, extratags=[(42113, 2, 0, "0")])
    save(Path("in/b.png"), np.dstack([pixels, (pixels[..., 0] > 0) * np.uint8(255)]))
    for report in segtool("segment", "in", "--model", trained, "--out", "out", "--json").json[
        "images"
    ]:
        assert sum(each["pixels"] for each in report["classes"]) == 76 * 96
    with tifffile.TiffFile("out/a.tif") as file:
        assert file.pages.first.nodata == 255 and (file.asarray()[:20] == 255).all()
        assert set(np.unique(file.asarray()[20:])) == set(VALUES)
    assert not np.array(Image.open("out/b.png"))[:20, :, 1].any()


@pytest.mark.parametrize("size", [(301, 263), (5, 3)])
def test_tiles_and_strips_leave_no_seam_and_the_export_agrees(
    segtool, shrinking, monkeypatch, size
):
    pixels = scene(1, 301)[0][: size[0], : size[1]]
    with torch.no_grad():
        scores = shrinking(as_tensor(pixels))
        torch.testing.assert_close(shrinking.stock()(as_tensor(pixels)), scores, atol=1e-3, rtol=0)
    library.save(shrinking, "model")
    monkeypatch.setattr(tiles, "_STRIP_VALUES", 1)
    command = "segment", save(Path("a.png"), pixels), "--model", "model", "--out", "b.png"
    assert segtool(*command, "--tile", 48, "--probabilities").code == 0
    chances = tifffile.imread("b.probabilities.tif")
    np.testing.assert_allclose(chances, scores.softmax(1)[0].permute(1, 2, 0), atol=1e-4)
    onnxruntime = pytest.importorskip("onnxruntime")
    assert (
        segtool("export", "--model", "model", "--out", "a.onnx", "--json").json["classes"][0]
        == "ground"
    )
    (exported,) = onnxruntime.InferenceSession("a.onnx").run(
        None, {"image": as_tensor(pixels).numpy()}
    )
    np.testing.assert_allclose(exported, scores, atol=1e-3)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_few_strokes_on_one_plane_of_a_stack_are_enough(segtool, monkeypatch, streaming):
    if streaming:
        for name, value in ("WHOLE_BYTES", 0), ("_KEPT_PIXELS", 30_000), ("_PIECE_SIDE", 48):
            monkeypatch.setattr(cache, name, value)
    pixels, truth = scene(1, 300)
    strokes = np.zeros((4, 300, 300), np.uint8)
    strokes[2, 130:170:8, 100:200] = truth[130:170:8, 100:200] + 1
    save_tiff(Path("a.tif"), np.stack([pixels] * 4), photometric="rgb")
    save_tiff(Path("b.tif"), strokes, photometric="minisblack")
    done = segtool("train", "a.tif", "--masks", "b.tif", "--ignore", 0, "--steps", 150, *OPTIONS)
    assert done.code == 0 and "3 classes" in done.err and "skipped" not in done.err
    assert "1 for training, none held out" in done.out and "segtool segment" in done.out
    pixels, truth = scene(2)
    assert np.mean(library.predict("runs/a", pixels) == truth + 1) > 0.95


@pytest.mark.parametrize("covers", [(0.002, 0.05), (0.05, 0.01)])
def test_how_much_of_each_class_is_painted_hardly_biases_its_area(tmp_path, covers):
    rng, truths = np.random.default_rng(0), [cells(seed, 128) > 0.5 for seed in range(24)]
    pictures = [rng.normal(90 + 50 * gaussian_filter(1.0 * t, 2), 20).clip(0, 255) for t in truths]
    pictures = [picture.astype(np.uint8) for picture in pictures]
    strokes = [np.where(rng.random(t.shape) < np.take(covers, 1 * t), t, 9) for t in truths[:12]]
    options = {"masks": strokes, "ignore": 9, "overrides": SMALL, "steps": 500}
    model = library.train(pictures[:12], tmp_path, **options)
    assert model.config.masks.sparse
    found = [library.predict(model, picture) for picture in pictures[12:]]
    assert np.sum(found) == pytest.approx(np.sum(truths[12:]), rel=0.15)


def test_the_only_picture_of_a_class_is_never_held_out(segtool):
    pictures, masks = folders(Path(), range(16))
    command = "train", pictures, "--masks", masks, "--steps", 1, *OPTIONS, "--json", "--out"
    held, _ = segtool(*command, "first").json["held_out"]
    save(masks / f"{Path(held).stem}_mask.png", np.full((96, 96), 9, np.uint8))
    assert held not in segtool(*command, "second").json["held_out"]


def test_an_interrupted_run_ends_the_same(segtool, monkeypatch):
    pictures, masks = folders(Path(), range(3))
    command = "train", pictures, "--masks", masks, "--ignore", 7, "--steps", 12, *OPTIONS
    command += "--config", "segment", "--set", "model.shrink=4", "--out"
    assert segtool(*command, "whole").code == 0
    step = Optimizer.tidy

    def interrupted(self, number, rate):
        step(self, number, rate)
        if number == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Optimizer, "tidy", interrupted)
    assert segtool(*command, "broken").code == 1
    assert segtool(*command, "broken", "--resume").code == 0
    assert (
        Path("whole/model.safetensors").read_bytes()
        == Path("broken/model.safetensors").read_bytes()
    )
    assert segtool("train", pictures, "--out", "broken", "--resume", "--steps", 13).code == 0


def test_fine_tuning_to_other_classes_and_from_other_tasks(segtool, trained, model_file):
    pictures, masks = folders(Path(), range(2))
    for number, start in enumerate([trained, model_file]):
        command = "train", pictures, "--masks", masks, "--ignore", 200, "--init", start
        assert segtool(*command, "--steps", 2, "--out", number).code == 0
        model = library.load(str(number))
        assert [each.name for each in model.config.masks.classes] == [
            ["ground", "[b]lump"],
            ["0", "7"],
        ][number]
        first = [next(m.parameters()).data for m in (model, library.load(start))]
        torch.testing.assert_close(*first, atol=0.02, rtol=0)


@pytest.mark.parametrize("preset", ["segnet", "segnet-basic", "default"])
def test_other_presets_segment_too(segtool, preset):
    pictures, masks = folders(Path(), [0])
    small = "--set", "train.crop=32", "--set", "train.batch=2", "--steps", 100
    if preset == "segnet":  # Its shape, less its 29 million weights.
        small += "--set", f"model.encoder={[[8, 8]] * 5}", "--set", f"model.decoder={[[8]] * 5}"
        small += "--set", "train.crop=96", "--set", "train.learning_rate=0.01", "--steps", 250
    assert segtool("train", pictures, "--masks", masks, "--config", preset, *small).code == 0
    pixels, truth = scene(1)
    found, lumps = library.predict("runs/in", pixels) == VALUES[1], truth == 1
    assert (found & lumps).sum() > 0.5 * (found | lumps).sum()


def test_a_grey_model_takes_colour_but_not_three_stains(segtool):
    pixels, truth = scene(0)
    command = "train", save(Path("a.png"), pixels[..., 0]), "--masks", save(Path("b.png"), truth)
    assert segtool(*command, "--steps", 1, *OPTIONS).code == 0
    assert library.predict("runs/a", pixels).shape == truth.shape
    stains = save_tiff(Path("c.tif"), pixels, photometric="minisblack", planarconfig="contig")
    done = segtool("segment", stains, "--model", "runs/a", "--out", "d.tif")
    assert done.fails_with("has 3 channels, and this model takes 1")


def test_commands_refuse_the_wrong_kind_of_model(segtool, trained, model_file):
    pictures, masks = folders(Path(), [0])
    for command, model, message in [
        (("reconstruct", pictures, "--out", "out"), trained, "segtool segment"),
        (("evaluate", pictures), trained, "--masks"),
        (("segment", pictures, "--out", "out"), model_file, "knows no classes"),
        (("evaluate", pictures, "--masks", masks), model_file, "knows no classes"),
        (("segment", pictures / "0.png", "--out", "a.jpg"), trained, "keep these masks' values"),
        (("evaluate", pictures, "--masks", masks, "--ignore", "x"), trained, "whole number"),
    ]:
        assert segtool(*command, "--model", model).fails_with(message, 1 if "x" in command else 2)
    assert segtool("train", pictures, "--config", "segment").fails_with("needs --masks", 2)
    assert (
        segtool("bench", "layers", "--model", trained, "--seconds", 0.01, "--size", "32x32").code
        == 0
    )


def test_corrected_masks_are_learnt_and_mean_what_the_first_ones_did(segtool):
    pixels, truth = scene(0)
    strokes = np.where(np.arange(96)[:, None] < 50, truth + 1, 0).astype(np.uint8)
    command = (
        "train",
        save(Path("a.png"), pixels),
        "--masks",
        save(Path("b.png"), strokes),
        "--json",
    )
    segtool(*command, "--ignore", 0, "--names", "x,y,z", "--steps", 4, *OPTIONS)
    assert segtool(*command, "--resume").json["steps"] == 4
    save(Path("b.png"), np.where(np.arange(96)[:, None] < 70, truth + 1, 0).astype(np.uint8))
    assert segtool(*command, "--resume").json["steps"] == 8
    segtool(*command, "--init", "runs/a", "--out", "tuned", "--steps", 1)
    for run in "runs/a", "tuned":
        classes = library.load(run).config.masks.classes
        assert [c.name for c in classes] == ["x", "y", "z"] and sum(
            c.pixels for c in classes
        ) == 70 * 96
    save(Path("b.png"), truth + 2)
    assert segtool(*command, "--resume").fails_with("--init")


def frame(seed, count, gain=1.0, offset=0, side=96):
    rng, (y, x), mask = (
        np.random.default_rng(seed),
        np.ogrid[:side, :side],
        np.zeros((side, side), bool),
    )
    for row, column, radius in rng.uniform([0, 0, 4], [side, side, 9], (count, 3)):
        mask |= np.hypot(y - row, x - column) < radius
    light = rng.normal(100 + rng.uniform(1200, 1900) * mask, 5)
    return (gain * light + offset).round().astype(np.uint16), mask


def test_a_frames_mask_depends_on_neither_its_fullness_nor_its_gain(tmp_path):
    pictures, masks = zip(*(frame(seed, 8) for seed in range(6)), strict=True)
    model = library.train(pictures, tmp_path / "run", masks=masks, overrides=SMALL, steps=200)
    for count, gain, offset in (
        (0, 1, 0),
        (1, 1, 0),
        (8, 0.55, 0),
        (8, 1.9, 0),
        (0, 1, 400),
        (8, 1, 400),
    ):
        pixels, mask = frame(9, count, gain, offset, 256)
        with warnings.catch_warnings(action="error"):
            assert library.predict(model, pixels).sum() == pytest.approx(mask.sum(), rel=0.1)
    for gain, offset, how in (16, 0, "brighter"), (1, 3000, "brighter"), (1 / 16, 0, "fainter"):
        with pytest.warns(UserWarning, match=f"far {how}"):
            library.predict(model, frame(9, 8, gain, offset)[0])
    with pytest.warns(UserWarning, match="has not met float32"):
        assert not library.predict(model, frame(9, 0)[0].astype(np.float32)).any()
